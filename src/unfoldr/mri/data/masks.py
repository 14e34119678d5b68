"""Masks for undersampling a fully sampled scan."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from unfoldr.arguments import Tensor, checked
from unfoldr.errors import UnfoldrError

Mask = NDArray[np.bool_]
Rates = tuple[float, ...]

SPOKES = ("radial180", "radial360", "golden")

_TRAJECTORIES = (*SPOKES, "spiral")
_CENTRE = 24
_CHANGING_CENTRE = 4
_FASTMRI_CENTRE = 0.32  # Over the rate: 8% of the lines at 4×, and 4% at 8×.


@checked
@dataclass(frozen=True)
class MaskSpec:
    """A way to undersample.

    Attributes:
        kind: ``line``, ``grid``, ``random``, ``equispaced`` or ``poisson``; or ``interleaved`` or
            ``kt-random``, which change from frame to frame; or the trajectories ``radial180``,
            ``radial360``, ``golden`` and ``spiral``. By default ``grid`` for a rate like
            ``3x3``, and otherwise ``line``.
        accel: The stride of a line, grid or interleaved mask; the net rate of the others.
        acs: The width of the fully sampled centre. By default 24, fastMRI's share of the lines for
            its two masks, and 4 for those that change.
        seed: With the file's name, fixes the random masks.
        shift: The lines by which an interleaved mask moves in each frame. By default about 3/8 of
            the stride, such that every line gets its turn.
    """

    kind: str | None = None
    accel: float | str = 4
    acs: int | None = None
    seed: int = 0
    shift: int | None = None

    @property
    def changes(self) -> bool:
        """Whether each frame of a series gets a mask of its own."""
        return _kind(self.kind, _rates(self.accel)) in _CHANGING_KINDS

    @property
    def has_trajectory(self) -> bool:
        """Whether it names spokes or a spiral, which have no mask on the Cartesian grid."""
        return _kind(self.kind, _rates(self.accel)) in _TRAJECTORIES

    @property
    def rate(self) -> float:
        return math.prod(_rates(self.accel))

    def check(self) -> None:
        """Refuse a mask that no matrix could have."""
        kind = _kind(self.kind, rates := _rates(self.accel))
        if (self.acs or 0) < 0:
            raise UnfoldrError("The centre's width is negative.", "Give 0 or more.")
        if self.shift is not None and kind != "interleaved":
            raise UnfoldrError(f"A {kind} mask has no shift.", "Add --mask interleaved.")
        if kind in ("line", "grid", "interleaved") and any(rate % 1 for rate in rates):
            raise UnfoldrError(
                f"A regular mask cannot have a stride of {self.accel}.",
                "Give a whole number, or use an equispaced mask.",
            )

    @checked
    def make(self, shape: tuple[int, ...], name: str = "", frame: int = 0) -> Tensor:
        """The ``(ky, kx)`` mask for a `frame` of the file called `name`."""
        seed = zlib.crc32(name.encode(errors="replace")) + self.seed
        return make_mask(self.kind, shape, self.accel, self.acs, seed, frame, self.shift)

    def __str__(self) -> str:
        centre = "" if self.acs is None else f", centre {self.acs}"
        shift = "" if self.shift is None else f", shift {self.shift}"
        return f"{_kind(self.kind, _rates(self.accel))} {self.accel}{centre}{shift}"


def make_mask(
    kind: str | None,
    shape: tuple[int, ...],
    accel: float | str,
    acs: int | None = None,
    seed: int = 0,
    frame: int = 0,
    shift: int | None = None,
) -> Tensor:
    """A boolean ``(ky, kx)`` mask; `MaskSpec` explains the arguments."""
    import torch  # A mistake in a mask's options is refused without it.

    MaskSpec(kind, accel, acs, seed, shift).check()
    kind = _kind(kind, rates := _rates(accel))
    if kind in _TRAJECTORIES:
        raise UnfoldrError(
            f"{kind} is a trajectory, and has no mask.", "Use a Cartesian kind here."
        )
    if seed < 0:
        raise UnfoldrError("The seed is negative.", "Give 0 or more.")
    if max(rates) == 1:
        return torch.ones(shape, dtype=torch.bool)
    if kind in _CHANGING_KINDS:
        centre = _centre(shape[0], _CHANGING_CENTRE if acs is None else acs)
        mask = _CHANGING_KINDS[kind](centre, rates[0], seed, frame, shift)[:, None]
    else:
        mask = _KINDS[kind]((shape[0], shape[1]), rates, acs, seed)
    return torch.from_numpy(np.broadcast_to(mask, shape).copy())


def _rates(accel: float | str) -> Rates:
    try:
        rates = tuple(float(rate) for rate in str(accel).lower().replace("×", "x").split("x"))
    except ValueError:
        rates = ()
    if len(rates) not in (1, 2) or not all(1 <= rate <= 1000 for rate in rates):
        raise UnfoldrError(f"{accel} is no acceleration.", "Give a rate from 1 up, like 4 or 3x3.")
    return rates


def _kind(kind: str | None, rates: Rates) -> str:
    kind = (kind or ("grid" if len(rates) == 2 else "line")).lower()
    if kind not in (known := [*_KINDS, *_CHANGING_KINDS, *_TRAJECTORIES]):
        raise UnfoldrError(f"There is no mask {kind!r}.", f"Use one of: {', '.join(known)}.")
    if len(rates) == 2 and kind != "grid":
        raise UnfoldrError(f"A {kind} mask takes one rate.", "Give one number, or use a grid mask.")
    return kind


def _lattice(size: int, stride: float) -> Mask:
    return (np.arange(size) - size // 2) % int(stride) == 0


def _centre(size: int, acs: int | None) -> Mask:
    width = _CENTRE if acs is None else acs
    _check_budget(width, size, "lines")
    lines = np.zeros(size, bool)
    lines[size // 2 - width // 2 :][:width] = True
    return lines


def _check_budget(centre: int, budget: float, unit: str) -> None:
    if centre >= budget:
        raise UnfoldrError(
            f"A centre of {centre} {unit} uses up the whole budget of {budget:.0f} {unit}.",
            "Give a smaller --acs or a lower --accel.",
        )


def _line(shape: tuple[int, ...], rates: Rates, acs: int | None, seed: int) -> Mask:
    return (_lattice(shape[0], rates[0]) | _centre(shape[0], acs))[:, None]


def _grid(shape: tuple[int, ...], rates: Rates, acs: int | None, seed: int) -> Mask:
    lattice = _lattice(shape[0], rates[0])[:, None] & _lattice(shape[1], rates[-1])
    return lattice | (_centre(shape[0], acs)[:, None] & _centre(shape[1], acs))


def _fastmri_centre(size: int, rate: float, acs: int | None) -> tuple[Mask, float]:
    """The centre lines, and the share of the other lines that gives the net `rate`."""
    count = round(size * _FASTMRI_CENTRE / rate) if acs is None else acs
    _check_budget(count, size / rate, "lines")
    lines = np.zeros(size, bool)
    lines[(size - count + 1) // 2 :][:count] = True
    return lines, (size / rate - count) / (size - count)


def _random(shape: tuple[int, ...], rates: Rates, acs: int | None, seed: int) -> Mask:
    lines, share = _fastmri_centre(shape[0], rates[0], acs)
    return (lines | (np.random.default_rng(seed).random(shape[0]) < share))[:, None]


def _equispaced(shape: tuple[int, ...], rates: Rates, acs: int | None, seed: int) -> Mask:
    lines, share = _fastmri_centre(shape[0], rates[0], acs)
    offset = np.random.default_rng(seed).integers(round(1 / share))
    lines[np.arange(offset, shape[0] - 1, 1 / share).round().astype(int)] = True
    return lines[:, None]


@lru_cache(maxsize=8)
def _poisson(shape: tuple[int, ...], rates: Rates, acs: int | None, seed: int) -> Mask:
    """Discs whose radius grows with the distance from the centre, scaled to give the net rate."""
    centre = _centre(shape[0], acs)[:, None] & _centre(shape[1], acs)
    budget = centre.size / rates[0]
    _check_budget(int(centre.sum()), budget, "samples")
    y, x = (np.linspace(-1, 1, size) for size in shape)
    rng = np.random.default_rng(seed)
    # The jitter blurs the steps in density that a grid's few distinct distances would cause.
    profile = (1 + 1.5 * np.hypot(y[:, None], x)) * rng.uniform(0.85, 1.15, shape)
    order = rng.permutation(np.flatnonzero(~centre)).tolist()
    scale = 0.4 * math.sqrt(rates[0])
    for _ in range(12):
        mask = centre | _darts(np.minimum(scale * profile, max(shape)), order)
        excess = (mask.sum() - centre.sum()) / (budget - centre.sum())
        if abs(excess - 1) < 0.005:
            break
        scale *= excess**0.45
    return mask


def _darts(radii: NDArray[np.float64], order: list[int]) -> Mask:
    """Visit the positions in `order`, and keep each that lies in no kept position's disc."""
    reach = math.ceil(radii.max())
    distance = np.hypot(*np.ogrid[-reach : reach + 1, -reach : reach + 1])
    covered = np.zeros([size + 2 * reach for size in radii.shape], bool)
    kept = np.zeros(radii.shape, bool)
    for index in order:
        row, column = divmod(index, radii.shape[1])
        if not covered[row + reach, column + reach]:
            kept[row, column] = True
            around = covered[row : row + 2 * reach + 1, column : column + 2 * reach + 1]
            around |= distance < radii[row, column]
    return kept


def _interleaved(centre: Mask, rate: float, seed: int, frame: int, shift: int | None) -> Mask:
    lattice, stride = _lattice(len(centre) + int(rate), rate), int(rate)
    if shift is None:
        turns = (step for step in range(1, stride) if math.gcd(step, stride) == 1)
        shift = min(turns, key=lambda step: abs(step - 3 * stride / 8))
    first = (len(lattice) // 2 - len(centre) // 2 - shift * frame) % stride
    return centre | lattice[first : first + len(centre)]


def _kt_random(centre: Mask, rate: float, seed: int, frame: int, shift: int | None) -> Mask:
    """The same number of lines in each frame, drawn more often near the centre."""
    _check_budget(int(centre.sum()), len(centre) / rate, "lines")
    odds = ~centre / (1 + 4 * np.abs(np.linspace(-1, 1, len(centre))))
    count = max(1, round(len(centre) / rate) - int(centre.sum()))
    drawn = np.random.default_rng([seed, frame]).choice(len(odds), count, False, odds / odds.sum())
    return centre | np.isin(np.arange(len(centre)), drawn)


_CHANGING_KINDS = {"interleaved": _interleaved, "kt-random": _kt_random}
_KINDS: dict[str, Callable[[tuple[int, int], Rates, int | None, int], Mask]] = {
    "line": _line,
    "grid": _grid,
    "random": _random,
    "equispaced": _equispaced,
    "poisson": _poisson,
}
