"""``unfoldr demo``."""

from contextvars import Context
from pathlib import Path

import numpy as np
import torch

from unfoldr.core.fourier import fft, ifft
from unfoldr.io.arrays.fastmri_output import write_training_file
from unfoldr.io.sequences.signals import open_signals, write_signals
from unfoldr.io.targets import Target, replacing
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.simulation.phantom import head_phantom
from unfoldr.mri.simulation.simulator import Simulator
from unfoldr.options.learning import DemoOptions
from unfoldr.options.record import takes
from unfoldr.pipeline.evaluate import evaluate
from unfoldr.pipeline.fit import fit
from unfoldr.pipeline.recon import reconstruct
from unfoldr.pipeline.undersample import undersample
from unfoldr.pipeline.video.evaluate import SequenceEvaluation, evaluate_sequences
from unfoldr.pipeline.video.sensing import measure, recover
from unfoldr.relaxometry.mapping import ERROR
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
    "epi-uncorrected.png": "image",
    "epi.png": "image",
    **{f"maps/{name}{end}.npy": "image" for name in ("T2map", "S0map") for end in ("", ERROR)},
    "maps/report.html": "report",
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
        Context().run(_demo_echo_planar, stage)
        Context().run(_demo_maps, stages[Path(options.output, "maps/report.html")].parent)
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


def _demo_echo_planar(folder: Path) -> None:
    """Every second line is read backwards, and a delay of the gradient turns it."""
    rng = np.random.default_rng(1)
    lines = ifft(Simulator(8, (96, 96), noise=0.008)(head_phantom(192, rng), rng), [-1])
    lines[:, 1::2] *= torch.exp(1j * (0.4 + torch.linspace(-1.2, 1.2, 96)))
    reconstruct(fft(lines, [-1]), folder / "epi-uncorrected.png")
    reconstruct(fft(lines, [-1]), folder / "epi.png", epi=True)


def _demo_maps(folder: Path) -> None:
    """Map T2 from six spin echoes at 3×."""
    rng, times = np.random.default_rng(2), 15.0 * torch.arange(1, 7)
    tissue = head_phantom(256, rng)
    seconds = 0.06 + 0.3 * (0.75 - tissue).clamp_min(0)  # Fluid is dark, and relaxes slowly.
    echoes = tissue.sqrt() * (-times[:, None, None] / (1000 * seconds)).exp()
    full = torch.stack(
        [signal + noise for signal, noise in Simulator(8, (128, 128), 0.015).parts(echoes, rng)]
    )
    samples = full * MaskSpec("line", 3).make((128, 128))
    fit("t2", samples, folder, axes="echo,coil,ky,kx", times=times.tolist())


def demo_video(folder: Path) -> SequenceEvaluation:
    """Measure a quarter of a made-up clip and recover it, writing each stage and a report."""
    clip = moving_scene(frames=40, height=96, width=128)
    write_signals(folder / "video-original.mp4", open_signals(clip))
    measure(clip, folder / "video-measurements.npz")
    recover(folder / "video-measurements.npz", folder / "video-recovered.mp4")
    return evaluate_sequences(clip, report=folder / "video.html", name="Made-up clip")
