"""Scanners' raw files: readouts sorted into k-space, and a module for each format."""
