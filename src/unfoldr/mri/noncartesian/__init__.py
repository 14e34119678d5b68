"""Radial, spiral and other trajectories: their operator, and what they must find out."""
