"""Training runs that are made once. Their figures and curves are kept, but not their weights."""

import argparse
import hashlib
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import unfoldr
from unfoldr.report.tables import text_table
from unfoldr.training.run import Run

RECORDS = Path(__file__).parent / "records"

Result = dict[str, Any]


@dataclass(frozen=True)
class Record:
    """A file with a line of JSON for each finished run.

    Attributes:
        work: The folder for data, and for the checkpoints from which a stopped run goes on.
            Without it nothing is run, and a result that is not in the file is empty.
    """

    path: Path
    work: Path | None

    def result(self, settings: Mapping[str, Any], measure: Callable[[Path], Result]) -> Result:
        """What `measure` gave for these `settings`. It is handed a folder of its own."""
        key = json.dumps(settings, sort_keys=True)
        for line in self.path.read_text().splitlines() if self.path.exists() else []:
            entry = json.loads(line)
            if json.dumps(entry["settings"], sort_keys=True) == key:
                return entry["result"]
        if self.work is None:
            return {}
        result = measure(self.work / hashlib.sha256(key.encode()).hexdigest()[:12])
        line = json.dumps({"settings": settings, "result": result})
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            print(json.dumps(json.loads(line, parse_float=_shortened)), file=file)
        return result


def add_record_options(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument("--work", type=Path, help="Make the missing runs, in this folder.")
    parser.add_argument(
        "--record",
        type=Path,
        default=RECORDS / f"{name}.jsonl",
        help="The finished runs. Name a new file to repeat them all.",
    )


def timed_training(
    recipe: str, data: Sequence[Path], folder: Path, fields: Mapping[str, Any]
) -> Result:
    """Train, or go on training. The seconds are the processor's, at the pace of this call."""
    run = Run(folder, {})
    before, began = len(run.history().losses) if run.started else 0, time.process_time()
    history = unfoldr.train(recipe, data, folder, overrides=fields, resume=True)
    steps, seconds = len(history.losses), time.process_time() - began
    return {
        "steps": steps,
        "seconds": seconds * steps / (steps - before) if steps > before else history.seconds,
        "training_loss": fmean(history.losses[-max(1, steps // 10) :]),
        "validations": history.validations,
    }


def cell(result: Result, key: str, form: str = ".2f") -> str:
    """A figure for a table, or a dash if its run is missing."""
    return format(result[key], form) if key in result else "–"


def results_table(
    title: str, rows: Iterable[tuple[str, Result]], columns: Mapping[str, tuple[str, str]]
) -> str:
    """Labelled results, with a heading and a format for each key of `columns`."""
    cells = [
        [label, *(cell(result, key, form) for key, (_, form) in columns.items())]
        for label, result in rows
    ]
    return text_table([title, *(heading for heading, _ in columns.values())], cells)


def _shortened(text: str) -> float:
    return float(f"{float(text):.5g}")
