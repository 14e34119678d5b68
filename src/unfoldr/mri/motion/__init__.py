"""Rigid motion between the shots of a scan: found from its samples, and undone."""
