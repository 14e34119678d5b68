"""Formats that only viewers read."""
