"""What echoes, a volume's planes and radial frames gain from each other, over release 0.6.0.

python -m benchmarks.joint [echoes] [volumes] [frames] [--model PATH] [--alone] [--pictures FOLDER]

The pictures are real, and no weights saw them. The coils are SigPy's, but for the low-field scan.
The baseline is 0.6.0's network, plane by plane. At commit 3095f61, --record writes it again.
--alone scores the same weights plane by plane too. Times are the processor's.
Only the default joins frames, by the network cine, so with --model they are solved one by one.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray
from scipy import ndimage
from sigpy.mri import birdcage_maps

from benchmarks.common import DATA
from benchmarks.trajectory_cases import SERIES
from unfoldr import choose, reconstruct
from unfoldr.core.metrics import psnr
from unfoldr.io.pictures import read_images
from unfoldr.mri.data.masks import make_mask

Values = NDArray[Any]

RECORD = Path(__file__).parent / "records" / "joint.json"
_NOISE = 0.005
_ECHOES = {"heart": "echoes/heart_8_echoes.npy", "liver": "more-scans/image_liver_echoes.npy"}
_SPOTTED = 2  # The echo.


class Case(NamedTuple):
    """`solve` gives magnitudes like `truth`, for a model. `more` gives further figures of them."""

    name: str
    truth: Values
    solve: Callable[[Any], Values]
    more: Callable[[Values, Any], str] = lambda *_: ""


def _transform(images: Values, dims: int = 2) -> Values:
    axes = tuple(range(-dims, 0))
    spectrum = np.fft.fftn(np.fft.ifftshift(images, axes), axes=axes, norm="ortho")
    return np.fft.fftshift(spectrum, axes).astype(np.complex64)


def _scanned(images: Values, maps: Values) -> Values:
    noise = np.random.default_rng(0).normal(size=(*(images * maps).shape, 2)) @ [1, 1j]
    return _transform(images * maps + _NOISE * 0.5**0.5 * noise, maps.ndim - 1)


def _rate(echoes: Values, tissue: NDArray[np.bool_]) -> float:
    """The mean R2* in units of the spacing, by a weighted fit to the logarithms."""
    signal, times = echoes[:, tissue].clip(1e-4), np.arange(len(echoes))[:, None]
    times = times - (signal**2 * times).sum(0) / (signal**2).sum(0)
    slopes = (signal**2 * times * np.log(signal)).sum(0) / (signal**2 * times**2).sum(0)
    return float(-slopes.mean())


def _echo_cases(name: str) -> Iterator[Case]:
    images = np.load(DATA / _ECHOES[name])[:, None]
    images, count, shape = (
        images / np.quantile(abs(images[0]), 0.995),
        len(images),
        images.shape[2:],
    )
    full = _scanned(images, maps := birdcage_maps((8, *shape)))
    truth = reconstruct(full, axes="echo,coil,ky,kx")
    tissue = ndimage.minimum_filter(truth.mean(0), 5) > 0.15
    spots = np.zeros(shape, bool)
    spots[5::24, 5::24] = True
    spots = ndimage.binary_dilation(spots & tissue, iterations=2)
    spotted = images.copy()
    spotted[_SPOTTED] *= 1 + 0.5 * spots

    def shifting(rate: int, *centres: int) -> Values:
        return np.stack(
            [make_mask("interleaved", shape, rate, centres[at], 0, at) for at in range(count)]
        )

    for label, masks in (
        ("one mask, 5×", make_mask("line", shape, 5, 24).numpy()[None]),
        ("shifting, 8×", shifting(8, *[16] * count)),
        ("shifting, 4×, ACS in one", shifting(4, 24, *[0] * count)),
    ):

        def solve(model: Any, full: Values = full, masks: Values = masks) -> Values:
            lent = model == "0.6.0" or callable(model)
            centre = full[0, :, shape[0] // 2 - 12 : shape[0] // 2 + 12]
            given = (
                {"reference": centre}
                if lent and not masks[-1, shape[0] // 2 - 1 :][:2].all()
                else {}
            )
            return reconstruct(
                full * masks[:, None], axes="echo,coil,ky,kx", **given, **_options(model)
            )

        def more(found: Values, model: Any, solve: Any = solve, label: str = label) -> str:
            words = f"R2* {_rate(found, tissue) / _rate(truth, tissue) - 1:+.1%}"
            if name != "liver" or "ACS" in label:
                return words
            change = (solve(model, _scanned(spotted, maps)) - found)[:, spots].mean(1)
            change /= 0.5 * truth[_SPOTTED, spots].mean()
            leak = abs(np.delete(change, _SPOTTED)).max()
            return f"{words}; a spot keeps {change[_SPOTTED]:.0%}, and leaks {leak:.0%}"

        yield Case(f"{name}, {label}", truth, solve, more)


def echoes() -> Iterator[Case]:
    for name in _ECHOES:
        yield from _echo_cases(name)


def _volume_case(name: str, full: Values, mask: Values, truth: Values | None = None) -> Case:
    """The readout is the last axis of `full`, and comes first in the pictures."""

    def picture(kspace: Values, **options: Any) -> Values:
        return np.moveaxis(reconstruct(kspace, axes="coil,kz,ky,kx", **options), -1, 0)

    whole = picture(full if truth is None else truth)

    def more(found: Values, _: Any) -> str:
        scores = [psnr(*pair, float(whole.max())) for pair in zip(whole, found, strict=True)]
        return "by plane " + " ".join(f"{score:.1f}" for score in scores)

    return Case(name, whole, lambda m: picture(full * mask[..., None], **_options(m)), more)


def volumes() -> Iterator[Case]:
    """Slabs of 20 planes that are 0.9 mm apart, and one of 8 that are 3 mm apart."""
    for name, file, cut in (
        ("patient 19, T1", "patient19/study2_T1W", np.s_[:, 32:224, 100:120]),
        ("patient 20, FLAIR", "patient20/study2_FLAIR", np.s_[:, 32:224, 140:160]),
        ("patient 20, T1, 3 mm", "patient20/study2_T1W", np.s_[20:28, 32:224, 32:224]),
    ):
        brain = read_images(DATA / "anatomy" / f"{file}.nii.gz")[cut]
        brain = np.moveaxis(brain, np.argmin(brain.shape), -1) / np.quantile(brain, 0.995)
        z, y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in brain.shape), indexing="ij")
        maps = birdcage_maps((8, *brain.shape[:2]))[..., None] * np.exp(
            1j * (z - y * y + 0.2 * x * y)
        )
        mask = make_mask("grid", brain.shape[:2], "3x3", 16).numpy()
        yield _volume_case(f"{name}, 3×3", _scanned(brain, maps), mask)
    own, others = (
        np.load(DATA / "low-field" / f"sphere_3d{end}.npy") for end in ("", "_neighbours")
    )
    slabs = (
        np.fft.fftshift(np.fft.ifft(np.fft.ifftshift(k, -1)), -1)[..., 27:43] for k in (own, others)
    )
    own, others = (_transform(slab, 1) for slab in slabs)
    yield _volume_case(
        "low field, one coil, 3×", own, make_mask("poisson", (70, 70), 3, 16).numpy(), others
    )


def frames() -> Iterator[Case]:
    for case in SERIES:
        made = case.frames()

        def solve(model: Any, made: Any = made) -> Values:
            method = choose(model="auto") if model == "0.6.0" else choose(**_options(model))
            return torch.stack([each.magnitude() for each in method.series(made)]).numpy()

        yield Case(f"{case.name}, 13 spokes", case.reference.numpy(), solve)


def _options(model: Any) -> dict[str, Any]:
    return {"method": model} if callable(model) else {} if model == "0.6.0" else {"model": model}


def main() -> None:
    suites = {each.__name__: each for each in (echoes, volumes, frames)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(suites))
    parser.add_argument("--model")
    parser.add_argument("--pictures", type=Path)
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--record", action="store_true")
    given = parser.parse_args()
    record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    model, method = "0.6.0" if given.record else given.model, choose(model=given.model)
    for case in (case for name in given.suites for case in suites[name]()):
        start = time.process_time()
        found = case.solve(model)
        seconds, score = (time.process_time() - start) / len(found), psnr(case.truth, found)
        more = case.more(found, model)
        if given.record:
            record[case.name] = {"dB": round(score, 2), "s": round(seconds, 3), "more": more}
        old = record[case.name]
        print(
            f"{case.name:34}{score:6.2f} dB, {score - old['dB']:+.2f} over 0.6.0; "
            f"{seconds:.2f} s a plane, and 0.6.0 {old['s']:.2f}; {more}",
            flush=True,
        )
        if given.alone:  # A user's callable gets single planes.
            print(
                f"{'  alone':34}{psnr(case.truth, case.solve(lambda each: method(each))):6.2f} dB"
            )
        if given.pictures:
            rows = case.truth, found, 5 * abs(found - case.truth)
            sheet = np.block([[*row[:: -(-len(row) // 4)]] for row in rows]) / np.quantile(
                case.truth, 0.995
            )
            picture = PIL.Image.fromarray((255 * sheet.clip(0, 1)).astype(np.uint8))
            picture.save(given.pictures / f"{case.name}.png")
    if given.record:
        RECORD.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
