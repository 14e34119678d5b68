"""The arguments of `evaluate`, checked and named: the scans, and what competes on them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from unfoldr.core.devices import Device
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.saved import SAVED_SUFFIXES, saved_pictures
from unfoldr.io.scans import find_scans
from unfoldr.models.loading import ModelSource
from unfoldr.mri.data.scan import Scan
from unfoldr.options.groups import MethodSource, Name, listed
from unfoldr.options.methods import entry as method_entry
from unfoldr.pipeline.bench.masks import Undersampling
from unfoldr.pipeline.catalogue import choose
from unfoldr.pipeline.method import Method
from unfoldr.pipeline.stages.open import Source, to_numpy

Entry = Path | NDArray[Any]

_RATE = "{accel}"


@dataclass(frozen=True)
class SavedPictures:
    """What another program made: the candidates for each mask's name and scan's name."""

    place: str
    found: dict[tuple[str, str], list[Entry]]

    def of(self, mask: str, scan: str) -> Entry:
        if len(found := self.found[mask, scan]) != 1:
            raise UnfoldrError(
                f"{self.place} has {len(found) or 'no'} images named like {scan}.",
                f"Put one there, ending in one of {', '.join(SAVED_SUFFIXES)}.",
            )
        return found[0]


def named_scans(source: object) -> dict[str, Entry]:
    """Files by their names, and arrays by their keys or their places in a list."""
    pairs: list[tuple[str, Entry]] = []
    if isinstance(source, Mapping):
        pairs = [(str(name), _entry(each)) for name, each in source.items()]
    else:
        for at, each in enumerate(listed(source)):
            if isinstance(entry := _entry(each), Path):
                pairs += [(file.name, file) for file in find_scans(entry)]
            else:
                pairs.append((f"array{at}" if each is not source else "array", entry))
    if not pairs:
        raise UnfoldrError("There are no scans to score.", "Give a file, a folder or an array.")
    if (most := Counter(name for name, _ in pairs).most_common(1)[0])[1] > 1:
        raise UnfoldrError(f"Two scans are called {most[0]}.", "Give them in a dict, by name.")
    return dict(pairs)


def named_methods(
    methods: Mapping[str, MethodSource] | Sequence[MethodSource],
    models: Sequence[ModelSource],
    device: Device,
    settings: Mapping[str, Any],
) -> dict[str, Method]:
    """Each under its key or name. Callables that share one are numbered; models take their path.

    The `settings` go to the methods that take them.
    """

    def tuned(method: MethodSource) -> Method:
        takes = method_entry(method).takes if method and isinstance(method, str) else ()
        return choose(method, device=device, **{k: v for k, v in settings.items() if k in takes})

    named: dict[str, Method] = {}
    if isinstance(methods, Mapping):
        named = {name: tuned(each) for name, each in methods.items()}
    else:
        unique = {each.lower() if isinstance(each, str) else id(each): each for each in methods}
        seen: Counter[str] = Counter()
        for method in map(tuned, unique.values()):
            seen[name := method.name] += 1
            named[f"{name} ({seen[name]})" if seen[name] > 1 else name] = method
    trained = {
        str(getattr(model, "path", model)): choose(model=model, device=device) for model in models
    }
    taken = [*named, *(method.name for method in trained.values())]
    for path, method in trained.items():
        named[method.name if taken.count(method.name) == 1 else f"model {path}"] = method
    return named


def named_images(
    images: Mapping[str, Source], scans: Sequence[str], masks: Mapping[str, Undersampling]
) -> dict[str, SavedPictures]:
    """Find every image now, so that a wrong folder costs no work."""
    named = {}
    for name, source in images.items():
        with about(f"--images {name}"):
            entry = _entry(source)
            places = {
                label: Path(str(entry).replace(_RATE, str(mask.accel)))
                if isinstance(entry, Path)
                else entry
                for label, mask in masks.items()
            }
            if len(set(map(str, places.values()))) < len(places):
                raise UnfoldrError(
                    "Each mask of a sweep needs images of its own.",
                    f"Put {_RATE} in the path where the rate stands, as in pictures/{_RATE}.",
                )
            found = {
                (label, scan): files
                for label, place in places.items()
                for scan, files in _pictures(place, scans).items()
            }
            named[str(name)] = SavedPictures(str(entry), found)
    return named


def subject_key(scan: Scan, name: str, pattern: re.Pattern[str] | None) -> tuple[str, str]:
    """Equal for the scans of one person. It may be their identity, and must reach no output."""
    if pattern is None:
        recorded = scan.subject or scan.header.patient.get("id")
        return ("recorded", recorded) if recorded else ("file", name)
    if not (match := pattern.search(name)):
        raise UnfoldrError(
            f"--subject {pattern.pattern} matches nothing in the name.", "Match every scan's name."
        )
    return "named", match[1 if pattern.groups else 0]


def _entry(given: Source) -> Entry:
    return Path(given) if isinstance(given, Name) else to_numpy(given)


def _pictures(place: Entry, scans: Sequence[str]) -> dict[str, list[Entry]]:
    """An image has its scan's whole name, or its stem if no other scan shares that."""
    if isinstance(place, Path) and not place.exists():
        raise UnfoldrError(f"{place} does not exist.", "Give the folder of the images.")
    if not isinstance(place, Path) or not place.is_dir():
        if len(scans) > 1:
            raise UnfoldrError("It is one image for several scans.", "Give a folder of them.")
        return {scans[0]: [place]}
    files, stems = saved_pictures(place), Counter(Path(scan).stem for scan in scans)
    by_stem = {stem: files.get(stem, []) for stem, count in stems.items() if count == 1}
    found = {scan: files.get(scan) or by_stem.get(Path(scan).stem, []) for scan in scans}
    if not any(found.values()):
        raise UnfoldrError(
            f"{place} has no images named like the scans, such as {Path(scans[0]).stem}.npy.",
            f"Name each like its scan, ending in one of {', '.join(SAVED_SUFFIXES)}.",
        )
    return {scan: [*files] for scan, files in found.items()}
