"""GE's P-file: the header, and then integers ``(pass, coil, slice, echo, view, sample, 2)``."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.ge.header import MOST_BYTES, RawHeader, revision_of
from unfoldr.io.raw.ge.views import ge_scan, new_lines
from unfoldr.io.raw.lines import MAX_LINES, Lines, Samples
from unfoldr.io.reading import Choices, check_length, damaged, parsing
from unfoldr.mri.data.scan import Scan

_BATCH = 256


def read_pfile(path: Path, choices: Choices, resources: ExitStack) -> Scan | None:
    with path.open("rb") as file:
        if revision_of(raw := file.read(MOST_BYTES)) is None:
            return None
    header = RawHeader(raw)
    row = 2 * header["word"] * header["samples"]
    plane = row * header["rows"] * header["echoes"]
    stride = _bytes_per_coil(path, header, plane)
    # Slices that are interpolated across the slab have their room in the file too.
    slots = min(stride // plane, header.slots * max(header["zip"], 1))
    shape = header.passes, slots, header["echoes"], header["rows"]
    if np.prod(shape) > MAX_LINES:
        raise damaged(f"it claims {np.prod(shape):,} views")

    def stored() -> NDArray[Any]:
        """Mapped anew each time, so that no page stays resident."""
        sizes = header.passes, header.coils, stride // header["word"]
        with parsing():  # The file may have been cut since it was opened.
            words = np.memmap(path, f"<i{header['word']}", "r", header["data_at"], sizes)
        views = np.asarray(words)[..., : slots * plane // header["word"]]
        return np.moveaxis(views.reshape(*sizes[:2], *shape[1:], -1), 1, -2)

    # A view that was skipped, as by ARC, is left as zeros. View 0 is the baseline.
    measured = np.zeros(shape, bool)
    for at in np.ndindex(shape[:2]):
        measured[at][:, 1:] = stored()[at][:, 1:, :: max(header.coils - 1, 1)].any((-2, -1))

    def fetch(lines: Lines) -> Iterator[Samples]:
        for start in range(0, len(lines), _BATCH):
            at = np.unravel_index(lines["address"][start : start + _BATCH], shape)
            yield from stored()[at].astype(np.float32).view(np.complex64)

    lines = new_lines(header, *np.nonzero(measured))
    lines["address"] = np.flatnonzero(measured)
    return ge_scan(header, lines, fetch, choices, resources, transformed=header.revision < 26)


def _bytes_per_coil(path: Path, header: RawHeader, plane: int) -> int:
    """Those of one pass, which must account for the whole file."""
    size = path.stat().st_size - header["data_at"]
    needed, stated = header.coils * header.slots * plane, header["pass_bytes"]
    roomy = stated > needed and stated % (header.coils * header["word"]) == 0
    each = stated if roomy and size != header.passes * needed else needed
    if size == each and header.passes > 1:
        raise UnfoldrError(
            f"The file is cut off, or holds just one of the scan's {header.passes} passes.",
            "Give a P-file with all passes, or the scan's ScanArchive.",
        )
    check_length(path, claimed := header["data_at"] + header.passes * each)
    if size > header.passes * each:
        raise damaged(f"it has {path.stat().st_size:,} bytes, and its header claims {claimed:,}")
    return int(each // header.coils)
