"""The video half of ``unfoldr demo``."""

from pathlib import Path

from unfoldr.io.sequences.signals import open_signals, write_signals
from unfoldr.pipeline.video.evaluate import SequenceEvaluation, evaluate_sequences
from unfoldr.pipeline.video.sensing import measure, recover
from unfoldr.sequence.synthetic import moving_scene


def demo_video(folder: Path) -> SequenceEvaluation:
    """Measure a quarter of a made-up clip and recover it, writing each stage and a report."""
    clip = moving_scene(frames=40, height=96, width=128)
    write_signals(folder / "video-original.mp4", open_signals(clip))
    measure(clip, folder / "video-measurements.npz")
    recover(folder / "video-measurements.npz", folder / "video-recovered.mp4")
    return evaluate_sequences(clip, report=folder / "video.html", name="Made-up clip")
