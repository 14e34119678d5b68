"""``unfoldr demo``."""

from contextvars import Context
from pathlib import Path

import numpy as np

from unfoldr.io.arrays.fastmri_output import write_training_file
from unfoldr.io.targets import Target, replacing
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.simulation.phantom import head_phantom
from unfoldr.mri.simulation.simulator import Simulator
from unfoldr.options.learning import DemoOptions
from unfoldr.options.record import takes
from unfoldr.pipeline.evaluate import evaluate
from unfoldr.pipeline.recon import reconstruct
from unfoldr.pipeline.undersample import undersample
from unfoldr.pipeline.video.demo import demo_video
from unfoldr.pipeline.video.evaluate import SequenceEvaluation
from unfoldr.report.comparison import Evaluation

_METHODS = ("zero-filled", "grappa", "l1-wavelet", "auto")
_KINDS = {
    "phantom.h5": "k-space",
    "undersampled.h5": "k-space",
    "image.png": "image",
    "report.html": "report",
    "radial.h5": "k-space",
    "radial.png": "image",
    "video-original.mp4": "image",
    "video-measurements.npz": "measurements",
    "video-recovered.mp4": "image",
    "video.html": "report",
}


@takes(DemoOptions)
def demo(options: DemoOptions) -> tuple[Evaluation | SequenceEvaluation, ...]:
    targets = [Target(Path(options.output, name), kind) for name, kind in _KINDS.items()]
    with replacing(targets, overwrite=options.overwrite) as stages:
        stage = stages[targets[0].path].parent
        # A new context keeps the steps from announcing files that are still being staged.
        return Context().run(_demo_scan, stage), Context().run(demo_video, stage)


def _demo_scan(folder: Path) -> Evaluation | SequenceEvaluation:
    rng = np.random.default_rng(0)
    samples = Simulator(8, (224, 224), noise=0.008)(head_phantom(448, rng), rng)
    write_training_file(folder / "phantom.h5", [samples], subject="phantom")
    undersample(folder / "phantom.h5", folder / "undersampled.h5")
    reconstruct(folder / "undersampled.h5", folder / "image.png")
    undersample(folder / "phantom.h5", folder / "radial.h5", MaskSpec("golden", 5))
    reconstruct(folder / "radial.h5", folder / "radial.png")
    return evaluate(folder / "phantom.h5", _METHODS, report=folder / "report.html")
