"""Split slice-GRAPPA (Cauley and others, 2014), which also fills the skipped lines.

Each sample of each band is a linear mix of the summed samples on the nearest measured lines. Its
weights pass that band's reference, and null those of the others. Lines whose neighbours are spaced
and phased alike share their weights, so odd and even lines get their own if their phases differ.

The best weights depend on where a sample lies. So samples are sorted into levels by the power
around them, and each level's weights are fitted mostly to the patches that are as bright. The noise
in those patches regularises the fit, and a ridge makes up for any further noise in the scan.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.core.arrays import like
from unfoldr.core.devices import for_linalg
from unfoldr.core.filters import blur, power
from unfoldr.core.fourier import resize
from unfoldr.errors import UnfoldrError
from unfoldr.mri.band_ghosts import BandGhosts
from unfoldr.mri.conditioning import Whitened, first_whitened, mix, whiten
from unfoldr.mri.data.bands import Bands
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.run import run_of

_WIDEST = 48, 96  # Of the reference. More samples only take time.
_MOST_SOURCES = 800
_SPANNED = 0.4  # A kernel spans at most this share of the reference's lines.
_DAMPING = 0.05, 0.6  # The least and the most ridge, in units of the scan's noise power.
_DOUBT = 2  # Overlapping bands leave few quiet pixels, so noise power is overrated up to this much.
_FAINTEST = 0.05  # The signal power that a sample is taken to have at least, in the same units.

Lines = NDArray[np.intp]


@dataclass(frozen=True)
class Group:
    """A multiband plane in virtual coils and without its bands' ghosts, and its kernels."""

    white: Whitened
    kernels: "SliceGrappa"

    @classmethod
    def of(cls, kspace: KSpace) -> "Group":
        """The frames of a run are calibrated on the first."""
        white = whiten(kspace)
        if run := run_of(kspace):
            kernels, ghosts = run.once("kernels", lambda: _fitted(first_whitened(run, kspace)))
        else:
            kernels, ghosts = _fitted(white.kspace)
        if not ghosts:
            return cls(white, kernels)
        ghost = ghosts(white.kspace.samples)
        scan = replace(white.kspace, samples=white.kspace.samples - ghost)
        original = replace(kspace, samples=kspace.samples - mix(white.backward, ghost))
        return cls(replace(white, kspace=scan, original=original), kernels)

    def separated(self) -> Reconstruction:
        """Slice-GRAPPA's k-space ``(coil, band, ky, kx)``, in the virtual coils."""
        return self.kernels(self.white.kspace.samples)

    def restored(self, result: Reconstruction) -> "Separated":
        """Such a `result` in the scanner's coils, where its bands sum to the very samples."""
        result = self.white.restore(result)
        bands = zip(result.kspace.unbind(1), cast(Tensor, result.floor), strict=True)
        return Separated.of([Reconstruction(*band) for band in bands])


def _fitted(white: KSpace) -> tuple["SliceGrappa", BandGhosts | None]:
    kernels, epi = SliceGrappa(white), cast(Bands, white.bands).polarity is not None
    return kernels, BandGhosts(white, kernels) if epi else None


@dataclass(frozen=True, kw_only=True)
class Separated(Reconstruction):
    """The result of a multiband plane's own slice. It brings those of all the group's `bands`."""

    bands: Sequence[Reconstruction]

    @classmethod
    def of(cls, bands: Sequence[Reconstruction]) -> "Separated":
        return cls(**vars(bands[0]), bands=bands)


def bands_of(result: Reconstruction) -> Sequence[Reconstruction]:
    """A single-band plane's result is its only one."""
    return result.bands if isinstance(result, Separated) else [result]


class _Kernel(NamedTuple):
    """Weights ``(source × coil, coil × band)``, and for each sample that they give its place, its
    sources' flat indices and the phases to take from its bands."""

    weights: Tensor
    rows: Tensor
    columns: Tensor
    sources: Tensor
    phases: Tensor


class SliceGrappa:
    """The kernels of a whitened multiband plane. They also serve the other frames of its series.

    Attributes:
        error: The squared error ``(band, ky, kx)`` that the fit leads one to expect, in all coils.
    """

    def __init__(self, kspace: KSpace) -> None:
        bands, self._extent = cast(Bands, kspace.bands), kspace.sampling.extent
        known, phases = kspace.mask[self._extent], bands.phases[:, self._extent[0]]
        references = like(bands.references, kspace.samples)
        references = resize(references, list(map(min, references.shape[2:], _WIDEST)))
        measured = np.flatnonzero(kspace.sampling.mask[self._extent].any(1))
        gap, (height, width) = int(np.diff(measured).max(initial=1)), references.shape[2:]
        count = min(3 if gap > 1 else 5, max(2, 1 + int(_SPANNED * height / gap)), len(measured))
        reach = (_MOST_SOURCES // (count * kspace.coils) - 1) // 2
        self._reach = min(max(reach, 1), 3, (width - 1) // 3, (known.shape[1] - 1) // 2)
        local = blur(power(kspace.samples[:, *self._extent].detach()).mean(0), max(2.0, gap / 2))
        local = local / blur(known.float(), max(2.0, gap / 2)).clamp_min(1e-6)
        self._levels = _level((local - 0.5).clamp_min(_FAINTEST))
        self._gain = _gain(references, kspace)
        self.error, self._passed = local.new_zeros(2, len(bands), *kspace.shape)
        self._kernels: list[_Kernel] = []
        for targets, starts, run in _alike_lines(measured, count, phases, height):
            offsets, which = np.unique(targets - starts, return_inverse=True)
            turns = like(phases[:, run] * phases[:, run[:1]].conj(), references)
            fit = _Fit(references, run - run[0], offsets, turns, self._reach)
            self._add(fit, *(like(each, known) for each in (targets, starts, which, phases)))
        # The sum has the noise of all bands, of which each is taken to have brought its share.
        silence = kspace.coils / len(bands) - self._passed[:, *self._extent]
        self._floor = (silence.sum((1, 2)).clamp_min(0) / kspace.mask.numel()).sqrt()
        self._floor = self._floor[:, None, None].expand_as(self.error)

    def __call__(self, samples: Tensor) -> Reconstruction:
        """From the summed `samples` to the k-space ``(coil, band, ky, kx)`` of the bands."""
        flat = samples[:, *self._extent].flatten(1).T.contiguous()
        filled = samples.new_zeros(*samples.shape[1:], len(samples), len(self.error))
        for weights, rows, columns, sources, phases in self._kernels:
            values = (flat[sources].flatten(1) @ weights).unflatten(1, filled.shape[2:])
            filled[self._extent][rows, columns] = values * phases
        return Reconstruction(filled.permute(2, 3, 0, 1).contiguous(), self._floor)

    def _add(
        self, fit: "_Fit", lines: Tensor, starts: Tensor, which: Tensor, phases: Tensor
    ) -> None:
        """The kernels of the target `lines`, each with its first source and its kind in `fit`."""
        levels, stride, width = self._levels[lines], self._levels.shape[1], 2 * self._reach + 1
        across = torch.arange(stride, device=lines.device)
        steps = (like(fit.lines, lines)[:, None] * stride + across[:width]).flatten()
        # At the borders the sources stay inside, and the target leaves their middle.
        lefts = (across - self._reach).clamp(0, stride - width)
        kinds = which[:, None] * width + across - lefts
        for level in levels.unique().tolist():
            system, rights, energies = fit.equations(level, self._gain)
            factors = torch.linalg.lu_factor(for_linalg(system))
            for kind in kinds[levels == level].unique().tolist():
                at, columns = ((levels == level) & (kinds == kind)).nonzero().T
                right, energy = rights[kind], energies[kind]
                weights = torch.linalg.lu_solve(*factors, for_linalg(right)).to(right)
                sources = (starts[at] * stride + lefts[columns])[:, None] + steps
                back = phases.conj().T[starts[at], None]
                self._kernels.append(_Kernel(weights, lines[at], columns, sources, back))
                misfit = (energy - (right.conj() * weights).real.sum(0)).clamp_min(0) * (level + 1)
                for total, values in ((self._passed, power(weights).sum(0)), (self.error, misfit)):
                    by_band = values.view(-1, len(total)).sum(0)
                    total[:, *self._extent][:, lines[at], columns] = by_band[:, None]


class _Fit:
    """The normal equations for sources on `lines`, where the bands have the phases `turns`.

    There is a kind of target for each of the lines at `offsets`, and each column of the sources.
    """

    def __init__(
        self, references: Tensor, lines: Lines, offsets: Lines, turns: Tensor, reach: int
    ) -> None:
        self.lines, self._bands = lines, len(turns)
        low, high = min(0, offsets[0]), max(lines[-1], offsets[-1])
        boxes = references.movedim(0, -1).unfold(1, high - low + 1, 1).unfold(2, 2 * reach + 1, 1)
        boxes = boxes.movedim(3, -1)  # (band, ky, kx, line, column, coil)
        rows = (boxes[:, :, :, lines - low] * turns[:, None, None, :, None, None]).flatten(3)
        targets = boxes[:, :, :, offsets - low].flatten(3, 4)
        levels = _level(power(rows).mean(-1).sum(0) + 1)
        self._levels, parts = levels.unique(), []
        for members in (levels == each for each in self._levels):
            sources, wanted = rows[:, members], targets[:, members]
            gram = sources.flatten(0, 1).mH @ sources.flatten(0, 1)
            rights = torch.einsum("bps,bptc->tscb", sources.conj(), wanted).flatten(2)
            parts.append((gram, rights, power(wanted).sum(1).permute(1, 2, 0).flatten(1)))
        self._sums = [torch.stack(each) for each in zip(*parts, strict=True)]

    def equations(self, level: float, gain: float) -> tuple[Tensor, Tensor, Tensor]:
        """For a `level` of the scan: the system, and each kind's right side and energy."""
        weights = self._levels / (self._levels + gain * level / 4) ** 2
        sums = [torch.tensordot((weights / weights.max()).to(each), each, 1) for each in self._sums]
        gram, rights, energies = (each / (sums[0].diagonal().real.mean() + 1e-30) for each in sums)
        least, most = _DAMPING
        gram.diagonal().add_(max(most * (1 - _DOUBT * self._bands / gain), least) / level + 1e-6)
        return gram, rights, energies


def _gain(references: Tensor, kspace: KSpace) -> float:
    """The power of the summed references over that of the scan, each in units of its noise."""
    samples, mask = (resize(each, references.shape[2:]) for each in (kspace.samples, kspace.mask))
    theirs, ours = (float(power(each.detach()).sum()) for each in (references * mask, samples))
    return theirs / ours if theirs and ours else 1.0


def _level(powers: Tensor) -> Tensor:
    """The nearest whole power of 4."""
    return 4 ** (powers.log2() / 2).round()


def _alike_lines(
    measured: Lines, count: int, phases: NDArray[np.complex64], height: int
) -> Iterator[tuple[Lines, Lines, Lines]]:
    """Target lines whose `count` sources are alike, the first source of each, and one such run."""
    runs = np.lib.stride_tricks.sliding_window_view(measured, count)
    targets = np.arange(phases.shape[1])
    own = runs[abs(runs.mean(1) - targets[:, None]).argmin(1)]
    if (np.maximum(own[:, -1], targets) - np.minimum(own[:, 0], targets)).max() >= height:
        raise UnfoldrError(
            f"The single-band reference has {height} lines, too few for the gaps of the scan.",
            "Give a reference with more lines.",
        )
    kinds: dict[bytes, list[int]] = defaultdict(list)
    for line, run in enumerate(own):
        turns = (1000 * phases[:, run] * phases[:, run[:1]].conj()).round() + 0
        kinds[(run - run[0]).tobytes() + turns.tobytes()].append(line)
    return ((targets[at], own[at, 0], own[at[0]]) for at in kinds.values())
