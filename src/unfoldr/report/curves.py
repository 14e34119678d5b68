"""The loss curve of a training run."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from unfoldr.atomic import staged
from unfoldr.training.run import RUN_RECORD, History

_POINTS = 200


def draw_losses(path: Path, history: History) -> None:
    """Write an image of the training loss, averaged over short spans, and the validation loss."""
    losses = np.asarray(history.losses)
    count = min(_POINTS, len(losses))
    spans = np.array_split(np.arange(len(losses)), count) if count else []
    figure = Figure(figsize=(6.4, 4))
    axes = figure.add_axes((0.14, 0.13, 0.83, 0.83), xlabel="Step", ylabel="Loss")
    means = [losses[span].mean() for span in spans]
    axes.plot([span.mean() + 1 for span in spans], means, linewidth=1, label="Training")
    if history.validations:
        axes.plot(*zip(*history.validations, strict=True), "o-", label="Validation")
    if means and 0 < 10 * min(means) < max(means):
        axes.set_yscale("log")
    axes.legend(loc="upper right")
    with staged(path) as stage:
        record = {key.capitalize(): text for key, text in RUN_RECORD.items()}
        figure.savefig(stage, dpi=100, metadata=record)
