"""Lay a saved image over the reference, and tell a fault of its export from a poor method.

An image fails if it is over 1.5 times as bright as the reference, or as much darker than
zero-filling. It gets a note if its scale costs over 1 dB, or if it is 3 dB worse than zero-filling
at any scale.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, permutations
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.images.nifti import nifti_volume
from unfoldr.io.saved import wrong_size
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.scan import Scan, image_axis
from unfoldr.pipeline.bench.running import image_planes, scored_part

Places = NDArray[np.uint32]
"""For each number in a file, the pixel that it is, counted from 1; or 0 if it is cropped away."""

_PROBES = 2**15
_CLEARLY_LESS = 0.9  # Of the mismatch. A symmetric object fits about as well when it is mirrored.
_WRONG_SCALE = 1.5
_NOTABLE_SCALE = 1.02
_ONE_DB = 10**0.1
_ROUNDING = 1e-10


class _Fit(NamedTuple):
    """How far an image is shifted against the reference, and how well it fits but for that."""

    image: Image
    shift: tuple[int, int]
    mismatch: float


def layouts(scan: Scan, reference: Image) -> list[Places]:
    """The ways in which files hold this scan's image, up to the order of their axes.

    It may be whole, with its oversampled margins, or just the scored part. Its series and slices
    may have axes of their own or share one, and a NIfTI's are in anatomical order.
    """
    numbers = np.arange(1, reference.pixels.size + 1, dtype=np.uint32)
    whole = replace(reference, pixels=numbers.reshape(reference.pixels.shape))
    margins = {
        image_axis(name): (part.start, size - part.stop)
        for name, part, size in zip(scan.plane_axes, scan.crop or (), scan.shape, strict=False)
    }
    padded = np.pad(whole.pixels, [margins.get(name, (0, 0)) for name in whole.axes])
    frames = (whole, replace(whole, pixels=padded), scored_part(scan, whole))
    found = []
    for image in {frame.pixels.shape: frame for frame in frames}.values():
        found += [image.pixels, image.in_plane_order()]
        with suppress(UnfoldrError):  # NIfTI cannot place these slices, so no file has them so.
            found.append(np.asarray(nifti_volume(image).dataobj))
    return [places.squeeze() for places in found]


def aligned(
    saved: NDArray[np.float32],
    places: list[Places],
    scan: Scan,
    reference: Image,
    note: Callable[[str], None],
) -> Image:
    """`saved` as an image like `reference`. One that is shifted against it is refused.

    Formats agree on no order or direction of axes, so they take those that fit the reference best.
    That moves numbers and changes none.
    """
    truth = reference.pixels.ravel()
    drawn = np.random.default_rng(0).choice(saved.size, min(saved.size, _PROBES), replace=False)
    probes = np.unravel_index(drawn, saved.shape)

    def cost(candidate: tuple[Places, int]) -> float:
        pixels = candidate[0][probes]
        pair = truth[pixels[pixels > 0] - 1], saved[probes][pixels > 0]
        return (_mismatch(*pair) + _ROUNDING) / _CLEARLY_LESS ** candidate[1]

    def fit(layout: Places) -> _Fit:
        pixels = np.zeros(truth.size + 1, np.float32)
        pixels[layout] = saved
        image = replace(reference, pixels=pixels[1:].reshape(reference.pixels.shape))
        return _registered(scan, image, reference)

    if not (ranked := sorted(_arrangements(places, saved.shape), key=cost)):
        raise wrong_size(saved.shape, reference.pixels.shape)
    best = fit(ranked[0][0])
    if ranked[0][1]:
        # Mirroring a symmetric object can make up for a shift, which is then the real fault.
        unflipped = fit(next(layout for layout, flips in ranked if not flips))
        if unflipped.mismatch <= best.mismatch:
            best = unflipped
        else:
            note("The saved image is mirrored or rotated, and was turned back.")
    if any(best.shift):
        raise UnfoldrError(
            f"The saved image is shifted by {best.shift} pixels against the reference.",
            "Make it by the centred transform, fftshift(ifft2(ifftshift(k))).",
        )
    return best.image


def check_likeness(
    scan: Scan, image: Image, reference: Image, aliased: Image, note: Callable[[str], None]
) -> None:
    """Remark on an image that is far worse than the `aliased` one."""
    saved, truth, plain = (scored_part(scan, each).pixels for each in (image, reference, aliased))
    if _mismatch(truth, saved) > 2 * _mismatch(truth, plain) + _ROUNDING:
        note(
            "At any scale, the saved image is over 3 dB worse than zero-filling. Check that it "
            "is of this scan and mask, with its slices in order and its coils' shading kept."
        )


def check_scale(
    scan: Scan, image: Image, reference: Image, aliased: Image, note: Callable[[str], None]
) -> None:
    """Refuse an image on another scale. Few samples make a darker one, as `aliased` shows."""
    saved, truth, plain = (
        scored_part(scan, each).pixels.astype(float) for each in (image, reference, aliased)
    )
    size, full, least = (float(np.linalg.norm(each)) for each in (saved, truth, plain))
    if not least / _WRONG_SCALE <= size <= full * _WRONG_SCALE:
        raise UnfoldrError(
            f"The saved image has another scale: {size / full:.3g} times the reference's.",
            "Save it on the scale of an orthonormal FFT, or add --fit-scale.",
        )
    factor = best_scale(truth, saved)
    error, fitted = (np.square(truth - each * saved).sum() for each in (1, factor))
    if max(factor, 1 / (factor or 1)) > _NOTABLE_SCALE and error > _ONE_DB * fitted:
        note(
            f"The saved image loses over 1 dB by its scale, {1 / factor:.3g} times the "
            "reference's. --fit-scale takes the scale out of every method's score."
        )


def best_scale(truth: Any, image: Any) -> float:
    """The factor that brings `image` closest to `truth`, by least squares."""
    ours, theirs = (np.asarray(each).astype(float).ravel() for each in (truth, image))
    return float(ours @ theirs / energy) if (energy := theirs @ theirs) else 1.0


def _registered(scan: Scan, image: Image, reference: Image) -> _Fit:
    """By the peak of the circular cross-correlation, summed over the planes."""
    saved, truth = (image_planes(scan, scored_part(scan, each)) for each in (image, reference))
    spectrum = torch.zeros((), dtype=torch.complex128)
    for ours, theirs in zip(truth, saved, strict=True):
        spectrum = spectrum + torch.fft.fft2(theirs.double()) * torch.fft.fft2(ours.double()).conj()
    rows, columns = spectrum.shape
    down, right = divmod(int(torch.fft.ifft2(spectrum).real.argmax()), columns)
    shift = down - rows * (2 * down > rows), right - columns * (2 * right > columns)
    still, moved = _mismatch(truth, saved), _mismatch(truth, saved.roll((-down, -right), (1, 2)))
    return (
        _Fit(image, shift, moved) if moved < _CLEARLY_LESS * still else _Fit(image, (0, 0), still)
    )


def _mismatch(truth: Any, image: Any) -> float:
    """The NMSE at the best scale."""
    ours, theirs = (np.asarray(each).astype(float).ravel() for each in (truth, image))
    return float(np.square(ours - best_scale(ours, theirs) * theirs).sum() / (ours @ ours or 1))


def _arrangements(found: list[Places], shape: tuple[int, ...]) -> Iterator[tuple[Places, int]]:
    """Each layout in every order and direction of axes that has `shape`, with how many it flips."""
    for places in found:
        for turned in map(places.transpose, permutations(range(places.ndim))):
            for flips in range(len(shape) + 1) if turned.shape == shape else ():
                for axes in combinations(range(len(shape)), flips):
                    yield np.flip(turned, axes), flips
