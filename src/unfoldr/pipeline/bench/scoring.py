"""Score every method on a scan at every mask, and keep the results over many scans."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from unfoldr.errors import UnfoldrError, in_a_line
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.data.multiband import check_single_band
from unfoldr.mri.data.scan import Scan
from unfoldr.pipeline.bench.entries import SavedPictures
from unfoldr.pipeline.bench.masks import Undersampling
from unfoldr.pipeline.bench.running import plain_image
from unfoldr.pipeline.bench.trials import HeldOutTrial, ReferenceTrial, Scores
from unfoldr.pipeline.method import Method
from unfoldr.report.comparison import Result
from unfoldr.report.exhibits import Exhibit
from unfoldr.tasks.data.slices import is_full

AS_MEASURED = "as measured"

Trial = ReferenceTrial | HeldOutTrial


@dataclass
class Findings:
    """What was found on one scan."""

    results: list[Result] = field(default_factory=list)
    exhibits: list[Exhibit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    errors: list[UnfoldrError] = field(default_factory=list)


@dataclass(frozen=True)
class Bench:
    """The rules that hold for every scan. Without `masks`, a full scan gets the usual one."""

    contestants: Mapping[str, Method | SavedPictures]
    masks: Mapping[str, Undersampling]
    lesions: bool = False
    fit_scale: bool = False

    @property
    def sweep(self) -> Mapping[str, Undersampling]:
        return self.masks or {str(MaskSpec()): MaskSpec()}

    def score(self, scan: Scan, name: str, subject: int, exhibit: bool) -> Findings:
        """A method that fails gets the scores of a black image, and the others go on."""
        check_single_band(scan)
        found = Findings()
        for mask, trial in self._trials(scan, name).items():
            shown = Exhibit(name, mask, scan.header.simulated) if exhibit else None
            if shown and trial.reference:
                shown.add(None, trial.reference)
            for label, contestant in self.contestants.items():
                result = Result(name, label, trial.acceleration, mask=mask, subject=subject)
                who, notes = f"{label} at {mask}" if len(self.sweep) > 1 else label, list[str]()
                try:
                    image, scores = _attempt(trial, contestant, result, notes.append)
                except UnfoldrError as error:
                    found.errors.append(UnfoldrError(f"{who}: {error.cause}", error.remedy))
                    found.errors[-1].__cause__ = error.__cause__
                    result, scores = replace(result, failure=error.cause), trial.blank
                else:
                    found.notes += [f"{name}: {who}: {note}" for note in notes]
                    if shown:
                        shown.add(label, image)
                found.results.append(replace(result, **scores))  # type: ignore[arg-type]
            found.exhibits += [shown] if shown and shown.pictures else []
        return found

    def _trials(self, scan: Scan, name: str) -> dict[str, Trial]:
        states = [(bool(plane.samples.any()), is_full(plane)) for plane in scan]
        if not any(signal for signal, _ in states):
            raise UnfoldrError("The scan holds only zeros.", "Score a scan with signal.")
        if all(full for _, full in states):
            reference = plain_image(scan)
            return {
                label: ReferenceTrial(scan, reference, mask, name, self.lesions, self.fit_scale)
                for label, mask in self.sweep.items()
            }
        for option, given in (("--lesions", self.lesions), ("--fit-scale", self.fit_scale)):
            if given:
                raise UnfoldrError(f"{option} needs a fully sampled scan.", "Leave it out.")
        if self.masks:
            raise UnfoldrError(
                "The scan is undersampled already, so it has no reference to score a mask against.",
                "Give a full scan, or leave out the mask's options to score on held-out samples.",
            )
        return {AS_MEASURED: HeldOutTrial(scan)}


def _attempt(
    trial: Trial, contestant: Method | SavedPictures, case: Result, note: Callable[[str], None]
) -> tuple[Image, Scores]:
    """Whatever a method raises is its own failure, since it may be anybody's code."""
    try:
        if isinstance(contestant, Method):
            return trial.run(contestant)
        if isinstance(trial, HeldOutTrial):
            raise UnfoldrError(
                "The scan is undersampled, so it has no reference to score saved images against.",
                "Give the fully sampled scan, with the options of the mask.",
            )
        return trial.judge(contestant.of(case.mask, case.file), note)
    except UnfoldrError:
        raise
    except Exception as error:
        raise UnfoldrError(
            f"It raised {in_a_line(error, 300)}", "Call it on this scan by itself to see where."
        ) from error
