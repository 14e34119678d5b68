"""Recovering sequences: dictionaries, solvers and the networks that unfold them."""
