"""Tables for the terminal, and for other programs."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from unfoldr.io.kinds import SOFTWARE


def write_table(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """One or more rows as CSV. The last column, ``software``, marks the file as unfoldr's."""
    columns = [*dict.fromkeys(name for row in rows for name in row), *SOFTWARE]
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        for row in rows:
            writer.writerow({name: _inert(cell) for name, cell in row.items()} | SOFTWARE)


def _inert(cell: object) -> object:
    """A spreadsheet takes text that starts like a formula for one, unless an apostrophe leads."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A Markdown table with aligned columns: the first to the left, the others to the right."""
    header, *rows = (
        [" ".join(cell.splitlines()).replace("|", r"\|") for cell in row] for row in (header, *rows)
    )
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = (
        [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        for first, *rest in (header, rule, *rows)
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
