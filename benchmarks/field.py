"""Off-resonance: python -m benchmarks.field quality | real | speed

``speed`` needs mri-nufft. Its times are processor seconds, so run it on one thread.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import nibabel
import numpy as np
import torch
from scipy import ndimage

import unfoldr
from benchmarks.common import DATA, print_with_mean
from benchmarks.field_cases import FieldCase
from unfoldr.core.fourier import fft, resize
from unfoldr.core.memory import keep_freed_memory
from unfoldr.core.metrics import psnr
from unfoldr.mri.calibration import calibrate
from unfoldr.mri.off_resonance import FieldMap
from unfoldr.mri.problem import least_squares
from unfoldr.report.tables import text_table

_NOISE = 0.003  # Of the peak, on top of the coil images' own.
CASES = [
    FieldCase("head8", "spiral", 3),
    FieldCase("head8", "even", 2),
    FieldCase("heart10", "spiral", 3),
    FieldCase("heart10", "even", 2),
    FieldCase("head4", "even", 1),
    FieldCase("small16", "even", 3),
    FieldCase("head8", "golden", 4, 5),
    FieldCase("heart10", "epi", 2, 30),
]


def _noisy(samples: Any, case: FieldCase) -> Any:
    noise = np.random.default_rng(samples.size).normal(size=(*samples.shape, 2)) @ [1, 1j] / 2**0.5
    return (samples + (samples != 0) * noise * _NOISE * case.reference.max()).astype(np.complex64)


def _score(case: FieldCase, image: Any) -> float:
    return psnr(torch.from_numpy(case.reference), torch.as_tensor(image))


def quality(method: str = "auto") -> None:
    """PSNR with no field, with the field ignored, and with it undone."""
    rows = {}
    for case in CASES:
        (still, timed), (moved, _) = case.scanned(0), case.scanned()
        if case.kind == "epi":
            timed["reference"] = _noisy(resize(fft(case.images), (24, len(case.hertz))), case)
        plain = {name: v for name, v in timed.items() if name not in ("dwell", "echo_spacing")}
        runs = (still, plain), (moved, plain), (moved, timed | {"field_map": case.hertz})
        scores = [
            _score(case, unfoldr.reconstruct(_noisy(samples, case), method=method, **options))
            for samples, options in runs
        ]
        rows[str(case)] = [*scores, scores[0] - scores[2]]
    print_with_mean(["Case", "No field", "Ignored", "Undone", "Lost"], rows, ".1f")


def real(method: str = "auto") -> None:
    """The roundness of the spiral's phantom, and the bend of the bars in the EPI's."""
    name = f"{DATA}/trajectories/spiral_off_resonant"
    made = partial(unfoldr.reconstruct, f"{name}.npy", trajectory=f"{name}_trajectory.npy")
    for options in {}, {"field_map": f"{name}_field.npy", "dwell": 10}:
        image = made(matrix=192, method=method, **options).pixels
        inside = image > 0.25 * np.quantile(image, 0.99)
        width, height = (np.ptp(np.flatnonzero(inside.sum(axis) > 3)) + 1 for axis in (0, 1))
        print(f"Spiral, {'undone' if options else 'plain'}: {width} wide and {height} high")
    epi, echoes = f"{DATA}/epi/pulseq_distorted", f"{DATA}/echoes/pulseq_bipolar_echoes"
    with tempfile.TemporaryDirectory() as maps:
        unfoldr.fit("t2star", f"{echoes}.dat", maps, trajectory=f"{echoes}.seq")
        straight = np.nan_to_num(nibabel.load(f"{maps}/S0map.nii.gz").get_fdata()[::2, ::2, 0].T)
        for field in None, f"{maps}/fieldmap.nii.gz":
            image = unfoldr.reconstruct(
                f"{epi}.dat", trajectory=f"{epi}.seq", field_map=field, method=method
            ).pixels
            print(
                f"EPI, {'undone' if field else 'plain'}: a bar bends by {_bend(image):.2f} "
                f"pixels RMS; correlation with the gradient echo "
                f"{np.corrcoef(image.ravel(), straight.ravel())[0, 1]:.3f}"
            )


def _bend(image: Any) -> float:
    """Of the dark bar's lower edge, which no insert touches."""
    slopes = np.diff(ndimage.zoom(image[62:73, 22:110], (8, 1)), axis=0)
    return float(slopes.argmax(0).std() / 8)


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def speed(side: str = "256") -> None:
    """The seconds that each corrected SENSE takes to a PSNR, with the same maps.

    The peer gets the fewest terms and the widest tolerance that lose nothing, and its best scale.
    It creeps up to its best PSNR, so it need only come within 0.5 dB of that.
    """
    import mrinufft

    keep_freed_memory()
    case = FieldCase("head8", "spiral", 2, side=int(side))
    samples, options = case.scanned()
    samples, size = _noisy(samples, case), len(case.hertz)
    maps = unfoldr.sensitivity_maps(unfoldr.KSpace.of(fft(case.images)))[:1]
    seconds = np.arange(samples.shape[-1], dtype=np.float32) * options["dwell"] / 1e6

    def fitted(image: Any) -> float:
        image = abs(np.squeeze(image))
        return _score(case, image * (image * case.reference).sum() / (image**2).sum())

    def peer(terms: int, steps: int) -> list[tuple[float, float]]:
        start, found = time.process_time(), []
        plain = mrinufft.get_operator("finufft")(
            case.points.reshape(-1, 2) / size, (size, size), n_coils=len(samples),
            smaps=maps[0].numpy(), squeeze_dims=True, nthreads=1, eps=1e-3,
        )  # fmt: skip
        plain.with_off_resonance_correction(
            readout_time=np.tile(seconds, samples.shape[1]), b0_map=-case.hertz,
            mask=np.ones((size, size), bool), interpolator={"name": "svd", "L": terms},
        ).pinv_solver(
            samples.reshape(len(samples), -1), optim="lsqr", max_iter=steps, progressbar=False,
            callback=lambda x, *_, **__: found.append((x.copy(), time.process_time() - start)),
        )  # fmt: skip
        return [(fitted(image), spent) for image, spent in found]

    scan = unfoldr.Shots.along(samples, case.points, size)
    scan = replace(scan, maps=maps, effects=(FieldMap(case.hertz, seconds),))
    calibration = calibrate(scan)

    def ours(steps: int) -> Any:
        problem = calibration.problem(calibration.scan)
        images = problem.sensitivities(least_squares(problem, steps))
        return torch.tensordot(calibration.white.backward, images, 1).norm(dim=0).numpy()

    peer(2, 1)  # Its imports.
    theirs, rows = peer(6, 30), []
    for steps in 3, 5, 8:
        image, spent = _timed(partial(ours, steps))
        level = min(score := fitted(image), max(each for each, _ in theirs) - 0.5)
        needed = next(their for each, their in theirs if each >= level)
        rows.append(
            [str(steps), *(f"{v:.1f}" for v in (score, spent, level, needed, needed / spent))]
        )
    print(text_table(["Steps", "PSNR", "Seconds", "Peer's PSNR", "Seconds", "Ratio"], rows))
    whole = partial(unfoldr.reconstruct, samples, method="sense", field_map=case.hertz, **options)
    image, spent = _timed(whole)
    print(f"All of recon, with its checks and its own maps: {fitted(image):.1f} dB, {spent:.1f} s")
    print(f"The peer with its own choice of terms: {peer(-1, 2)[-1][1] / 2:.1f} s a step")


if __name__ == "__main__":
    {"quality": quality, "real": real, "speed": speed}[sys.argv[1]](*sys.argv[2:])
