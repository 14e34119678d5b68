"""The fits: their accuracy, their time and memory, and ``bart mobafit`` beside them.

python -m benchmarks.fits relaxation|fat-water|bart|heart|undersampled|cost

All data but the heart's and the inversion recovery's are simulated.
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import unfoldr
from benchmarks.common import DATA, UNFOLDR, measured
from benchmarks.fit_cases import Body, Values, noisy
from benchmarks.raw_files import transform
from unfoldr.report.tables import text_table

Rows = Iterator[list[str]]

_TIMES = {
    "t1": np.array([50.0, 150, 400, 900, 1800, 4000]),
    "t2": 12.0 * np.arange(1, 9),
    "t2star": 2.5 * np.arange(1, 9),
    "fat-water": 1.2 + np.arange(6),
}
_SWAPPED = 30  # Points of fat fraction.


def _series(model: str, body: Body, times: Values) -> tuple[Values, str, Values]:
    """The images, the name of the chief map, and its true values."""
    signal, seconds = body.density * np.exp(1j * body.phase), times[:, None, None] / 1000
    if model == "t1":
        t1 = 1.4 - 1.1 * body.fraction
        return signal * (1 - 1.9 * np.exp(-seconds / t1)), "T1map", t1
    if model == "t2":
        t2 = 0.04 + 0.08 * body.fraction
        return signal * np.exp(-seconds / t2), "T2map", t2
    if model == "t2star":
        return body._replace(fraction=0 * body.fraction).echoes(times), "R2starmap", body.rate
    return body.echoes(times), "PDFFmap", 100 * body.fraction


def _worst_bias(found: Values, wanted: Values, body: Body, relative: bool) -> float:
    """Of the median in any tissue that has a 250th of the pixels, in percent or in points."""
    errors = 100 * (found / (wanted + 1e-12) - 1) if relative else found - wanted
    tissues = [(body.fraction == f) & (body.density > 0) for f in np.unique(body.fraction)]
    return max(abs(np.nanmedian(errors[each])) for each in tissues if each.mean() >= 0.004)


def relaxation() -> Rows:
    yield ["Fit", "Values", "Worst tissue's bias (%), SNR 50", "SNR 15", "Error / spread"]
    body = Body.random(256, 7, 100)
    for model in ("t1", "t2", "t2star"):
        images, name, truth = _series(model, body, _TIMES[model])
        for kind, taken in (("complex", np.asarray), ("magnitude", abs)):
            row = [model, kind]
            for snr in (50, 15):
                maps = unfoldr.fit(model, taken(noisy(images, 0.7 / snr)), times=_TIMES[model])
                row.append(f"{_worst_bias(maps[name], truth, body, True):.1f}")
            scores = abs((maps[name] - truth) / maps[f"{name}_stderr"])[body.density > 0]
            yield [*row, f"{0.6745 / np.nanmedian(scores):.2f}"]


def fat_water() -> Rows:
    """Ten bodies at 3 T in ±700 Hz, of which five are conjugated. The SNR of muscle is 35."""
    yield ["Echoes", "Readout", "Mean error (points)", "Worst", "Swapped (%)", "Worst"]
    for count, spacing in ((3, 0.8), (3, 1.23), (4, 1.0), (6, 1.23), (8, 1.0)):
        for readout, delay in (("monopolar", 0), ("bipolar", 1)):
            times, scores = 1.2 + spacing * np.arange(count), []
            for seed in range(1000, 1010):
                body = Body.random(96, seed)
                images = noisy(body.echoes(times, 3, delay), 0.02, seed)
                images = images.conj() if seed % 2 else images
                found = unfoldr.fit("fat-water", images, times=times, tesla=3)["PDFFmap"]
                scores.append(_errors(found, body))
            cells = np.transpose([np.mean(scores, 0), np.max(scores, 0)]).ravel()
            yield [f"{count}, {spacing} ms apart", readout, *(f"{cell:.2f}" for cell in cells)]


def _errors(found: Values, body: Body) -> tuple[float, float]:
    errors = abs(found - 100 * body.fraction)[body.density > 0]
    return np.nanmean(errors), 100 * np.mean(~(errors < _SWAPPED))


def bart(side: str = "64") -> Rows:
    """Whole processes. BART takes ms, and has a fat spectrum of its own, for 3 T."""
    yield ["Field (Hz)", "Program", "Mean error (points)", "Swapped (%)", "Processor (s)"]
    times = 1.2 + np.arange(8)
    for hertz in (50, 700):
        body = Body.random(int(side), 1000, hertz)
        images = noisy(body.echoes(times), 0.02)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            np.save(folder / "images.npy", images)
            for file, values, sides in (
                ("te", times, "1 1"),
                ("images", images, f"{side} {side}"),
            ):
                (folder / f"{file}.hdr").write_text(f"# Dimensions\n{sides} 1 1 1 8\n")
                values.astype(np.complex64).tofile(folder / f"{file}.cfl")
            ours = _seconds(_command("fat-water", folder, times), folder)
            theirs = _seconds(["bart", "mobafit", "-G", "-m1", "te", "images", "maps"], folder)
            water, fat = abs(
                np.fromfile(folder / "maps.cfl", np.complex64).reshape(4, *images.shape[1:])[:2]
            )
            results = {
                "unfoldr": (np.load(folder / "PDFFmap.npy"), ours),
                "bart mobafit": (100 * fat / (water + fat + 1e-9), theirs),
            }
        for program, (found, seconds) in results.items():
            yield [f"±{hertz}", program, *(f"{n:.2f}" for n in (*_errors(found, body), seconds))]


def _command(model: str, folder: Path, times: Values) -> list[str]:
    options = ["--times", ",".join(map(str, times)), "--tesla", "3", "-o", str(folder)]
    return [*UNFOLDR, "fit", model, str(folder / "images.npy"), *options]


def _seconds(command: list[str], folder: Path) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def heart() -> Rows:
    """The body is what has a tenth of the bright signal. A pixel without a fit disagrees."""
    yield ["Echoes, against 8", "Within 5 points (%)", "Within 10", "Same chief species"]
    images, times = np.load(DATA / "echoes/heart_8_echoes.npy"), 1.55 + 2.27 * np.arange(8)
    body = abs(images[0]) > 0.1 * np.quantile(abs(images[0]), 0.99)
    *others, full = (
        unfoldr.fit("fat-water", images[:n], times=times[:n], tesla=1.5)["PDFFmap"][body]
        for n in (3, 4, 8)
    )
    for count, few in zip((3, 4), others, strict=True):
        alike = abs(few - full) < 5, abs(few - full) < 10, (few - 50) * (full - 50) > 0
        yield [str(count), *(f"{100 * each.mean():.1f}" for each in alike)]


def undersampled(method: str = "auto") -> Rows:
    """From k-space of 12 coils, with every 4th line and 24 centre lines, against the full scan."""
    from unfoldr.mri.simulation.coils import coil_maps

    yield ["Fit", "Median bias (% or points)", "Worst tissue", "Lost pixels (%)", "Processor (s)"]
    body = Body.random(160, 1001, 150)
    coils = coil_maps(12, (160, 160), (0.85, 0.98), np.random.default_rng(1)).numpy()
    mask = (np.arange(160) % 4 == 0) | (abs(np.arange(160) - 79.5) < 12)
    for model, times in _TIMES.items():
        images, name, _ = _series(model, body, times)
        kspace, start = noisy(transform(coils * images[:, None]), 0.01), time.process_time()
        full, fast = (
            unfoldr.fit(model, each, axes="echo,coil,ky,kx", times=times, tesla=3, method=method)[
                name
            ]
            for each in (kspace, kspace * mask[:, None])
        )
        relative, inside = name != "PDFFmap", body.density > 0
        errors = (100 * (fast / full - 1) if relative else fast - full)[inside]
        worst = _worst_bias(fast, full, body, relative)
        cells = np.nanmedian(errors), worst, 100 * np.isnan(errors).mean()
        yield [model, *(f"{cell:.2f}" for cell in (*cells, time.process_time() - start))]


def cost() -> Rows:
    """Whole processes, of eight echoes at 256×256 in which every pixel has signal."""
    yield ["Fit", "Slices", "Processor (s)", "Wall time and memory"]
    body = Body.random(256, 1000, 300)
    body = body._replace(density=body.density + 0.3)
    for model, slices in (*((each, 1) for each in _TIMES), ("fat-water", 8), ("fat-water", 40)):
        times = np.linspace(*_TIMES[model][[0, -1]], 8)
        images = noisy(_series(model, body, times)[0], 0.02)
        with tempfile.TemporaryDirectory() as name:
            np.save(Path(name, "images.npy"), images[:, None].repeat(slices, 1))
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            whole = measured(_command(model, Path(name), times))
            seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        yield [model, str(slices), f"{seconds:.1f}", str(whole)]


def main() -> None:
    parts = relaxation, fat_water, bart, heart, undersampled, cost
    name, *arguments = sys.argv[1:]
    header, *rows = {part.__name__: part for part in parts}[name.replace("-", "_")](*arguments)
    print(text_table(header, rows))


if __name__ == "__main__":
    main()
