"""ISMRMRD (MRD) version 1: an XML header and a table of readouts, in a group of an HDF5 file."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.hdf5 import check_stored, open_hdf5
from unfoldr.io.raw.assembly import assemble
from unfoldr.io.raw.lines import MAX_LINES, Lines
from unfoldr.io.raw.mrd.header import Node
from unfoldr.io.raw.mrd.lines import mrd_readouts
from unfoldr.io.reading import Choices, damaged, parsing, pick_variable
from unfoldr.mri.data.scan import Scan

_BLOCK = 128
# The fields that are read of a readout's header.
_HEAD = """flags acquisition_time_stamp physiology_time_stamp number_of_samples available_channels
active_channels discard_pre discard_post center_sample encoding_space_ref sample_time_us position
read_dir phase_dir slice_dir user_int"""
_COUNTERS = """kspace_encode_step_1 kspace_encode_step_2 average slice contrast phase repetition set
segment user"""


def read_mrd(path: Path, choices: Choices, resources: ExitStack) -> Scan | None:
    file = open_hdf5(path, resources)
    groups = [name for name in file if f"{name}/xml" in file and f"{name}/data" in file]
    if not groups:
        return None
    group = file[pick_variable(groups, choices.variable, "ISMRMRD datasets")]
    xml, records = Node.parse(group.get("xml")), group.get("data")
    heads, mended = _heads(records)

    def stored(lines: Lines, field: str) -> Iterator[NDArray[np.float32]]:
        for start in range(0, len(lines), _BLOCK):
            ascending, which = np.unique(lines["address"][start:][:_BLOCK], return_inverse=True)
            with parsing():
                block = [np.asarray(values, np.float32) for values in records[ascending][field]]
            yield from (block[at] for at in which)

    def fetch(lines: Lines) -> Iterator[NDArray[np.complex64]]:
        for line, values in zip(lines, stored(lines, "data"), strict=True):
            if len(values) != 2 * int(line["coils"]) * int(line["samples"]):
                raise damaged(f"line {line['address']} does not have the size that it claims")
            yield values.view(np.complex64).reshape(line["coils"], line["samples"])

    def points(lines: Lines) -> Iterator[NDArray[np.float32]]:
        for line, values in zip(lines, stored(lines, "traj"), strict=True):
            if len(values) % line["samples"]:
                raise damaged(f"the trajectory of line {line['address']} does not fit its samples")
            yield values.reshape(line["samples"], len(values) // line["samples"])

    notes = [f"{mended} lines claim a size of 0, and are as long as their data."] * bool(mended)
    readouts = mrd_readouts(xml, heads, fetch, points=points)
    return assemble(readouts.noted(*notes), resources, choices)


def _heads(records: h5py.Dataset) -> tuple[NDArray[Any], int]:
    """The readouts' headers with the sizes that their data have, and how many claimed none.

    Whole records are read, a block at a time: HDF5 loads the samples for any field.
    """
    with parsing():
        layout = records.dtype["head"]
        layout[_HEAD.split()], layout["idx"][_COUNTERS.split()]  # A lookup fails if one is missing.
    if records.ndim != 1:
        raise damaged("its readouts are not a table")
    check_stored(records)
    if len(records) > MAX_LINES:
        raise UnfoldrError(f"The file claims {len(records):,} lines.", "Split the scan.")
    heads, stored = np.empty(len(records), layout), np.empty(len(records), int)
    for start in range(0, len(records), _BLOCK):
        with parsing():
            block = records[start : start + _BLOCK]
            stored[start : start + _BLOCK] = [len(values) // 2 for values in block["data"]]
        heads[start : start + _BLOCK] = block["head"]
    coils, samples = heads["active_channels"], heads["number_of_samples"]
    unsized = (stored > 0) & ((coils == 0) | (samples == 0))
    implied = np.where(samples, stored // np.maximum(samples, 1), heads["available_channels"])
    coils[:] = np.where(coils, coils, implied)
    samples[:] = np.where((samples > 0) & (stored > 0), samples, stored // np.maximum(coils, 1))
    return heads, int(unsized.sum())
