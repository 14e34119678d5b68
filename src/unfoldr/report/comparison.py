"""The scores of MRI methods side by side: as data, and as tables."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean, stdev
from typing import Any, NamedTuple

from unfoldr.core.intervals import FEWEST_SUBJECTS, mean_interval
from unfoldr.report.tables import text_table

Cells = tuple[list[str], list[list[str]]]
"""A table's header and rows."""


class Column(NamedTuple):
    """How a score is shown, and which way it is better: 1 for up, -1 for down, 0 for no score."""

    title: str
    format: str
    better: int


COLUMNS = {
    "psnr": Column("PSNR (dB)", ".2f", 1),
    "ssim": Column("SSIM", ".4f", 1),
    "nmse": Column("NMSE", ".5f", -1),
    "lesion_contrast": Column("Lesion contrast kept", ".0%", 1),
    "held_out_nmse": Column("Held-out NMSE", ".4f", -1),
    "seconds": Column("Seconds per slice", ".2f", 0),
}


@dataclass(frozen=True)
class Result:
    """One method on one file, at one mask. Scores that do not apply are None.

    Attributes:
        acceleration: The net rate, which counts the centre.
        subject: A number that the scans of one person share.
        failure: Why the method gave no image. The scores are then `with_failures_counted`.
    """

    file: str
    method: str
    acceleration: float
    seconds: float | None = None
    psnr: float | None = None
    ssim: float | None = None
    nmse: float | None = None
    lesion_contrast: float | None = None
    held_out_nmse: float | None = None
    mask: str = ""
    subject: int = 0
    failure: str | None = None


@dataclass(frozen=True)
class Difference:
    """A score less the baseline's, averaged over the scans, and its 95% interval if it has one."""

    mean: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Standing:
    """One method at one mask, over all the scans.

    Attributes:
        acceleration: The mean net rate.
        failed: On how many of the `scans` the method failed.
        spread: Each score's standard deviation over the scans, if there are several.
        difference: From the baseline, scan by scan.
    """

    mask: str
    method: str
    acceleration: float
    scans: int
    subjects: int
    failed: int
    mean: dict[str, float]
    spread: dict[str, float]
    difference: dict[str, Difference]


@dataclass(frozen=True)
class Evaluation:
    """What `unfoldr.evaluate` found.

    Its `rows` have ``file``, ``method``, ``mask``, the net ``acceleration``, the scores,
    ``subject`` and ``failure``. Subjects are only numbered. `to_json` has them as ``results``, with
    ``summary``, ``mean``, ``mask``, ``baseline``, ``failures`` and ``notes``.

    Attributes:
        mask: How the scans were undersampled.
        failures: By file, why it could not be scored, or which methods failed on it and why.
        baseline: What the others are compared with. With None, that is the first method.
        notes: Doubts about saved images that were scored all the same.
        fit_scale: Whether each image was scaled to its reference.
    """

    mask: str
    results: list[Result]
    failures: dict[str, str] = field(default_factory=dict)
    baseline: str | None = None
    notes: list[str] = field(default_factory=list)
    fit_scale: bool = False

    @property
    def masks(self) -> list[str]:
        return list(dict.fromkeys(result.mask for result in self.results))

    @property
    def compared_with(self) -> str:
        return self.results[0].method if self.baseline is None else self.baseline

    def means(self) -> dict[str, dict[str, float]]:
        """Each method's scores, averaged over the files that have them, and over a sweep."""
        return {
            method: {name: fmean(values) for name, values in _scores(results).items()}
            for (method,), results in _grouped(self.results, "method").items()
        }

    def summary(self) -> list[Standing]:
        """Each method at each mask."""
        groups = _grouped(self.results, "mask", "method")
        return [
            _standing(results, [] if method == base else groups[mask, base])
            for (mask, method), results in groups.items()
            for base in [self.compared_with]
        ]

    def rows(self) -> list[dict[str, Any]]:
        """The results as the CSV file has them."""
        used = {"psnr", "ssim", "nmse", *_scores(self.results)}
        scores = [name for name in COLUMNS if name in used]
        names = ["file", "method", "mask", "acceleration", *scores, "subject", "failure"]
        return [{name: getattr(result, name) for name in names} for result in self.results]

    def to_json(self) -> dict[str, Any]:
        """Plain data. JSON has no infinity, so the PSNR of an exact image is null."""
        return {
            "mask": self.mask,
            "mean": _finite(self.means()),
            "results": [_finite(asdict(result)) for result in self.results],
            "failures": self.failures,
            "baseline": self.compared_with,
            "summary": [_finite(asdict(standing)) for standing in self.summary()],
            "notes": [*self.remarks(), *self.notes],
        }

    def tables(self) -> dict[str, list[Cells]]:
        """For each mask the scores, and for several scans or a chosen baseline the differences."""
        found = {}
        for (mask,), standings in _grouped(self.summary(), "mask").items():
            others = [standing for standing in standings if standing.difference]
            found[mask] = [_score_cells(standings)]
            if others and self._compares(standings[0]):
                found[mask].append(_difference_cells(others, self.compared_with))
        return found

    def remarks(self) -> list[str]:
        """What a reader of the tables has to know."""
        remarks = []
        for each in self.summary():
            sample = f"{each.scans} scan{'s' * (each.scans > 1)} of {each.subjects} subject"
            sample += "s" * (each.subjects > 1)
            if each.spread:
                remarks.append("± is the standard deviation over the scans.")
            if each.difference and self._compares(each):
                remarks.append(
                    f"{sample}: too few for a confidence interval, which needs {FEWEST_SUBJECTS} "
                    "subjects."
                    if each.subjects < FEWEST_SUBJECTS
                    else f"[ ] is the paired 95% confidence interval, from {sample}, resampled by "
                    "subject."
                )
        if any(result.failure for result in self.results):
            remarks.append("A failure counts as a black image, or as the method's worst score.")
        if self.fit_scale:
            remarks.append("Each image was scaled to its reference by least squares.")
        return list(dict.fromkeys(remarks))

    def table(self) -> str:
        """The `tables` and `remarks`, in Markdown."""
        parts = []
        for mask, tables in (found := self.tables()).items():
            parts += [f"Mask: {mask}"] * (len(found) > 1) + [text_table(*cells) for cells in tables]
        return "\n\n".join(filter(None, [*parts, "\n".join(self.remarks())]))

    def _compares(self, standing: Standing) -> bool:
        return standing.scans > 1 or self.baseline is not None


def with_failures_counted(results: Sequence[Result]) -> list[Result]:
    """Make sure that no failure raises a mean. Failures come with the scores of a black image.

    They take the method's worst at that mask where that is worse still. A method that never
    succeeded there has no scores.
    """
    successes = _grouped((result for result in results if not result.failure), "mask", "method")

    def counted(result: Result) -> Result:
        own = _scores(successes.get((result.mask, result.method), []))
        worst: dict[str, Any] = dict.fromkeys(COLUMNS)
        for name, values in own.items():
            if better := COLUMNS[name].better:
                worst[name] = (min if better > 0 else max)(getattr(result, name), *values)
        return replace(result, **worst)

    return [counted(result) if result.failure else result for result in results]


def _grouped(items: Iterable[Any], *keys: str) -> dict[tuple[str, ...], list[Any]]:
    groups: dict[tuple[str, ...], list[Any]] = {}
    for item in items:
        groups.setdefault(tuple(getattr(item, key) for key in keys), []).append(item)
    return groups


def _scores(results: Sequence[Result]) -> dict[str, list[float]]:
    columns = {name: [getattr(result, name) for result in results] for name in COLUMNS}
    known = {name: [v for v in values if v is not None] for name, values in columns.items()}
    return {name: values for name, values in known.items() if values}


def _standing(results: list[Result], baseline: list[Result]) -> Standing:
    scores, differences = _scores(results), {}
    for name in (name for name in scores if COLUMNS[name].better):
        pairs = [
            (0.0 if ours == theirs else ours - theirs, result.subject)
            for result, base in zip(results, baseline, strict=False)
            if (ours := getattr(result, name)) is not None
            and (theirs := getattr(base, name)) is not None
        ]
        if pairs:
            values, subjects = zip(*pairs, strict=True)
            interval = mean_interval(values, subjects) or ()
            differences[name] = Difference(sum(values) / len(values), *interval)
    return Standing(
        results[0].mask,
        results[0].method,
        fmean(result.acceleration for result in results),
        len(results),
        len({result.subject for result in results}),
        sum(bool(result.failure) for result in results),
        {name: fmean(values) for name, values in scores.items()},
        {n: stdev(v) for n, v in scores.items() if len(v) > 1 and all(map(math.isfinite, v))},
        differences,
    )


def _score_cells(standings: list[Standing]) -> Cells:
    names = [name for name in COLUMNS if any(name in each.mean for each in standings)]
    failed = any(each.failed for each in standings)

    def cell(each: Standing, name: str) -> str:
        parts = (each.mean, each.spread) if COLUMNS[name].better else (each.mean,)
        return " ± ".join(format(p[name], COLUMNS[name].format) for p in parts if name in p)

    rows = [
        [each.method, *(cell(each, name) for name in names), f"{each.acceleration:.2f}×"]
        + [f"{each.failed} of {each.scans}"] * failed
        for each in standings
    ]
    return ["Method", *(COLUMNS[n].title for n in names), "Net rate", *["Failed"] * failed], rows


def _difference_cells(standings: list[Standing], baseline: str) -> Cells:
    names = [name for name in COLUMNS if any(name in each.difference for each in standings)]

    def cell(found: Difference | None, style: str) -> str:
        if found is None or found.low is None:
            return format(found.mean, style) if found else ""
        return f"{found.mean:{style}} [{found.low:{style}}, {found.high:{style}}]"

    rows = [
        [each.method, *(cell(each.difference.get(n), f"+{COLUMNS[n].format}") for n in names)]
        for each in standings
    ]
    return [f"Against {baseline}", *(COLUMNS[name].title for name in names)], rows


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items() if each is not None}
    return None if isinstance(value, float) and not math.isfinite(value) else value
