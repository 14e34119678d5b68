"""Compare unfoldr's images of Bruker scans with the scanner's own, in ``pdata/1``.

Run ``python -m benchmarks.bruker STUDY [METHOD]``. It prints each scan's least and mean correlation
over its images, pixel for pixel, and how far the voxels' corners lie from those of ``visu_pars``.
"""

import sys
from pathlib import Path

import numpy as np

import unfoldr
from unfoldr.io.raw.bruker.parameters import Parameters
from unfoldr.io.scans import find_scans


def compare(folder: Path, method: str) -> tuple[float, float, float]:
    """For a 2-D scan of one echo."""
    image, visu = unfoldr.reconstruct(folder, method=method), folder / "pdata/1/visu_pars"
    described = Parameters.read(visu)
    size = described.numbers("VisuCoreSize").astype(int)
    theirs = np.fromfile(visu.with_name("2dseq"), "<i2").reshape(-1, *size[::-1])
    pairs = zip(image.pixels.reshape(theirs.shape), theirs, strict=True)
    scores = [np.corrcoef(ours.ravel(), other.ravel())[0, 1] for ours, other in pairs]

    def corners(origin: np.ndarray, right: np.ndarray, down: np.ndarray) -> np.ndarray:
        return origin + np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * (size - 1) @ [right, down]

    steps = described.numbers("VisuCoreOrientation").reshape(-1, 3, 3)[:, :2]
    steps = steps * (described.numbers("VisuCoreExtent") / size)[:, None]
    origins = described.numbers("VisuCorePosition").reshape(-1, 3)
    wanted = np.concatenate([corners(at, *each) for at, each in zip(origins, steps, strict=True)])
    found = np.concatenate([corners(it.origin, it.right, it.down) for it in image.slices()])
    return (
        min(scores),
        np.mean(scores),
        np.linalg.norm(wanted[:, None] - found, axis=2).min(1).max(),
    )


if __name__ == "__main__":
    for scan in find_scans(sys.argv[1]):
        try:
            least, mean, distance = compare(scan, [*sys.argv[2:], "auto"][0])
            print(f"{scan.name:12} {least:.4f} {mean:.4f} {distance:.1e} mm")
        except unfoldr.UnfoldrError as error:
            print(error)
