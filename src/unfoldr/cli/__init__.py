"""Parsing, progress and exit codes. Nothing here imports torch before a command runs."""
