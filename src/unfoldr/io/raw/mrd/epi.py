"""What ISMRMRD says of an echo train, and of diffusion weighting."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.io.raw.corrections.ramps import lobe
from unfoldr.io.raw.lines import Lines, Role, commonest, having, image_lines, numbered, zigzags
from unfoldr.io.raw.mrd.header import Node, damaged_header
from unfoldr.io.raw.readouts import EchoTrain
from unfoldr.io.raw.siemens import diffusion_of

_TIMES = "rampUpTime", "flatTopTime", "rampDownTime", "acqDelayTime"
_MATRIX, _VIEW = "encodedSpace/matrixSize", "encodedSpace/fieldOfView_mm"
_COUNTERS = "repetition", "set", "phase", "average", "contrast", "segment"
_WEIGHTING = "bvalue", *(f"gradientDirection/{axis}" for axis in ("rl", "ap", "fh"))


def is_epi(xml: Node, encoding: Node, lines: Lines) -> bool:
    declared = (
        encoding.text("trajectory").lower(),
        encoding.text("trajectoryDescription/identifier").lower().removeprefix("conventional"),
        xml.text("sequenceParameters/sequence_type").lower(),
    )
    navigated = bool(having(lines, Role.POLARITY).any())
    return "epi" in declared or (navigated and zigzags(image_lines(lines)))


def echo_train(xml: Node, encoding: Node, lines: Lines, heads: NDArray[Any]) -> EchoTrain:
    """Also gives the lines their diffusion weighting, and the shift that the receiver follows."""
    stated = {
        each.text("name"): value
        for kind in ("Long", "Double")
        for each in encoding.all(f"trajectoryDescription/userParameter{kind}")
        for value in each.numbers("value")
    }
    up, flat, down, delay = (stated.get(name, -1.0) for name in _TIMES)
    if "acqDelayTime" not in stated:
        delay = max(up + flat + down - _duration(stated, lines), 0) / 2
    samples, steps = commonest(image_lines(lines)["samples"]), encoding.matrix(_MATRIX)[0]
    kx = lobe((up, flat, down, delay, _duration(stated, lines)), samples, steps)
    # Only Siemens' images run against the readout's direction.
    siemens = "siemens" in xml.text("acquisitionSystemInformation/systemVendor").lower()
    lines["tuned"] = (heads["position"] * heads["read_dir"]).sum(1) * (1 if siemens else -1)

    spaces, step = heads["encoding_space_ref"][having(lines, Role.REFERENCE)], 1.0
    if len(spaces) and (theirs := xml.all("encoding")[spaces[0]].xyz(_VIEW)[0]) > 0:
        step = encoding.xyz(_VIEW)[0] / theirs or 1.0
    (spacing, *_) = *xml.numbers("sequenceParameters/echo_spacing"), 0.0
    spacing = spacing or (up + flat + down) / 1000
    return EchoTrain(kx, None, spacing, step, _weigh(xml, lines, heads))


def _duration(stated: dict[str, float], lines: Lines) -> float:
    image = image_lines(lines)
    return commonest(image["samples"]) * (stated.get("dwellTime") or float(image["dwell"][0]))


def _weigh(xml: Node, lines: Lines, heads: NDArray[Any]) -> bool:
    """The header lists the weightings along a counter. Siemens' converter has them in the lines."""
    listed = xml.all("sequenceParameters/diffusion")
    name = xml.text("sequenceParameters/diffusionDimension").lower() or "repetition"
    if not listed:
        lines["diffusion"] = diffusion_of(heads["user_int"] % 2**16)
        return bool(xml.all("sequenceParameters/diffusionDimension"))
    counters = {f"user_{at}": values for at, values in enumerate(heads["idx"]["user"].T)}
    counters |= {each: heads["idx"][each] for each in _COUNTERS}
    image = having(lines, Role.IMAGE)
    if name not in counters or counters[name][image].max() >= len(listed):
        raise damaged_header(f"its {len(listed)} b-values do not cover the counter {name[:20]!a}")
    table = np.array([[sum(each.numbers(path)) for path in _WEIGHTING] for each in listed])
    lines["diffusion"][image] = table[counters[name][image]]
    if name not in ("repetition", "set", "phase", "average"):
        lines["set"], lines["user"] = numbered(lines["set"], counters[name]), 0
        lines["echo"] *= name != "contrast"
    return True
