"""Files as each format version wrote them. They are never written again: add a folder instead.

Each run has trained for one step, on the data that `material` makes, with the overrides in `RUNS`.
"""

import numpy as np

_DEFAULT = {"model.widths": [2, 4]}
RUNS = {
    "image-iterative": {"model.width": 2, "model.iterations": 2, "data.acs": 8},
    "denoiser": _DEFAULT | {"data.patch": 16},
    "auto-finetune": _DEFAULT | {"model.rounds": 2, "start": None},
    "l1l1-rnn": {"sensing.block": [2, 2], "data.frames": 4},
    "cine": {"model.width": 4, "model.layers": 2, "model.steps": 1, "data.pixels": 1024},
}


def material(folder, recipe):
    """Scans for the recipes that learn from k-space, and frames for the others."""
    values = np.random.default_rng(0).random((2, 12, 40, 40))
    if recipe in ("image-iterative", "auto-finetune"):
        values = np.fft.fftshift(np.fft.fft2(values[:, :2]), (-2, -1))
    np.save(folder / "data.npy", values if values.dtype.kind == "c" else values[0])
    return folder / "data.npy"
