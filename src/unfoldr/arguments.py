"""The public calls' arguments, checked by pydantic against their own type annotations."""

import inspect
import os
import reprlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, reduce, wraps
from operator import or_
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
)

import numpy as np

from unfoldr.errors import UnfoldrError

_Call = TypeVar("_Call", bound=Callable[..., Any])

_PLAIN: dict[Any, type] = {kind: type(kind()) for kind in (bool, int, float, str, Path, NoneType)}
_PLAIN[os.PathLike] = _PLAIN[Path]
_HOLDERS = {Sequence: "a list", tuple: "a tuple", Mapping: "a dict"}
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


class _InTorch(type):
    """Stands for torch's class of its name. Until torch is imported, that has no instances."""

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, getattr(sys.modules.get("torch"), cls.__name__, ()))


if TYPE_CHECKING:
    from torch import Tensor
    from torch import device as TorchDevice
else:
    Tensor, TorchDevice = (_InTorch(n, (), {"__module__": "torch"}) for n in ("Tensor", "device"))

__all__ = ["Tensor", "TorchDevice", "checked", "members"]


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
    if parameter.annotation is parameter.empty:
        return value
    if value is None and (parameter.default is False or parameter.default == ()):
        return parameter.default
    if any(type(value) is _PLAIN.get(kind) for kind, _ in members(parameter.annotation)):
        return value  # As all of the command line's are. So `info` need not import pydantic.
    validate = _validator(parameter.annotation)
    for relative in _relatives(_plain(value)):
        with suppress(ValueError):
            return validate(relative)
    shown = isinstance(value, str | int | float | list | tuple | NoneType)
    given = reprlib.repr(value) if shown else f"of the type {type(value).__name__}"
    raise UnfoldrError(
        f"{call}: {parameter.name} is {' '.join(given.split())}.",
        f"Give {_described(parameter.annotation)}.",
    )


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return Path(os.fsdecode(value))
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(each.item() if _is_scalar(each) else _plain(each) for each in value)
    return value.item() if isinstance(value, np.generic) else value


def _is_scalar(value: object) -> bool:
    return getattr(value, "ndim", None) == 0


def _relatives(value: Any) -> Iterator[object]:
    """The value as it is goes first, so that a list of arrays does not become one array."""
    yield value
    if _is_scalar(value):
        yield (value := value.item())
    if isinstance(value, int) and value in (0, 1):
        yield bool(value)
    if isinstance(value, list | tuple) or hasattr(value, "__array__"):
        with suppress(ValueError, TypeError, RuntimeError):  # It is ragged, or on another device.
            yield np.asarray(value)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        yield (items := _plain(list(value)))
        yield tuple(items)


@cache
def _validator(hint: Any) -> Callable[[object], object]:
    """Pydantic's, in its strict mode. It is told to look into no instance of a class."""
    from pydantic import AfterValidator, GetPydanticSchema, TypeAdapter
    from pydantic_core.core_schema import is_instance_schema

    def opaque(kind: Any, parts: tuple[Any, ...]) -> Any:
        if kind in _HOLDERS:
            return kind[tuple(each if each is ... else union(each) for each in parts)]
        if kind in (Any, Literal, int):
            return kind[parts] if parts else kind
        instance = Annotated[Any, GetPydanticSchema(lambda *_: is_instance_schema(kind))]
        if kind is np.ndarray:
            return Annotated[instance, AfterValidator(_numeric)]
        return instance | int if kind is float else instance

    def union(hint: Any) -> Any:
        return reduce(or_, (opaque(*member) for member in members(hint)))

    return TypeAdapter(union(hint), config={"strict": True}).validate_python


def _numeric(array: np.ndarray[Any, Any]) -> object:
    if array.dtype.kind in "OSUMm":
        raise ValueError("It holds no numbers.")
    return array


def members(hint: Any) -> list[tuple[Any, tuple[Any, ...]]]:
    """Each member of a union, as its class and that class's parameters."""
    if (kind := get_origin(hint) or hint) in (Union, UnionType):
        return [member for each in get_args(hint) for member in members(each)]
    return members(kind.__value__) if hasattr(kind, "__value__") else [(kind, get_args(hint))]


def _described(hint: Any) -> str:
    words: list[str] = []
    for kind, parts in members(hint):
        if kind is Literal:
            words += map(repr, parts)
        elif kind in _HOLDERS:
            known = [each for each in parts if each is not ...]
            size = f" of {len(parts)}" * (kind is tuple and len(known) == len(parts))
            words.append(f"{_HOLDERS[kind]}{size} (each {_described(known[-1])})")
        else:
            words.append(_WORDS.get(kind) or f"a {kind.__name__}")
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)}{',' * (len(others) > 1)} or {last}" if others else last
