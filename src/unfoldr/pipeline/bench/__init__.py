"""The parts of ``unfoldr eval``: what competes, on which samples, and how it is scored."""
