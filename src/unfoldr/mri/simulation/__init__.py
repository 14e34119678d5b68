"""Simulated scans: coils, objects, phantoms and noise."""

from unfoldr.mri.simulation.simulator import Simulator

__all__ = ["Simulator"]
