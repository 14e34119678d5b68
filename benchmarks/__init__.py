"""One command for each published figure: run them as ``python -m benchmarks.NAME``."""
