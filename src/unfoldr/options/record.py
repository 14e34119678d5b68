"""Options as records, from which the Python calls and the command line are made.

An option is one field of a frozen dataclass: its type, its default, the docstring below it, and
any checks in its `Annotated` type. A check takes the option's flag and its value, unless that is
None. Checks of several options together go in ``__post_init__``. A docstring's first paragraph is
also the command line's help, and the rest is for Python alone.
"""

import ast
import inspect
import math
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache, wraps
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, NamedTuple, ParamSpec, TypeVar, get_args, get_origin

from unfoldr.arguments import checked
from unfoldr.atomic import check_writable
from unfoldr.errors import UnfoldrError

P = ParamSpec("P")
R = TypeVar("R", bound="Options")
T = TypeVar("T")

Check = Callable[[str, Any], object]


@dataclass(frozen=True)
class Options:
    """A record of options, which refuses a mistake when it is made."""

    def __post_init__(self) -> None:
        for each in fields(self):
            if (value := getattr(self, each.name)) is not None:
                for check in getattr(each.type, "__metadata__", ()):
                    check(f"--{each.name.replace('_', '-')}", value)

    def part(self, group: type["Options"]) -> dict[str, Any]:
        """The values of one of the groups that it inherits."""
        return {each.name: getattr(self, each.name) for each in fields(group)}


class Option(NamedTuple):
    """A field as a parameter, with its plain type and its help."""

    parameter: inspect.Parameter
    help: str


def described(record: type[Options]) -> list[Option]:
    """A record's options: the positional ones, those of each group in turn, and its own."""
    parameters = inspect.signature(record).parameters
    owners = [*record.__mro__[1:-1], record]
    helps = dict(pair for each in owners for pair in _helps(each.__module__)[each.__name__])
    found = (parameters[name] for name in helps)
    return [
        Option(each.replace(annotation=_bare(each.annotation)), helps[each.name])
        for each in sorted(found, key=lambda each: each.kind)
    ]


def takes(record: Callable[P, R]) -> Callable[[Callable[[R], T]], Callable[P, T]]:
    """Make a function of one `record` into the public call that has its fields as arguments.

    The function's own docstring, if any, says what it returns.
    """

    def public(run: Callable[[R], T]) -> Callable[P, T]:
        @wraps(run)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            return run(record(*args, **kwargs))

        options = described(record)  # type: ignore[arg-type]
        lines = (f"{each.name}: {' '.join(text.split())}" for each, text in options)
        wrap = textwrap.TextWrapper(96, " " * 4, " " * 8, break_on_hyphens=False).fill
        arguments = "\n".join(["Args:", *map(wrap, lines)])
        texts = inspect.getdoc(record), inspect.getdoc(run), arguments
        call.__doc__ = "\n\n".join(filter(None, texts))
        call.__signature__ = inspect.signature(run).replace(  # type: ignore[attr-defined]
            parameters=[each.parameter for each in options]
        )
        return checked(call)

    return public


def within(least: float, most: float = math.inf) -> Check:
    """The check of a range that includes its ends."""
    remedy = f"Give {least} or more." if most == math.inf else f"Give {least} to {most}."
    return _number(lambda value: least <= value <= most, remedy)


def positive(most: float = math.inf) -> Check:
    """The check of a number above 0."""
    remedy = "Give a number above 0" + f" and up to {most}" * (most < math.inf)
    return _number(lambda value: 0 < value <= most, f"{remedy}.")


def file_to_write(*suffixes: str) -> Check:
    """The check of an output that has one of these `suffixes`."""

    def check(flag: str, name: str | Path) -> None:
        if Path(name).suffix.lower() not in suffixes:
            raise UnfoldrError(
                f"{flag} cannot be written as {name}.",
                f"End its name with {' or '.join(suffixes)}.",
            )
        check_writable(Path(name).parent)

    return check


def folder_to_write(flag: str, name: str | Path) -> None:
    check_writable(Path(name))


def _number(fits: Callable[[float], bool], remedy: str) -> Check:
    def check(flag: str, value: float) -> None:
        if not fits(value) or value == math.inf:
            raise UnfoldrError(f"{flag} is {value}.", remedy)

    return check


def _bare(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) is Annotated else hint


@cache
def _helps(module: str) -> dict[str, list[tuple[str, str]]]:
    """Each class's fields with their docstrings, which Python keeps only in the source."""
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {
        owner.name: [
            (ast.unparse(field.target), inspect.cleandoc(ast.literal_eval(below.value)))
            for field, below in pairwise(owner.body)
            if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
        ]
        for owner in tree.body
        if isinstance(owner, ast.ClassDef)
    }
