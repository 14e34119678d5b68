"""The public calls' arguments, checked against their own type annotations."""

import inspect
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

import numpy as np

from unfoldr.errors import UnfoldrError

_Call = TypeVar("_Call", bound=Callable[..., Any])

_WORDS: dict[object, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    Path: "a path",
    os.PathLike: "a path",
    np.ndarray: "an array of numbers",
    Callable: "a callable",
    NoneType: "None",
    Any: "anything",
}


class _MisfitError(Exception):
    pass


def checked(call: _Call) -> _Call:
    """Make a function, or a class's constructor, refuse arguments that are not of their type.

    Near relatives arrive as the type itself: NumPy's scalars as Python's, any path as a `Path`, any
    iterable as a list, and nested numbers as an array. None stands for a default of False or ().
    """
    if inspect.isclass(call):
        call.__init__ = checked(call.__init__)  # type: ignore[method-assign]
        return call
    signature, name = inspect.signature(call), call.__qualname__.removesuffix(".__init__")

    @wraps(call)
    def checking(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            known = ", ".join(each for each in signature.parameters if each not in ("self", "cls"))
            raise UnfoldrError(f"{name}: {error}.", f"Its arguments are: {known}.") from None
        for key, value in bound.arguments.items():
            bound.arguments[key] = _argument(name, signature.parameters[key], value)
        return call(*bound.args, **bound.kwargs)

    return cast(_Call, checking)


def _argument(call: str, parameter: inspect.Parameter, value: object) -> object:
    if value is None and (parameter.default is False or parameter.default == ()):
        return parameter.default
    try:
        return _fitted(value, parameter.annotation)
    except _MisfitError:
        shown = isinstance(value, str | int | float | list | tuple | NoneType)
        given = reprlib.repr(value) if shown else f"of the type {type(value).__name__}"
        raise UnfoldrError(
            f"{call}: {parameter.name} is {' '.join(given.split())}.",
            f"Give {_described(parameter.annotation)}.",
        ) from None


def _options(hint: Any) -> list[tuple[Any, tuple[Any, ...]]]:
    """Each member of a union, as its class and that class's parameters."""
    if (kind := get_origin(hint) or hint) in (Union, UnionType):
        return [option for member in get_args(hint) for option in _options(member)]
    return _options(kind.__value__) if hasattr(kind, "__value__") else [(kind, get_args(hint))]


def _fitted(value: object, hint: Any) -> object:
    """What fits as it is goes first, so that a list of arrays does not become one array."""
    for attempt in (_exact, _converted):
        for kind, parts in _options(hint):
            with suppress(_MisfitError):
                return attempt(value, kind, parts)
    raise _MisfitError


def _exact(value: Any, kind: Any, parts: tuple[Any, ...]) -> object:
    if kind in (Any, inspect.Parameter.empty):
        return value
    if kind is Mapping and isinstance(value, Mapping):
        return {_fitted(key, parts[0]): _fitted(each, parts[1]) for key, each in value.items()}
    if kind is Sequence and isinstance(value, list | tuple):
        return [_fitted(each, parts[0]) for each in value]
    if kind is tuple and isinstance(value, list | tuple) and len(value) == len(parts):
        return tuple(map(_fitted, value, parts))
    if kind is Literal:
        fits = isinstance(value, str) and value in parts
    elif kind in (int, float):
        fits = isinstance(value, int | kind) and not isinstance(value, bool)
    elif kind is np.ndarray:
        fits = isinstance(value, kind) and value.dtype.kind not in "OSUMm"
    elif methods := _protocol(kind):
        fits = all(callable(getattr(value, method, None)) for method in methods)
    else:
        fits = kind not in (Sequence, tuple) and isinstance(value, kind)
    if not fits:
        raise _MisfitError
    return value


def _converted(value: Any, kind: Any, parts: tuple[Any, ...]) -> object:
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    if kind is bool and isinstance(value, int) and value in (0, 1):
        value = bool(value)
    elif kind is Path and isinstance(value, os.PathLike):
        value = Path(os.fsdecode(value))
    elif kind in (Sequence, tuple) and several:
        value = list(value)
    elif kind is np.ndarray and (isinstance(value, list | tuple) or hasattr(value, "__array__")):
        with suppress(ValueError, TypeError, RuntimeError):  # It is ragged, or on another device.
            value = np.asarray(value)
    return _exact(value, kind, parts)


def _protocol(kind: Any) -> list[str]:
    """The methods that a `Protocol` asks for."""
    members = vars(kind) if getattr(kind, "_is_protocol", False) else ()
    return [name for name in members if not name.startswith("_")]


def _described(hint: Any) -> str:
    words: list[str] = []
    for kind, parts in _options(hint):
        if kind is Literal:
            words += map(repr, parts)
        elif kind in (Sequence, tuple, Mapping):
            holder = {Sequence: "a list", tuple: f"a tuple of {len(parts)}", Mapping: "a dict"}
            each = _described(parts[-1])
            words.append(f"{holder[kind]} (each {each})")
        elif methods := _protocol(kind):
            words.append(f"a {kind.__name__}, which has {' and '.join(methods)}")
        else:
            words.append(_WORDS.get(kind) or f"a {kind.__name__}")
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)}{',' * (len(others) > 1)} or {last}" if others else last
