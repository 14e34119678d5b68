"""How fast `recover` runs on 320×240 grey video, against the dense form, and in how much memory."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import unfoldr
from benchmarks.common import UNFOLDR, measured
from benchmarks.dense_form import DenseForm
from unfoldr.models.recipes import read_recipe
from unfoldr.models.sequence import build_sequence_model
from unfoldr.sequence.synthetic import moving_scene

SIZE = (240, 320)
FRAMES = 100


def whole_commands(folder: Path) -> None:
    frame = np.random.default_rng(0).random(SIZE, np.float32)
    for length in (FRAMES, 10 * FRAMES):
        np.save(folder / "clip.npy", np.broadcast_to(frame, (length, *SIZE)))
        _, measuring = measured([*UNFOLDR, "measure", folder / "clip.npy", "-o", folder / "x.npz"])
        seconds, recovering = measured(
            [*UNFOLDR, "recover", folder / "x.npz", "-o", folder / "out.npy"]
        )
        print(
            f"{length} frames: measure takes {measuring:.0f} MB; recover takes {recovering:.0f} MB "
            f"and {seconds:.1f} s with start-up, {length / seconds:.0f} frames/s"
        )


def forms() -> None:
    clip, recipe = moving_scene(18, *SIZE), read_recipe("l1l1-rnn")
    models = {name: unfoldr.load_model(name) for name in ("video", "digits")}
    models["l1l1-rnn"] = replace(
        models["digits"], network=build_sequence_model(recipe), recipe=recipe
    )
    for name in ("digits", "l1l1-rnn"):
        models[f"{name}, dense"] = replace(models[name], network=DenseForm(models[name].network))
    speeds = dict.fromkeys(models, 0.0)
    for name, model in [*models.items()] * 3:
        measurements = unfoldr.measure(clip, model=model)
        began = time.perf_counter()
        unfoldr.recover(measurements, model=model)
        speeds[name] = max(speeds[name], len(clip) / (time.perf_counter() - began))
    print(f"In one process, on {torch.get_num_threads()} threads, the best of three:")
    # The dense form of `video` would not fit in memory, so it is set against the paper's network.
    for name, dense in (("l1l1-rnn", "l1l1-rnn"), ("digits", "digits"), ("video", "l1l1-rnn")):
        fast, slow = speeds[name], speeds[f"{dense}, dense"]
        print(f"  {name}: {fast:.0f} frames/s, {fast / slow:.1f} times dense {dense} ({slow:.1f})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        whole_commands(Path(scratch))
    forms()
