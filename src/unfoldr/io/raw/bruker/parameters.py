"""ParaVision's parameter files, which are JCAMP-DX text. A value is parsed when it is asked for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.lines import MAX_LINES
from unfoldr.io.reading import cut_off, damaged

_MOST_BYTES = 2**27  # The tables of a large 3-D scan take some tens of megabytes.
_LARGEST = 2**31 - 1
_SIZES = re.compile(r"\( [\d, ]+ \)")
_RUN = re.compile(r"@(\d{1,9})\*\(([^()]{1,40})\)")


@dataclass(frozen=True)
class Parameters:
    """The text of each parameter, by name."""

    values: Mapping[str, str] = field(repr=False)

    @classmethod
    def read(cls, *files: Path) -> Self:
        values: dict[str, str] = {}
        for file in files:
            if not file.is_file():
                raise UnfoldrError(
                    f"A Bruker scan needs its {file.name} file beside the samples, and has none.",
                    "Copy the scan's whole folder.",
                )
            if (size := file.stat().st_size) > _MOST_BYTES:
                raise damaged(f"its {file.name} has {size:,} bytes, past the size limits")
            text = re.sub(r"\n\$\$.*", "", "\n" + file.read_text("latin-1"))
            records = [record.partition("=") for record in text.split("\n##")[1:]]
            if not any(name == "END" for name, _, _ in records):
                raise cut_off(f"its {file.name} has no end mark")
            values |= {name.lstrip("$"): value.strip() for name, _, value in records}
        return cls(values)

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def text(self, name: str) -> str:
        """The value without its sizes, brackets and line breaks, or "" if there is none."""
        value = self.values.get(name, "")
        sizes = _SIZES.match(value)
        return " ".join(value[sizes.end() if sizes else 0 :].split()).strip("<>")

    def fields(self, name: str) -> list[str]:
        """Those of the first structure in an array."""
        return [each.strip() for each in self.text(name).partition(")")[0].lstrip("(").split(",")]

    def numbers(self, name: str, default: float | None = None) -> NDArray[np.float64]:
        """One or more, flat. Without a `default`, the parameter must be there."""
        if not (text := self.text(name)):
            if default is None:
                raise UnfoldrError(
                    f"Its acqp and method lack {name}, which the samples cannot be sorted without.",
                    "Give a Cartesian imaging scan of ParaVision 5 or later, with its own files.",
                )
            return np.array([default], float)
        if sum(int(run[1]) for run in _RUN.finditer(text)) > MAX_LINES:
            raise damaged(f"its {name} has over {MAX_LINES:,} values")
        parts = _RUN.split(text)  # Plain values, then a run's length and its value, and so on.
        try:
            plain = [np.array(part.split(), float) for part in parts[::3]]
            runs = [
                np.full(int(n), float(v)) for n, v in zip(parts[1::3], parts[2::3], strict=True)
            ]
        except ValueError as error:
            raise damaged(f"its {name} is not all numbers") from error
        found = np.concatenate(
            [plain[0], *(it for pair in zip(runs, plain[1:], strict=True) for it in pair)]
        )
        if not len(found) or not (abs(found) <= _LARGEST).all():
            raise damaged(f"its {name} is out of range")
        return found

    def number(self, name: str, default: float | None = None) -> float:
        return float(self.numbers(name, default)[0])

    def count(self, name: str, default: int | None = None) -> int:
        """A whole number from 1."""
        if (number := self.number(name, default)) < 1 or not number.is_integer():
            raise damaged(f"its {name} is {number:g}")
        return int(number)

    def each(self, name: str, count: int, default: float | None = None) -> NDArray[np.float64]:
        """A number for each of `count` slices, axes or coils. A single one holds for them all."""
        found = self.numbers(name, default)
        if 1 < len(found) < count:
            raise damaged(f"its {name} has {len(found)} values, and needs {count}")
        return np.broadcast_to(found[:count], count)

    @property
    def version(self) -> tuple[int, ...]:
        """ParaVision's, such as (5, 1) or (360, 3, 6)."""
        return tuple(map(int, re.findall(r"\d{1,9}", self.text("ACQ_sw_version"))))

    @property
    def sequence(self) -> str:
        """The method's name, such as FLASH."""
        return self.text("Method").rpartition(":")[2][:64]
