"""The shipped `video` model on clips that it never saw: its gain, its parts, drift and cuts.

Besides carphone, the clips are those of Debian's packages opencv-doc and python3-imageio, where
they are installed. Give other clips as arguments.
"""

import itertools
import sys
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import unfoldr
from benchmarks.common import DATA
from unfoldr.io.sequences.video import read_frames
from unfoldr.models.loading import Model
from unfoldr.pipeline.video.evaluate import evaluate_sequences
from unfoldr.report.sequences import Outcome
from unfoldr.report.tables import text_table
from unfoldr.sequence.blocks import cycling_dct

CARPHONE = DATA / "sequences" / "carphone_pristine.mp4"
OPENCV = Path("/usr/share/doc/opencv-doc/examples/data")
IMAGEIO = Path("/usr/lib/python3/dist-packages/imageio/resources/images")
OTHERS = (
    OPENCV / "Megamind.avi",
    OPENCV / "tree.avi",
    IMAGEIO / "cockatoo.mp4",
    IMAGEIO / "realshort.mp4",
)


def grey(path: Path, count: int, size: tuple[int, int] | None = None) -> Tensor:
    """The first frames, resized and rounded to 8 bits."""
    frames = torch.tensor(np.stack(list(itertools.islice(read_frames(path), count)))).float()
    if size:
        frames = functional.interpolate(frames[None], size, mode="bilinear", antialias=True)[0]
    return frames.round() / 255


def outcome(clip: Tensor, model: Model | str = "video") -> Outcome:
    return evaluate_sequences(clip, model).clips[0].outcomes[-1]


def variants() -> dict[str, Model]:
    """The model with one part switched off at a time. It is not trained again."""
    models = {name: unfoldr.load_model("video") for name in ("video", "motion", "cycle", "l1-l1")}
    models["motion"].network.compensate = False
    models["cycle"].network.sensing.data[:] = cycling_dct((16, 16), 64, phases=1)
    models["l1-l1"].network.sparsity.log.data[:] = -100
    models["l1-l1"].network.closeness.log.data[:] = -100
    return models


def main() -> None:
    paths = [Path(name) for name in sys.argv[1:]] or [path for path in OTHERS if path.exists()]
    carphone = grey(CARPHONE, 120)
    clips = {"carphone": carphone[:30]} | {path.stem: grey(path, 30, (240, 320)) for path in paths}
    models = variants()
    scores = {name: [outcome(clip, m) for m in models.values()] for name, clip in clips.items()}
    figures = {name: [row[0].psnr, *(o.gain for o in row)] for name, row in scores.items()}
    figures["Mean"] = [fmean(column) for column in zip(*figures.values(), strict=True)]
    header = ("Clip", "PSNR", "Gain", *(f"No {name}" for name in list(models)[1:]))
    print(text_table(header, [[name, *(f"{x:.2f}" for x in row)] for name, row in figures.items()]))

    curve = outcome(torch.cat([carphone, carphone.flip(0)] * 5)).curve
    laps = ", ".join(f"{fmean(curve[start : start + 240]):.2f}" for start in range(0, 1200, 240))
    print(f"\nCarphone forwards and backwards, five laps of 240 frames: {laps} dB")

    before = grey(DATA / "sequences" / "bikes.mp4", 24, (144, 176))
    after, fresh = (
        outcome(torch.cat([before, carphone[:30]])).curve[24:],
        scores["carphone"][0].curve,
    )
    lags = ", ".join(f"{after[t] - fresh[t]:+.2f}" for t in (0, 1, 2, 4, 8))
    print(f"Frames 0, 1, 2, 4 and 8 after a cut to carphone, against a fresh start: {lags} dB")

    result = unfoldr.recover(unfoldr.measure(carphone), model="video")
    steps = (result - carphone).diff().abs()
    ratio = steps[..., 15::16].mean() / steps.mean()
    print(f"Steps in the error across block borders, over those anywhere: {ratio:.2f}")


if __name__ == "__main__":
    main()
