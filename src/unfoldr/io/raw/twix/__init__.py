"""Siemens twix (``.dat``): one measurement in VB, or a table of several in VD, VE and XA."""

import struct
from contextlib import ExitStack
from pathlib import Path

from unfoldr.io.raw.assembly import assemble
from unfoldr.io.raw.twix.protocol import twix_readouts
from unfoldr.io.reading import Choices
from unfoldr.mri.data.scan import Scan


def read_twix(path: Path, choices: Choices, resources: ExitStack) -> Scan | None:
    file = resources.enter_context(path.open("rb"))
    start = file.read(16).ljust(16, b"\xff")
    first, count, name = struct.unpack("<II8s", start)
    several = first < 10000 and 1 <= count <= 64
    if not several and not name.startswith(b"Config\0"):
        return None
    return assemble(twix_readouts(file, several, choices.variable), resources, choices)
