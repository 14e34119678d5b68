"""Real and simulated scans side by side, as a picture.

python -m benchmarks.realism OUT.png
"""

import sys

import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks.cases import SCANS, Case
from benchmarks.common import DATA
from unfoldr.core.fourier import ifft
from unfoldr.io.pictures import read_images
from unfoldr.mri.data.kspace import root_sum_of_squares
from unfoldr.mri.simulation.simulator import Simulator, matrix_for

_SOURCES = (
    ("anatomy/patient20/study2_FLAIR.nii.gz", 16, 128),
    ("anatomy/patient19/study2_T1W.nii.gz", 8, 256),
    ("cine/series03.npz", 10, 176),
)
_ROWS = ("Picture", "One coil", "Its phase", "Its share", "Its k-space", "Coil spectrum")


def main() -> None:
    rng, scans = np.random.default_rng(0), {}
    for name, (source, coils, size) in zip(SCANS, _SOURCES, strict=True):
        pictures = read_images(DATA / source)
        picture = pictures[len(pictures) // 2]
        picture = torch.from_numpy(picture / np.percentile(picture, 99.5))
        scans[name] = Case(name, "line4").full.samples
        scans[f"simulated, {coils}"] = Simulator(coils, matrix_for(picture.shape, size))(
            picture, rng
        )
    figure = Figure(figsize=(10, 10), layout="constrained")
    axes = figure.subplots(len(_ROWS), len(scans), subplot_kw={"xticks": [], "yticks": []})
    for column, (name, samples) in zip(axes.T, scans.items(), strict=True):
        images = ifft(samples)
        picture, spectrum = root_sum_of_squares(images), torch.linalg.svdvals(samples.flatten(1))
        column[0].set_title(name)
        column[0].imshow(picture, "gray", vmax=float(picture.quantile(0.995)))
        column[1].imshow(images[1].abs(), "gray")
        column[2].imshow(images[1].angle(), "twilight")
        column[3].imshow(images[1].abs() / picture, vmin=0, vmax=1)
        column[4].imshow((samples[1].abs() / samples.abs().max()).log10(), vmin=-5, vmax=0)
        column[5].bar(range(len(spectrum)), spectrum / spectrum[0])
    for first, label in zip(axes[:, 0], _ROWS, strict=True):
        first.set_ylabel(label)
    figure.savefig(sys.argv[1], dpi=90)


if __name__ == "__main__":
    main()
