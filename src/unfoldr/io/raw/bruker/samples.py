"""The file of samples: blocks with no header, each of which is one readout of every coil."""

import os
from dataclasses import dataclass
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.bruker.parameters import Parameters
from unfoldr.io.raw.lines import MAX_LINES, Samples
from unfoldr.io.reading import cut_off, damaged
from unfoldr.mri.data.scan import check_size

_WORDS = {
    "GO_32BIT_SGN_INT": "i4",
    "GO_16BIT_SGN_INT": "i2",
    "GO_32BIT_FLOAT": "f4",
    "STORE_32bit_signed": "i4",
    "STORE_64bit_float": "f8",
    "_32_BIT": "i4",
    "_16_BIT": "i2",
}
_KILOBLOCK = 1024


@dataclass(frozen=True)
class Blocks:
    """A ``fid`` or a ``rawdata.job0``.

    Attributes:
        file: The open file.
        word: The type of a real or an imaginary part.
        gains: The factor for each coil, which levels their noise.
        samples: The length of a readout.
        stride: The bytes of a block, with its padding.
    """

    file: BinaryIO
    word: np.dtype[Any]
    gains: NDArray[np.float32]
    samples: int
    stride: int

    @classmethod
    def of(cls, file: BinaryIO, parameters: Parameters, job: bool) -> Self:
        """Only a `job` has its size in ``ACQ_jobs``, and is never padded."""
        stored = parameters.fields("ACQ_ScanPipeJobSettings")[1:2]
        kind = parameters.text("GO_raw_data_format") or "".join(stored)
        kind, order = kind or parameters.text("ACQ_word_size"), parameters.text("BYTORDA")
        if kind not in _WORDS or order not in ("little", "big"):
            raise damaged("its acqp names no known type and byte order for the samples")
        word = np.dtype(_WORDS[kind]).newbyteorder("<" if order == "little" else ">")
        sizes = Parameters({"ACQ_jobs": parameters.fields("ACQ_jobs")[0]})
        words = sizes.count("ACQ_jobs") if job else parameters.count("ACQ_size")
        if words % 2 or parameters.text("AQ_mod") == "qf":
            raise UnfoldrError("Its samples are not complex.", "Acquire it in quadrature.")
        check_size(coils := parameters.count("PVM_EncNReceivers", 1), (1, 1))
        stride = coils * words * word.itemsize
        if not job and parameters.text("GO_block_size") == "Standard_KBlock_Format":
            stride += -stride % _KILOBLOCK
        gains = parameters.each("PVM_EncChanScaling", coils, 1).astype(np.float32)
        return cls(file, word, gains, words // 2, stride)

    @property
    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def check(self, count: int, lines_each: int = 1) -> None:
        """Refuse a file that does not hold just `count` blocks, or that has too many lines."""
        claim = f"it has {self.size:,} bytes, and its acqp and method claim {count * self.stride:,}"
        if self.size < count * self.stride:
            raise cut_off(claim)
        if self.size > count * self.stride:
            raise UnfoldrError(
                f"The file's size disagrees with its header: {claim}.",
                "Give it its own acqp and method. A sequence with loops of its own cannot be read.",
            )
        if count * lines_each > MAX_LINES:
            raise UnfoldrError(f"The scan has over {MAX_LINES:,} readouts.", "Split the scan.")

    def read(self, block: int) -> Samples:
        """``(coil, sample)``."""
        words = np.empty((len(self.gains), 2 * self.samples), self.word)
        self.file.seek(block * self.stride)
        if self.file.readinto(words.view(np.uint8).data) < words.nbytes:  # type: ignore[attr-defined]
            raise cut_off("it has shrunk since it was opened")
        return (words.astype(np.float32) * self.gains[:, None]).view(np.complex64)
