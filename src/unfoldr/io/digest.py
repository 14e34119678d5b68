"""Tell files apart by what they hold, whatever their names and places."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

_BLOCK = 2**16
_BLOCKS_IN_ALL = 2**14
_LEAST_BLOCKS_OF_A_FILE = 16


def content_digest(files: Sequence[Path]) -> str:
    """SHA-256 of the files in this order.

    They have equal shares of a gigabyte. One that is larger than its share counts by its size and
    by evenly spread blocks, so that a terabyte of scans need not be read.
    """
    digest = hashlib.sha256()
    share = max(_BLOCKS_IN_ALL // max(len(files), 1), _LEAST_BLOCKS_OF_A_FILE)
    for path in files:
        size = path.stat().st_size
        digest.update(size.to_bytes(8))
        with path.open("rb") as file:
            for start in range(0, size, max(_BLOCK, -(-size // share))):
                file.seek(start)
                digest.update(file.read(_BLOCK))
    return digest.hexdigest()
