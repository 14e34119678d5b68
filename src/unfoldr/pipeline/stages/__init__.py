"""A scan's way through ``recon``: open, prepare, solve, combine, write."""
