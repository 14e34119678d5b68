"""Compare methods on a fully sampled scan, or on a folder of them.

python examples/compare.py scans/ page.html
"""

import sys

import unfoldr

scans, page = sys.argv[1:]
mask = unfoldr.MaskSpec("line", accel=4, acs=24)
with unfoldr.progress.shown():
    scores = unfoldr.evaluate(scans, ["grappa", "l1-wavelet", "auto"], mask=mask, report=page)
print(scores.table())
