"""The MRI methods by name: what each needs and takes, known without loading it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.layout import has_acs
from unfoldr.mri.data.plane import Plane

DEFAULT = "auto"
STREAMING = "streaming"

_ACS = frozenset({"calibration"})
_MAPS = _ACS | {"maps"}
_ANY_SAMPLING = _MAPS | {"trajectory", "bands", "motion"}
_TUNABLE = _ANY_SAMPLING | {"regularisation", "iterations"}


def _any(plane: Plane[Any]) -> bool:
    return True


def _parallel(plane: Plane[Any]) -> bool:
    return plane.coils > 1 and has_acs(plane)


def _evenly_spaced(plane: Plane[Any]) -> bool:
    """Whether its lines are, with an ACS that spans three of them, as RAKI's kernels need."""
    if not _parallel(plane) or not (lattice := plane.sampling.lattice):
        return False
    return plane.calibration_shape[plane.sampling.skipped_axis or 0] >= 3 * lattice[0]


@dataclass(frozen=True)
class Entry:
    """A method that has a name.

    Attributes:
        function: Where it is, as ``module:name`` in this package. With None, it is the shipped
            model of its name.
        suits: Whether it can fill the gaps of a Cartesian slice, by the sampling and the coils.
        takes: What it uses beyond the samples: the scan's ``calibration``, ``maps``,
            ``trajectory`` and ``bands``, and the options ``regularisation``, ``iterations``,
            ``motion`` and ``uncertainty``.
        given: What the function is called with: each ``slice``, or a whole ``series``. With
            ``frames`` it makes a state, which gets the frames of a series in turn.
        keywords: The function's further arguments.
    """

    function: str | None
    suits: Callable[[Plane[Any]], bool]
    takes: frozenset[str]
    given: Literal["slice", "series", "frames"] = "slice"
    keywords: Mapping[str, Any] = field(default_factory=dict)


METHODS = {
    DEFAULT: Entry(None, has_acs, _ANY_SAMPLING | {"uncertainty"}),
    "zero-filled": Entry("mri.data.kspace:zero_filled", _any, frozenset({"trajectory", "bands"})),
    "grappa": Entry("mri.grappa:grappa", _parallel, _ACS | {"bands"}),
    "raki": Entry("mri.raki:raki", _evenly_spaced, _ACS, keywords={"paper": True}),
    "residual-raki": Entry("mri.raki:raki", _evenly_spaced, _ACS),
    "sense": Entry("mri.sense:sense", _parallel, _TUNABLE),
    "l1-wavelet": Entry("mri.sense:l1_wavelet", has_acs, _TUNABLE),
    "view-sharing": Entry("dynamic.series:SlidingWindow", _any, frozenset(), "frames"),
    "l1-l1": Entry("dynamic.classical:l1_l1_series", has_acs, _MAPS, "series"),
    STREAMING: Entry(None, has_acs, _MAPS, "frames"),
}


def entry(name: str) -> Entry:
    if name.lower() not in METHODS:
        raise UnfoldrError(f"There is no method {name!r}.", f"Use one of: {', '.join(METHODS)}.")
    return METHODS[name.lower()]


def taking(what: str) -> list[str]:
    """The methods that take `what`."""
    return [name for name, method in METHODS.items() if what in method.takes]


def check_takes(name: str, takes: frozenset[str], what: str) -> None:
    """Refuse an option, or maps, for a method that `takes` no such thing."""
    if what not in takes:
        cause, more = {
            "uncertainty": ("gives no uncertainty map", ", or a model fine-tuned from it"),
            "bands": ("cannot separate the bands of a multiband scan", ""),
            "maps": (
                "takes no sensitivity maps",
                "; or add --complex to combine the coils by them",
            ),
        }.get(what, (f"takes no --{what}", ""))
        raise UnfoldrError(f"{name} {cause}.", f"Use {' or '.join(taking(what))}{more}.")


def suitable(plane: Plane[Any], timed: bool = False) -> list[str]:
    """The methods that can reconstruct this slice, which is a frame of a series if `timed`."""
    if not plane.sampling.on_grid:
        return taking("trajectory")
    if not plane.sampling.missing.any():
        return [DEFAULT, "zero-filled"]
    offered = (name for name, method in METHODS.items() if timed or method.given == "slice")
    return [name for name in offered if METHODS[name].suits(plane)]
