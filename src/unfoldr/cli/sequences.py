"""``unfoldr measure`` and ``unfoldr recover``."""

from pathlib import Path

import unfoldr
from unfoldr.cli.options import Output, Overwrite


def measure_command(
    signals: Path, /, *, output: Output, model: str | None = None, overwrite: Overwrite = False
) -> None:
    """Take compressive measurements of a video.

    Args:
        signals: A video file, or a .npy of (time, y, x) or (sequence, time, y, x) in 0..1.
        output: The .npz file of measurements.
        model: Whose sensing to apply: video (the default), digits, a run or a .safetensors file.
    """
    unfoldr.measure(signals, output, model=model, overwrite=overwrite)


def recover_command(
    measurements: Path,
    /,
    *,
    output: Output,
    model: str | None = None,
    overwrite: Overwrite = False,
) -> None:
    """Recover a video from its measurements.

    Args:
        measurements: A .npz from `unfoldr measure`, or a bare .npy from your own hardware.
        output: A .npy, .mp4, .mov, .webm or .gif file, or a lossless .mkv or .avi.
        model: The model that measured. A .npz made with a shipped model needs none.
    """
    unfoldr.recover(measurements, output, model=model, overwrite=overwrite)
