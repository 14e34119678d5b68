"""Draw the README's picture: the demo's scan by each method, with its error.

python -m benchmarks.readme_figure docs/demo.png
"""

import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure

import unfoldr
from unfoldr.core.metrics import psnr

_METHODS = ("zero-filled", "grappa", "l1-wavelet", "auto")
_ERROR_GAIN = 15


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        unfoldr.demo(folder)
        truth = unfoldr.reconstruct(Path(folder, "phantom.h5")).pixels.squeeze().T
        scan = Path(folder, "undersampled.h5")
        made = {
            name: unfoldr.reconstruct(scan, method=name).pixels.squeeze().T for name in _METHODS
        }
    figure = Figure(figsize=(11, 4.7), layout="constrained")
    pictures, errors = figure.subplots(2, 1 + len(made))
    pictures[0].imshow(truth, "gray", vmin=0, vmax=truth.max())
    pictures[0].set_title("Fully sampled")
    errors[0].text(1, 0.5, f"Error × {_ERROR_GAIN}", ha="right", size="large")
    for above, below, (name, picture) in zip(pictures[1:], errors[1:], made.items(), strict=True):
        above.imshow(picture, "gray", vmin=0, vmax=truth.max())
        above.set_title(f"{name}, {psnr(truth, picture):.1f} dB")
        below.imshow(abs(picture - truth), "inferno", vmin=0, vmax=truth.max() / _ERROR_GAIN)
    for axes in figure.axes:
        axes.set_axis_off()
    figure.savefig(sys.argv[1], dpi=96)


if __name__ == "__main__":
    main()
