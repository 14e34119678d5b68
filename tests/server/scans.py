"""Small ISMRMRD scans, and ways to send them."""

import numpy as np
from ismrmrd.serialization import ConfigFile

from benchmarks.raw_files import coil_images, lines_of, transform, write_mrd
from benchmarks.server import Client, ended, messages_of

SIDE = 32
EMBEDDED = sorted({*range(0, SIDE, 2), *range(10, 22)})


def kspace(seed=0):
    return transform(coil_images((SIDE, SIDE), seed=seed))


def scan_file(path, images, **header):
    """A file of `images`, which are pairs of rows and header fields. Each has other samples."""
    lines = [
        line
        for seed, (rows, fields) in enumerate(images)
        for line in ended(lines_of(kspace(seed), rows, **fields))
    ]
    return write_mrd(path, lines, (SIDE, SIDE, 1), **header)


def tiny(path, slices=1):
    """The messages of a fully sampled scan, 8 for each slice, after that of its header."""
    lines = [
        line
        for at in range(slices)
        for line in lines_of(transform(coil_images((8, 64), seed=at)), slice=at)
    ]
    return messages_of(write_mrd(path, lines, (64, 8, 1)))


def exchange(address, *messages):
    with Client(address) as client:
        client.send(*messages)
        return client.finish()


def served(address, path, method="default.xml", *more):
    return exchange(address, ConfigFile(method), *more, *messages_of(path))


def pixels(images):
    assert not [text for text in images if isinstance(text, str)]
    return np.squeeze([image.data for image in images])


def series_file(path, frames, rows, counter="repetition", **header):
    """A file of k-space ``(frame, coil, ky, kx)``. `rows` gives the lines of each frame."""
    lines = (
        line
        for at, frame in enumerate(frames)
        for line in ended(lines_of(frame, rows(at), **{counter: at}))
    )
    return write_mrd(path, lines, (*frames[0].shape[:0:-1], 1), **header)
