"""Parameter maps from a slice's echoes or inversions, in NumPy. Times are in milliseconds."""
