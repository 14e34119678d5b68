"""Accelerated MRI: the data types, the physics and the methods."""
