"""Place a scanner's readouts on the Cartesian grid whose transform is the picture."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.fourier import central, fft, ifft, resize
from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.lines import Encoding, Encodings, Fetch, Lines, grouped
from unfoldr.mri.data.averages import drift_corrections
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.volumes import Transposer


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

    @np.errstate(all="ignore")  # Samples that are not finite get an error of their own.
    def plane(self, lines: Lines, calibration: Lines) -> KSpace:
        """A slice of a 2-D scan."""
        y = self.encodings[1]
        placed = self._placed(
            lines, y.index(lines["ky"]), y.encoded, self._drift(lines, calibration)
        )
        kspace = self._on_grid(*self._narrowed(*placed), self.readout, 1.0)
        if not len(calibration):
            return kspace
        block = self._narrowed(*self._placed(calibration, *_about_centre(calibration["ky"], y), {}))
        return replace(kspace, reference=centred_block(*block))

    @np.errstate(all="ignore")
    def across(self, position: int, key: Hashable, lines: Lines, calibration: Lines) -> KSpace:
        """The ``(ky, kz)`` plane at a `position` along the readout of the 3-D image `key`."""
        x, y, z = self.encodings

        def sheet(
            which: int, lines: Lines, at: Lines, shape: tuple[int, int]
        ) -> tuple[Tensor, Tensor]:
            def partitions() -> Iterator[Tensor]:
                drift = self._drift(lines, calibration)
                for kz in range(shape[1]):
                    here = at[1] == kz
                    samples, _ = self._placed(lines[here], at[0, here], shape[0], drift)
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
        rows, height = _about_centre(calibration["ky"], y)
        columns, depth = _about_centre(calibration["kz"], z)
        block = sheet(1, calibration, np.stack([rows, columns]), (height, depth))
        return replace(kspace, reference=centred_block(*block))

    def echo(self, lines: Lines) -> tuple[float, float]:
        """The shares of the readout's grid at which the samples of all `lines` start and stop."""
        x = self.encodings[0]
        start, stop, _ = _spans(lines, x.encoded)
        span = _regridded(slice(int(start.min()), int(stop.max())), x)
        return span.start / x.grid, span.stop / x.grid

    def _drift(self, lines: Lines, calibration: Lines) -> dict[int, complex]:
        """The factor that undoes each average's drift in phase, as the central partition shows."""
        if not len(lines) or not np.ptp(lines["average"]):
            return {}
        _, y, z = self.encodings

        def central_partition(lines: Lines) -> Lines:
            return np.asarray(
                lines[lines["kz"] == lines["kz"][abs(lines["kz"] - z.centre).argmin()]]
            )

        def placed(lines: Lines) -> Tensor:
            return self._placed(lines, y.index(lines["ky"]), y.encoded, {})[0]

        reference = None
        if len(calibration):
            block = central_partition(calibration)
            reference = centred_block(*self._placed(block, *_about_centre(block["ky"], y), {}))
        lines = central_partition(lines)
        averages = grouped(lines, "average")
        planes = (placed(lines[at]).numpy() for at in averages.values())
        factors = drift_corrections(planes, None if reference is None else reference.numpy())
        return {average: factor for (average,), factor in zip(averages, factors, strict=True)}

    def _placed(
        self, lines: Lines, rows: Lines, height: int, drift: Mapping[int, complex]
    ) -> tuple[Tensor, Tensor]:
        """The mean of the lines in each row, and how often each sample was measured."""
        x, y, z = self.encodings
        width = x.encoded
        total = np.zeros((self.coils, height, width), np.complex64)
        counts = np.zeros((height, width), np.float32)
        factors = [drift.get(average, 1) for average in lines["average"].tolist()]
        moved = np.count_nonzero(lines["offset"], axis=1)
        placements = zip(rows, lines["reversed"], *_spans(lines, width), strict=True)
        for at, (samples, (row, backward, start, stop, shift)) in enumerate(
            zip(self.fetch(lines), placements, strict=True)
        ):
            values = (samples[:, ::-1] if backward else samples)[:, start - shift : stop - shift]
            if moved[at]:  # The shift theorem.
                dx, dy, dz = (line := lines[at])["offset"]
                turns = dy * (line["ky"] - y.centre) + dz * (line["kz"] - z.centre)
                turns = turns + dx * (np.arange(start, stop) - width // 2)
                values = values * np.exp(2j * np.pi * turns)
            total[:, row, start:stop] += values if factors[at] == 1 else values * factors[at]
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
        rows, columns = map(_regridded, Cartesian.within(mask.numpy(), declared).extent, axes)
        sampling = Cartesian(resize(mask.numpy(), shape), (rows, columns))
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


def _about_centre(counters: Lines, axis: Encoding) -> tuple[Lines, int]:
    """Where a reference scan's lines lie in the least block that has k = 0 at its centre."""
    size = 2 * int(abs(counters - axis.centre).max()) + 1
    if size > 4 * axis.encoded:
        raise UnfoldrError(
            f"The reference scan spans {size} lines, and the image only {axis.encoded}.",
            "The file is damaged. Export it again.",
        )
    return counters - axis.centre + size // 2, size


def centred_block(samples: Tensor, counts: Tensor) -> Tensor | None:
    """The fully sampled middle of a reference scan, if any. K = 0 stays at ``size // 2``."""
    box = zip(Cartesian.of(counts > 0).calibration, counts.shape, strict=True)
    sizes = [min(2 * (n // 2 - at.start) + 1, 2 * (at.stop - n // 2)) for at, n in box]
    return resize(KSpace.of(samples).samples, sizes) if min(sizes) > 0 else None
