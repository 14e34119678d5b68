"""What clients may take of a server."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """The options of `serve` of these names."""

    connections: int
    memory: float
    idle: float

    @property
    def half_memory(self) -> int:
        """The bytes for a connection's incomplete parts, and again for its complete ones."""
        return int(self.memory * 2**29)
