"""What clients may take of a server."""

import math
from dataclasses import dataclass

from unfoldr.errors import UnfoldrError


@dataclass(frozen=True)
class Limits:
    """The options of `serve` of these names."""

    connections: int
    memory: float
    idle: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < math.inf:
                raise UnfoldrError(f"--{name} is {value}.", "Give a number above 0.")

    @property
    def half_memory(self) -> int:
        """The bytes for a connection's incomplete parts, and again for its complete ones."""
        return int(self.memory * 2**29)
