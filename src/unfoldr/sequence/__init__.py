"""Recovering sequences: dictionaries, solvers and the networks that unfold them."""

CELL = 8
"""The side, in pixels, of the squares whose motion is estimated."""
