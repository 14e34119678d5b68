"""A scan's way through ``recon``: open, prepare, repair, solve, combine, finish, write."""
