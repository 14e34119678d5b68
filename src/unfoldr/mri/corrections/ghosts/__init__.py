"""EPI's ghosts: the phase between its two polarities and between its shots, found and undone."""
