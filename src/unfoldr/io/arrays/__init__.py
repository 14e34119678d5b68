"""Formats that hold k-space as one array, to read and to write."""
