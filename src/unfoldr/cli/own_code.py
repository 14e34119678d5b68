"""``--method module:function``. Only the command line names code: no file or client ever can."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import reduce
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from unfoldr.errors import UnfoldrError, in_a_line


def names_code(text: str) -> bool:
    """Whether it has the form of ``module:function`` or ``file.py:function``, or nearly."""
    return ":" in text or text.endswith(".py")


def unresolved(text: str) -> Any:
    """A method's name as it is, or any callable in place of code, to check the options first."""
    return resolve_method if names_code(text) else text


def resolve_method(text: str, qualified: bool = False) -> Any:
    """A method's name as it is, or the method that ``module:function`` or ``file.py:function`` is.

    That is called by its function's name, or if `qualified` by all of `text`.
    """
    if not names_code(text):
        return text
    place, _, attribute = text.rpartition(":")
    if not place or not all(map(str.isidentifier, attribute.split("."))):
        raise UnfoldrError(
            f"--method {text} names no function.", "Give module:function, or file.py:function."
        )
    module = _module(place)
    found: Any = reduce(
        lambda owner, name: getattr(owner, name, None), attribute.split("."), module
    )
    if not callable(found):
        raise UnfoldrError(
            f"{getattr(module, '__file__', None) or place} has no function {attribute}.",
            "Name one that takes a KSpace, after the colon.",
        )
    from unfoldr.pipeline.method import Method

    name = text if qualified else attribute
    if isinstance(found, Method):
        return replace(found, name=name)

    def method(kspace: Any) -> Any:
        with _their_code(attribute, "Mend the function, or call it from Python to debug it."):
            return found(kspace)

    method.__name__ = name
    return method


def _module(place: str) -> Any:
    """As Python would run it: a file sees its own folder, and a module the current one."""
    file = Path(place).expanduser() if place.endswith(".py") else None
    if file and not file.is_file():
        raise UnfoldrError(f"There is no file {place}.", "Check its path.")
    # Last on the path, so that none of the user's files stands in for a library that we import.
    if (folder := str(file.resolve().parent if file else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    remedy = "Check that it imports in Python. A module must be installed, or in this folder."
    with _their_code(f"Importing {place}", remedy):
        if file is None:
            return import_module(place)
        spec: Any = spec_from_file_location(f"_unfoldr_own_{file.stem}", file)
        module = sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


@contextmanager
def _their_code(action: str, remedy: str) -> Iterator[None]:
    """What it prints goes to stderr, and what it raises becomes a line that tells where."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except UnfoldrError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = (__file__, sys.modules["contextlib"].__file__, sys.modules["importlib"].__file__)
        theirs = [f for f in frames if f.filename not in ours and not f.filename.startswith("<")]
        where = f" ({Path(theirs[0].filename).name}, line {theirs[0].lineno})" if theirs else ""
        raise UnfoldrError(f"{action} raised {in_a_line(error, 300)}{where}.", remedy) from error
