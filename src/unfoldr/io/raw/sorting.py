"""Place a scanner's readouts on the Cartesian grid whose transform is the picture."""

from collections.abc import Hashable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.fourier import central, fft, ifft, resize
from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.lines import Encoding, Fetch, Lines
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.sampling import Sampling
from unfoldr.mri.data.scan import sampling_within
from unfoldr.mri.data.volumes import Transposer

Encodings = tuple[Encoding, Encoding, Encoding]
"""Along the readout, the phase and the partitions."""


@dataclass(frozen=True)
class Sorter:
    """Turns the lines of one image into a `KSpace`.

    Attributes:
        fetch: Reads the samples.
        coils: The number of channels of every line.
        encodings: What the header says.
        readout: The readout of the planes that are made. Its oversampling is gone, unless the echo
            is asymmetric: cropping would then smear samples into the unmeasured side.
        noise: The covariance of one measured sample.
        transposers: For a 3-D scan's image and its reference.
    """

    fetch: Fetch
    coils: int
    encodings: Encodings
    readout: Encoding
    noise: Tensor | None
    transposers: tuple[Transposer, Transposer]

    @classmethod
    def of(
        cls,
        image: Lines,
        fetch: Fetch,
        encodings: Encodings,
        noise: Tensor | None,
        resources: ExitStack,
    ) -> "Sorter":
        x = encodings[0]
        start, stop, _ = _spans(image, x.encoded)
        if (stop - start < image["samples"] / 4).mean() > 0.1:
            raise UnfoldrError(
                f"The readouts have {image['samples'][0]} samples, centred on sample "
                f"{image['centre'][0]}, which do not fit the header's matrix of {x.encoded}.",
                "If this is not spectroscopy or non-Cartesian data, export the scan again.",
            )
        if not start.any() and (stop == x.encoded).all() and x.encoded * x.kept % x.grid == 0:
            x = Encoding(x.encoded * x.kept // x.grid, x.kept)
        transposers = Transposer(resources), Transposer(resources)
        return cls(fetch, int(image["coils"][0]), encodings, x, noise, transposers)

    def plane(self, lines: Lines, calibration: Lines) -> KSpace:
        """A slice of a 2-D scan."""
        y = self.encodings[1]
        samples, counts = self._narrowed(*self._placed(lines, y.index(lines["ky"]), y.encoded))
        kspace = self._on_grid(samples, counts, self.readout, 1.0)
        if not len(calibration):
            return kspace
        rows = calibration["ky"] - calibration["ky"].min()
        block, counts = self._narrowed(*self._placed(calibration, rows, _count(rows, y)))
        return replace(kspace, reference=_fully_sampled(block, counts))

    def across(self, position: int, key: Hashable, lines: Lines, calibration: Lines) -> KSpace:
        """The ``(ky, kz)`` plane at a `position` along the readout of the 3-D image `key`."""
        x, y, z = self.encodings

        def sheet(
            which: int, lines: Lines, at: Lines, shape: tuple[int, int]
        ) -> tuple[Tensor, Tensor]:
            def partitions() -> Iterator[Tensor]:
                for kz in range(shape[1]):
                    samples, _ = self._placed(lines[at[1] == kz], at[0, at[1] == kz], shape[0])
                    yield ifft(resize(samples, [x.grid]), [-1])[..., central(x.grid, x.kept)]

            counts = np.bincount(np.ravel_multi_index(at, shape), minlength=shape[0] * shape[1])
            samples = self.transposers[which].sheet(position, key, partitions, shape[1])
            return samples, torch.from_numpy(counts.reshape(shape))

        at = np.stack([y.index(lines["ky"]), z.index(lines["kz"])])
        start, stop, _ = _spans(lines[:1], x.encoded)
        share = min(float((stop - start).sum()) / x.grid, 1.0)
        kspace = self._on_grid(*sheet(0, lines, at, (y.encoded, z.encoded)), z, share)
        if not len(calibration) or not len(lines):
            return kspace
        at = np.stack([calibration[axis] - calibration[axis].min() for axis in ("ky", "kz")])
        block = sheet(1, calibration, at, (_count(at[0], y), _count(at[1], z)))
        return replace(kspace, reference=_fully_sampled(*block))

    def _placed(self, lines: Lines, rows: Lines, height: int) -> tuple[Tensor, Tensor]:
        """The mean of the lines in each row, and how often each sample was measured."""
        width = self.encodings[0].encoded
        total = np.zeros((self.coils, height, width), np.complex64)
        counts = np.zeros((height, width), np.float32)
        placements = zip(rows, lines["reversed"], *_spans(lines, width), strict=True)
        for samples, (row, backward, start, stop, shift) in zip(
            self.fetch(lines), placements, strict=True
        ):
            forward = samples[:, ::-1] if backward else samples
            total[:, row, start:stop] += forward[:, start - shift : stop - shift]
            counts[row, start:stop] += 1
        if counts.max() > 1:
            total /= np.maximum(counts, 1)
        return torch.from_numpy(total), torch.from_numpy(counts)

    def _narrowed(self, samples: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Without the readout's oversampling. The transforms are unitary: noise keeps its power."""
        old, new = samples.shape[-1], self.readout.encoded
        if new == old:
            return samples, counts
        columns = ((torch.arange(new) - new // 2) * old // new + old // 2).clamp(0, old - 1)
        return fft(ifft(samples, [-1])[..., central(old, new)], [-1]), counts[:, columns]

    def _on_grid(self, samples: Tensor, counts: Tensor, second: Encoding, share: float) -> KSpace:
        """Pad or crop an encoded plane to the grid. Each sample has `share` of a line's noise."""
        axes = self.encodings[1], second
        shape = [axis.grid for axis in axes]
        mask = counts > 0
        declared = _declared(mask.any(1), axes[0]), _declared(mask.any(0), axes[1])
        rows, columns = map(_regridded, sampling_within(mask, declared).extent, axes)
        sampling = Sampling(resize(mask, shape), (rows, columns))
        noise = None
        if self.noise is not None and mask.any():
            noise = self.noise * (share * float((1 / counts[mask]).mean()))
        return replace(KSpace.of(resize(samples, shape)), sampling=sampling, noise=noise)


def _spans(lines: Lines, width: int) -> tuple[Lines, Lines, Lines]:
    """The columns where each line starts and stops, and the column of its sample 0."""
    shift = width // 2 - lines["centre"]
    before, after = np.where(lines["reversed"], lines["discard"].T[::-1], lines["discard"].T)
    start = np.clip(shift + before, 0, width)
    stop = np.clip(shift + lines["samples"] - after, start, width)
    return start, stop, np.where(start < stop, shift, start)


def _declared(measured: Tensor, axis: Encoding) -> slice:
    """The header's limits in the encoded matrix."""
    if not axis.limits or not len(lines := np.flatnonzero(measured.numpy())):
        return slice(0, axis.encoded)
    start = min(axis.index(axis.limits[0]), int(lines[0]))
    stop = max(axis.index(axis.limits[1]), int(lines[-1])) + 1
    # A margin narrower than the pattern's step is only the pattern's last gap.
    step = np.diff(lines).max(initial=1)
    return slice(
        start if start >= step else 0, stop if axis.encoded - stop >= step else axis.encoded
    )


def _regridded(span: slice, axis: Encoding) -> slice:
    shift = axis.grid // 2 - axis.encoded // 2
    return slice(*np.clip([span.start + shift, span.stop + shift], 0, axis.grid).tolist())


def _count(indices: Lines, axis: Encoding) -> int:
    """The size of a reference scan along an axis."""
    if (size := int(indices.max()) + 1) > 2 * axis.encoded:
        raise UnfoldrError(
            f"The reference scan spans {size} lines, and the image only {axis.encoded}.",
            "The file is damaged. Export it again.",
        )
    return size


def _fully_sampled(samples: Tensor, counts: Tensor) -> Tensor | None:
    """The block at the centre of a reference scan, if there is one."""
    block = KSpace.of(samples).samples[:, *Sampling.of(counts > 0).calibration]
    return block if block.numel() else None
