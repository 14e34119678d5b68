"""BIDS's pair of NIfTI files for a complex picture: its magnitude and its phase."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.image import Image

_AFTER_PART = r"(proc|space|split|recording|chunk|res|den|label|desc)-.*|[^-]*"


def part_names(path: Path) -> tuple[Path, Path]:
    """BIDS's names for the magnitude and the phase of a picture that would be called `path`."""
    if not (name := re.fullmatch(r"(.*)(\.nii(?:\.gz)?)", path.name, re.IGNORECASE | re.DOTALL)):
        raise UnfoldrError(
            f"A magnitude and phase pair is NIfTI, and {path.name} is not.",
            "End its name in .nii.gz or .nii.",
        )
    words = [word for word in name[1].split("_") if not word.startswith("part-")]
    # In a BIDS name the entities have an order, and a suffix such as T1w comes after them.
    later = (at for at, word in enumerate(words) if at and re.fullmatch(_AFTER_PART, word))
    at = next(later, len(words)) if name[1].startswith("sub-") else len(words)
    magnitude, phase = (
        path.with_name("_".join([*words[:at], f"part-{part}", *words[at:]]) + name[2])
        for part in ("mag", "phase")
    )
    return magnitude, phase


def image_parts(image: Image) -> tuple[Image, Image]:
    """The magnitude of a complex image, and its phase in radians."""
    magnitude, phase = (
        replace(image, pixels=pixels, provenance={**image.provenance, "part": part})
        for part, pixels in (("mag", abs(image.pixels)), ("phase", np.angle(image.pixels)))
    )
    return magnitude, phase
