"""Reconstruct a scan, and say how far to trust the picture.

python examples/reconstruct.py scan.dat picture.nii.gz
"""

import sys

import unfoldr

scan, picture = sys.argv[1:]
print(unfoldr.info(scan))
with unfoldr.progress.shown():
    image = unfoldr.reconstruct(scan, picture, uncertainty=True)
share = image.uncertainty.pixels.mean() / image.pixels.max()
print(f"The expected error is {share:.2%} of the brightest pixel.")
