"""``unfoldr demo``."""

from contextvars import Context
from pathlib import Path

import numpy as np

from unfoldr.io.arrays.fastmri_output import write_training_file
from unfoldr.io.sequences.signals import open_signals, write_signals
from unfoldr.io.targets import Target, replacing
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.simulation.phantom import head_phantom
from unfoldr.mri.simulation.simulator import Simulator
from unfoldr.options.learning import DemoOptions
from unfoldr.options.record import takes
from unfoldr.pipeline.evaluate import evaluate
from unfoldr.pipeline.recon import reconstruct
from unfoldr.pipeline.undersample import undersample
from unfoldr.pipeline.video.evaluate import SequenceEvaluation, evaluate_sequences
from unfoldr.pipeline.video.sensing import measure, recover
from unfoldr.report.comparison import Evaluation
from unfoldr.sequence.synthetic import moving_scene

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


def demo_video(folder: Path) -> SequenceEvaluation:
    """Measure a quarter of a made-up clip and recover it, writing each stage and a report."""
    clip = moving_scene(frames=40, height=96, width=128)
    write_signals(folder / "video-original.mp4", open_signals(clip))
    measure(clip, folder / "video-measurements.npz")
    recover(folder / "video-measurements.npz", folder / "video-recovered.mp4")
    return evaluate_sequences(clip, report=folder / "video.html", name="Made-up clip")
