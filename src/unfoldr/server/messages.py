"""The messages of ISMRMRD's streaming protocol, as bytes.

The layouts are the ``ismrmrd`` package's. Its own reader is not used: it allocates whatever a
message claims, and rejects XML headers that real converters write.
"""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.images.mrd import ismrmrd_package
from unfoldr.io.raw.mrd.lines import flag_mask

LARGEST_MESSAGE = 2**26
LONGEST_TEXT = 2**24

_NAME_BYTES = 1024
_COMPRESSED = flag_mask(53, 54, 55, 56)


class MessageId(IntEnum):
    """The 16 bits that start a message."""

    CONFIG_FILE = 1
    CONFIG_TEXT = 2
    HEADER = 3
    CLOSE = 4
    TEXT = 5
    ACQUISITION = 1008
    IMAGE = 1022
    WAVEFORM = 1026


@dataclass(frozen=True)
class TextMessage:
    """A configuration's name or text, the XML header, or free text; up to any null byte."""

    id: MessageId
    content: bytes


@dataclass(frozen=True)
class ReadoutMessage:
    """An acquisition header, its ``(sample, dimension)`` trajectory and ``(coil, sample)`` data."""

    head: np.void
    trajectory: NDArray[np.float32]
    samples: NDArray[np.complex64]


CLOSE_MESSAGE = struct.pack("<H", MessageId.CLOSE)


def read_messages(read: Callable[[int], bytes]) -> Iterator[TextMessage | ReadoutMessage | None]:
    """A client's messages up to its closing one. A waveform is passed over, and gives None.

    Args:
        read: Gives as many bytes as it is asked for, and fewer only at the end of the stream.
    """
    layouts = ismrmrd_package().hdf5

    def take(size: int, most: int = LARGEST_MESSAGE) -> bytes:
        if size > most:
            raise UnfoldrError(
                f"A message claims {size:,} bytes, and the limit is {most:,}.",
                "Check that the client speaks version 1 of the ISMRMRD streaming protocol.",
            )
        if len(content := read(size)) < size:
            raise UnfoldrError(
                "The stream broke off before its closing message.", "Send the whole scan again."
            )
        return content

    def record(layout: np.dtype[np.void]) -> Any:
        return np.frombuffer(take(layout.itemsize), layout)[0]

    while (number := int.from_bytes(take(2), "little")) != MessageId.CLOSE:
        match number:
            case MessageId.ACQUISITION:
                yield _readout(record(layouts.acquisition_header_dtype), take)
            case MessageId.WAVEFORM:
                head = record(layouts.waveform_header_dtype)
                take(4 * int(head["channels"]) * int(head["number_of_samples"]))
                yield None
            case MessageId.CONFIG_FILE:
                yield TextMessage(MessageId(number), take(_NAME_BYTES).partition(b"\0")[0])
            case MessageId.CONFIG_TEXT | MessageId.HEADER | MessageId.TEXT:
                content = take(int.from_bytes(take(4), "little"), LONGEST_TEXT)
                yield TextMessage(MessageId(number), content.partition(b"\0")[0])
            case MessageId.IMAGE:
                raise UnfoldrError("The client sent an image.", "Send the scan's raw readouts.")
            case _:
                raise UnfoldrError(
                    f"A message has the unknown id {number}.",
                    "Check that the client speaks version 1 of the ISMRMRD streaming protocol.",
                )


def _readout(head: np.void, take: Callable[[int], bytes]) -> ReadoutMessage:
    if int(head["flags"]) & _COMPRESSED:
        raise UnfoldrError("The readouts are compressed.", "Switch off the client's compression.")
    length, coils = int(head["number_of_samples"]), int(head["active_channels"])
    dimensions = int(head["trajectory_dimensions"])
    content = take(length * (4 * dimensions + 8 * coils))
    trajectory = np.frombuffer(content, "<f4", length * dimensions)
    samples = np.frombuffer(content, "<c8", length * coils, trajectory.nbytes)
    return ReadoutMessage(
        head, trajectory.reshape(length, dimensions), samples.reshape(coils, length)
    )


def image_message(image: Any) -> bytes:
    """The message for an ``ismrmrd.Image``."""
    return struct.pack("<H", MessageId.IMAGE) + bytes(image.to_bytes())


def error_message(error: UnfoldrError) -> bytes:
    """Text that starts with its level, as Siemens' FIRE expects."""
    content = f"ERROR {error.cause} {error.remedy}\n".encode(errors="replace")
    return struct.pack("<HI", MessageId.TEXT, len(content)) + content
