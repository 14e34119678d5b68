"""The command line's form of a record of options."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from unfoldr.arguments import members
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.options.record import Options, described

_Command = Callable[..., None]

Repeatable = Annotated[list[str] | None, Parameter(negative=())]


def command(
    record: type[Options], positional: int = 1, without: Collection[str] = ()
) -> Callable[[_Command], _Command]:
    """Give a function of ``**options`` the fields of `record` as its parameters, for cyclopts.

    The function names only what the command line has beyond them, and the fields that it takes
    in another form. Its docstring adds to the record's. The first `positional` have no flag.
    """

    def decorate(function: _Command) -> _Command:
        own = dict(inspect.signature(function).parameters)
        del own["options"]
        fields = [
            _spelt(field, help, own.pop(field.name, None))
            for field, help in described(record)
            if field.name not in without
        ]
        kinds = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.POSITIONAL_ONLY
        signature = inspect.Signature(
            [
                p.replace(kind=kinds[at < positional])
                for at, p in enumerate([*fields, *own.values()])
            ]
        )

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> None:
            function(**signature.bind(*args, **kwargs).arguments)

        call.__signature__ = signature  # type: ignore[attr-defined]
        call.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
        call.__doc__ = f"{inspect.getdoc(record)}\n\n{inspect.getdoc(function) or ''}"
        return call

    return decorate


def _spelt(field: inspect.Parameter, help: str, own: inspect.Parameter | None) -> inspect.Parameter:
    """An option that Python takes in many forms is a path or a word here. An output is required."""
    spelling = Parameter(
        help=" ".join(help.split("\n\n")[0].split()),
        alias="-o" if field.name == "output" else None,
        negative=None if field.default is True else (),
    )
    if own:
        return own.replace(annotation=Annotated[own.annotation, spelling])
    kinds = [kind for kind, _ in members(field.annotation)]
    hint: Any = next((kind for kind in (Path, str) if kind in kinds), field.annotation)
    default = None if hint is Path and field.default is False else field.default
    if default is None:
        hint, default = (hint, field.empty) if field.name == "output" else (hint | None, None)
    return field.replace(annotation=Annotated[hint, spelling], default=default)


@Parameter(name="*", group="Mask")
@dataclass(frozen=True)
class Masks:
    """How to undersample."""

    mask: Repeatable = None
    """line, grid, random, equispaced (fastMRI's two) or poisson; for a time series also interleaved
    or kt-random; or the trajectories radial180, radial360, golden or spiral. By default line, or
    grid for a rate like 3x3. eval takes several, and files of ones and zeros."""
    accel: Repeatable = None
    """The stride of a line, grid or interleaved mask (4, 3x3), or the others' net rate. By default
    4. eval takes several, for a sweep."""
    acs: int | None = None
    """The width of the fully sampled centre. By default 24; for fastMRI's masks its share of the
    lines; 4 for interleaved and kt-random."""
    shift: int | None = None
    """The lines by which an interleaved mask moves in each frame. By default 3 for a stride of 8,
    and likewise for others."""
    seed: int = 0
    """With the file's name, fixes the random masks."""

    def sweep(self) -> list[str | MaskSpec]:
        """The files, and each kind of mask at each rate."""
        files = [name for name in self.mask or () if Path(name).suffix]
        kinds = [name for name in self.mask or [""] if name not in files]
        if not kinds and (self.accel, self.acs, self.shift) != (None, None, None):
            raise UnfoldrError(
                f"The mask {files[0]} has a rate and a centre of its own.",
                "Leave out --accel, --acs and --shift.",
            )
        specs = (
            MaskSpec(kind or None, rate, self.acs, self.seed, self.shift)
            for kind in kinds
            for rate in self.accel or ["4"]
        )
        return [*files, *specs]

    def one(self) -> MaskSpec:
        mask, *more = self.sweep()
        if more or isinstance(mask, str):
            raise UnfoldrError(
                "Only eval takes several masks or rates, or a mask's file.",
                "Give one kind of mask, and one rate.",
            )
        return mask
