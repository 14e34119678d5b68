"""Train one of the MRI paper's networks on a folder of fully sampled scans, and score it on others.

python examples/train.py training-scans/ test-scans/ run 600
"""

import sys

import unfoldr

training, test, run, steps = sys.argv[1:]
with unfoldr.progress.shown():
    unfoldr.train("image-iterative", training, run, overrides={"train.steps": int(steps)})
    print(unfoldr.evaluate(test, ["zero-filled", "grappa"], run).table())
