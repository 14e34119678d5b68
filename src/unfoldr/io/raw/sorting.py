"""Place corrected readouts on the Cartesian grid whose transform is the image."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.fourier import central, ifft, resize
from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.layout import Layout
from unfoldr.io.raw.lines import COUNTERS, LINE, Key, Lines, Role, Samples, grouped, having
from unfoldr.io.raw.readouts import Encoding, Readouts
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.plane import Plane
from unfoldr.mri.data.sampling import Mask
from unfoldr.mri.data.scan import Position, Scan, image_axis
from unfoldr.mri.data.volumes import Transposer

Sheet = tuple[Samples, NDArray[Any]]
"""The mean samples ``(coil, row, column)``, and how often each was measured."""


def cartesian_scan(readouts: Readouts, layout: Layout, resources: ExitStack) -> Scan:
    """Its planes are ``(ky, kx)``, or in 3-D ``(ky, kz)``, along the transformed readout."""
    image, (x, y, z) = layout.image, readouts.encodings
    images, reference_of = grouped(image, *COUNTERS), references(readouts)
    volumes, along = list[Transposer](), image_axis("kx")

    def of_slice(position: Position) -> Plane[Any]:
        lines = image[images.get(key := layout.key(position), [])]
        sheet = placed(readouts, lines, y.index(lines["ky"]), y.encoded)
        plane = _on_grid(*sheet, (y, x), layout.noise)
        return replace(plane, reference=block_of(reference_of(key).tobytes()))

    @lru_cache(maxsize=4)
    def block_of(lines: bytes) -> Samples | None:
        """The frames of a run share theirs."""
        return reference_block(readouts, np.frombuffer(lines, LINE))

    def of_volume(position: Position) -> Plane[Any]:
        lines = image[images.get(key := layout.key(position), [])]

        def across(volume: Transposer, lines: Lines, at: Lines, shape: tuple[int, int]) -> Sheet:
            def partitions() -> Iterator[Samples]:
                for here in (at[1] == kz for kz in range(shape[1])):
                    samples, _ = placed(readouts, lines[here], at[0, here], shape[0])
                    yield ifft(resize(samples, [x.grid]), [-1])[..., central(x.grid, x.kept)]

            counts = np.bincount(np.ravel_multi_index(at, shape), minlength=shape[0] * shape[1])
            return volume.sheet(position[along], key, partitions, shape[1]), counts.reshape(shape)

        at = np.stack([y.index(lines["ky"]), z.index(lines["kz"])])
        start, stop, _ = spans(lines[:1], x.encoded)
        share = min(float((stop - start).sum()) / x.grid, 1.0)  # Of a line's noise.
        noise = None if layout.noise is None else layout.noise * share
        plane = _on_grid(*across(volumes[0], lines, at, (y.encoded, z.encoded)), (y, z), noise)
        if not len(lines) or not len(reference := reference_of(key)):
            return plane
        rows, height = _about_centre(reference["ky"], y)
        columns, depth = _about_centre(reference["kz"], z)
        block = across(volumes[1], reference, np.stack([rows, columns]), (height, depth))
        return replace(plane, reference=_centred_block(*block))

    def acquired(position: Position) -> tuple[Lines, Lines]:
        lines = image[images.get(layout.key(position), [])]
        lines = lines[lines["clock"].argsort(kind="stable")]
        rows = lines["ky"] - y.centre + y.grid // 2
        planes = (lines["kz"] - z.centre + z.grid // 2) * bool(decoupled)
        inside = (rows >= 0) & (rows < y.grid)
        return (planes * y.grid + rows)[inside], lines["clock"][inside] - lines["clock"][:1]

    axes, decoupled = layout.axes, {}
    read, second, order = of_slice, x, (*axes, "coil", "ky", "kx")
    if np.ptp(image["kz"]):
        volumes += [Transposer(resources), Transposer(resources)]
        start, stop, _ = spans(image, x.encoded)
        echo = _regridded(slice(int(start.min()), int(stop.max())), x)
        read, second, order = of_volume, z, (*axes, "coil", "kz", "ky", "kx")
        axes[along], decoupled[along] = x.kept, (echo.start / x.grid, echo.stop / x.grid)
    read = np.errstate(all="ignore")(read)  # Samples that are not finite get an error of their own.
    coils, shape = readouts.coils, (y.grid, second.grid)
    crop = central(y.grid, y.kept), central(second.grid, second.kept)
    scan = Scan(layout.header, axes, coils, shape, read, order, crop, decoupled=decoupled)
    return replace(scan, acquired=acquired)


def references(readouts: Readouts) -> Callable[[Key], Lines]:
    """Gives an image's separate reference lines: its own, or else the first that its slice has."""
    lines = readouts.of_role(Role.REFERENCE)
    scans = grouped(lines, *COUNTERS)
    first_of_slice = {key[-1]: at for key, at in reversed(scans.items())}

    def reference_of(key: Key) -> Lines:
        found = np.asarray(lines[scans.get(key, first_of_slice.get(key[-1], []))])
        embedded = key in scans and having(found, Role.IMAGE).all()
        return found[:0] if embedded else found

    return reference_of


def reference_block(readouts: Readouts, lines: Lines) -> Samples | None:
    """The fully sampled middle of the reference `lines` of one partition, if any."""
    if not len(lines):
        return None
    rows, height = _about_centre(lines["ky"], readouts.encodings[1])
    return _centred_block(*placed(readouts, lines, rows, height))


def placed(readouts: Readouts, lines: Lines, rows: Lines, height: int) -> Sheet:
    """The `lines` in these `rows` of a matrix as wide as the encoded one."""
    width = readouts.encodings[0].encoded
    total = np.zeros((readouts.coils, height, width), np.complex64)
    counts = np.zeros((height, width), np.float32)
    places = np.transpose([rows, *spans(lines, width)]).tolist()
    for samples, (row, start, stop, shift) in zip(readouts.fetch(lines), places, strict=True):
        total[:, row, start:stop] += samples[:, start - shift : stop - shift]
        counts[row, start:stop] += 1
    if counts.max() > 1:
        total *= 1 / np.maximum(counts, 1)
    return total, counts


def spans(lines: Lines, width: int) -> tuple[Lines, Lines, Lines]:
    """The columns where each forward line starts and stops, and the column of its sample 0."""
    shift, (before, after) = width // 2 - lines["centre"], lines["discard"].T
    start = np.clip(shift + before, 0, width)
    stop = np.clip(shift + lines["samples"] - after, start, width)
    return start, stop, np.where(start < stop, shift, start)


def _on_grid(
    samples: Samples, counts: NDArray[Any], axes: tuple[Encoding, Encoding], noise: Samples | None
) -> Plane[Any]:
    """Pad or crop an encoded plane to the grid. `noise` is that of a sample measured once."""
    shape, mask = [axis.grid for axis in axes], counts > 0
    declared = _declared(np.any(mask, 1), axes[0]), _declared(np.any(mask, 0), axes[1])
    rows, columns = map(_regridded, Cartesian.within(mask, declared).extent, axes)
    sampling = Cartesian(resize(mask, shape), (rows, columns))
    noise = noise * float((1 / counts[mask]).mean()) if noise is not None and mask.any() else None
    return replace(Plane.cartesian(resize(samples, shape)), sampling=sampling, noise=noise)


def _declared(measured: Mask, axis: Encoding) -> slice:
    """The header's limits in the encoded matrix."""
    if not axis.limits or not len(lines := np.flatnonzero(measured)):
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


def _centred_block(samples: Samples, counts: NDArray[Any]) -> Samples | None:
    """The fully sampled middle of a reference scan, if any. K = 0 stays at ``size // 2``."""
    block = replace(Plane.cartesian(samples), sampling=Cartesian.of(counts > 0)).centre(0)
    return block if block.size else None
