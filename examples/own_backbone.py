"""Wrap a network of your own in the iterative scheme, train it, and score it.

python examples/own_backbone.py training-scans/ test-scans/ run 600
"""

import sys

from torch import nn

import unfoldr


def backbone(channels: int) -> nn.Module:
    """Any module will do that keeps the shape of ``(batch, channels, y, x)``."""
    last = nn.Conv2d(32, channels, 3, padding=1, bias=False)
    nn.init.zeros_(last.weight)  # The scheme then starts as zero-filling.
    return nn.Sequential(nn.Conv2d(channels, 32, 5, padding=2), nn.ReLU(), last)


training, test, run, steps = sys.argv[1:]
with unfoldr.progress.shown():
    overrides = {"train.steps": int(steps)}
    unfoldr.train("image-iterative", training, run, overrides=overrides, backbone=backbone)
    model = unfoldr.load_model(run, backbone=backbone)
    print(unfoldr.evaluate(test, "zero-filled", model).table())
