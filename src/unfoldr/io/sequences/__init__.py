"""Video, arrays of frames and their measurements."""
