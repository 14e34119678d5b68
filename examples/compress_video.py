"""Keep a quarter of a video's samples, and recover it from them.

python examples/compress_video.py clip.mp4 measurements.npz recovered.mp4
"""

import sys

import unfoldr

clip, measurements, recovered = sys.argv[1:]
with unfoldr.progress.shown():
    unfoldr.measure(clip, measurements)
    unfoldr.recover(measurements, recovered)
    print(unfoldr.evaluate_sequences(clip, ["video"]).table())
