"""An array of a Pulseq scan's readouts as the raw file that it stands for."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.assembly import assemble
from unfoldr.io.raw.corrections.pairing import paired
from unfoldr.io.raw.lines import COUNTERS, LINE, Lines, Role
from unfoldr.io.raw.pulseq.sequence import PulseSequence
from unfoldr.io.raw.readouts import Encoding, Readouts
from unfoldr.io.reading import Choices
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.scan import Scan


def sequence_shots(
    array: Any,
    names: Sequence[str | None],
    header: Header,
    sequence: PulseSequence,
    matrix: int | None,
) -> Scan:
    """The images among the shots of an array, whose axes have these `names` or the size 1."""
    sizes = {name: size for name, size in zip(names, array.shape, strict=True) if name}
    counted = [name for name in (*COUNTERS, "average", "shot") if name in sizes]
    if "kz" in sizes or hasattr(array, "requires_grad"):
        raise UnfoldrError(
            "The sequence has several images or partitions, so the samples cannot have an axis kz "
            "or need gradients.",
            "Give the readouts as they were acquired, or one image's trajectory as an array.",
        )
    places = np.indices([sizes[name] for name in counted]).reshape(len(counted), -1)
    lines = np.zeros(places.shape[1], LINE)
    lines["address"], lines["role"] = np.arange(len(lines)), Role.IMAGE
    lines["coils"], lines["samples"] = sizes.get("coil", 1), sizes["sample"]
    for name, values in zip(counted, places, strict=True):
        lines["ky" if name == "shot" else name] = values
    order = [name for name in sizes if name not in counted]

    def fetch(lines: Lines) -> Iterator[NDArray[np.complex64]]:
        for address in lines["address"]:
            at = dict(zip(counted, places[:, address].tolist(), strict=True))
            values = array[tuple(at.get(name, slice(None)) if name else 0 for name in names)]
            samples = np.array(values, np.complex64, ndmin=2)
            yield samples.T if order == ["sample", "coil"] else samples

    claims = Readouts(lines, fetch, (Encoding(0, 0),) * 3, header, choices=Choices(matrix=matrix))
    readouts = paired(claims, sequence, cartesian=False)
    return assemble(readouts, ExitStack(), readouts.choices)
