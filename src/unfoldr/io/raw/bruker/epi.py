"""EPI has one long readout for each shot: any navigator, a pause, and then all the echoes."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from unfoldr.io.raw.bruker import geometry
from unfoldr.io.raw.bruker.loops import table
from unfoldr.io.raw.bruker.parameters import Parameters
from unfoldr.io.raw.bruker.samples import Blocks
from unfoldr.io.raw.corrections.ramps import lobe
from unfoldr.io.raw.lines import Lines, Samples
from unfoldr.io.raw.readouts import EchoTrain, Readouts
from unfoldr.io.reading import damaged
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.scan import check_size


def epi_readouts(parameters: Parameters, blocks: Blocks, header: Header) -> Readouts:
    """A line for each echo, without the eddy currents' phase that the scanner has measured."""
    echoes, twice = parameters.count("PVM_EpiNEchoes"), parameters.text("PVM_EpiCombine") == "Yes"
    measured = parameters.text("PVM_EpiTrajAdjYesNo") == "Yes"
    measured &= parameters.text("PVM_EpiTrajAdjMeasured") != "No"
    width = parameters.count("PVM_EpiMatrix", parameters.count("PVM_EncMatrix", 1))
    width = len(parameters.numbers("PVM_EpiTrajAdjkx")) if measured else width
    if echoes * width > blocks.samples or width < 2:
        raise damaged(f"its readouts of {blocks.samples} do not hold {echoes} echoes of {width}")
    check_size(len(blocks.gains), (echoes, width))
    lines = table(parameters, blocks, echoes, twice)
    lines["address"], lines["samples"] = np.arange(len(lines)), width
    lines["reversed"] = lines["address"] % echoes % 2

    # Both polarities follow one curve in time, from opposite ends of the same whole steps.
    k = parameters.numbers("PVM_EpiTrajAdjkx") if measured else _nominal(parameters, width)
    last = int(k.max())
    centre = (last + 1) // 2
    if measured and parameters.number("PVM_EpiReadAsym", 0) and parameters.version >= (360,):
        centre = min(parameters.count("PVM_EpiReadCenter"), last)
    axes = geometry.encodings(parameters, lines, (-centre, last - centre))
    geometry.place(parameters, lines, axes, _leaves_read_offset(parameters))

    eddy = parameters.each("PVM_EpiTrajAdjb0", width, 0) if measured else np.zeros(width)
    kx = np.array([k, last - k]) - centre
    # The view moves along x here, since resampling the ramps will crop it.
    moved = 2 * np.pi * lines["offset"][0, 0] * kx
    phases = np.exp(1j * (moved + np.array([-eddy, eddy - eddy[-1]])))[np.arange(echoes) % 2]
    lines["offset"][:, 0] = 0

    @lru_cache(maxsize=1)
    def shot(block: int) -> Samples:
        train = blocks.read(block)[:, -echoes * width :].reshape(-1, echoes, width)
        return np.asarray(train * phases, np.complex64)

    def fetch(lines: Lines) -> Iterator[Samples]:
        return (shot(at // echoes)[:, at % echoes] for at in lines["address"].tolist())

    spacing = parameters.number("PVM_EpiEchoSpacing", 0)
    lines["dwell"] = 1000 * spacing / width
    return Readouts(lines, fetch, axes, header, epi=EchoTrain(kx[0], kx[1], spacing))


def _nominal(parameters: Parameters, width: int) -> NDArray[np.float64]:
    """The k of each sample if none was measured. They fill the lobe, a step apart on its top."""
    ramp, flat = parameters.number("PVM_EpiRampTime"), parameters.number("PVM_EpiPlateau")
    sine = parameters.text("PVM_EpiRampForm").startswith("Sin")
    k = lobe((ramp, flat, ramp, 0, flat + 2 * ramp), width, 1, sine)
    return np.asarray((k - k[0]) / np.diff(k).max())


def _leaves_read_offset(parameters: Parameters) -> bool:
    """Older versions oversample the readout until it holds the offset, and shift the image later.

    In ParaVision 360 3.6 the samples are centred already, with no such margin.
    """
    margin = parameters.number("PVM_Fov") * (parameters.number("PVM_AntiAlias", 1) - 1) / 2
    within = abs(parameters.number("ACQ_read_offset", 0)) <= 1.01 * margin
    return within and parameters.version < (360, 3, 6)
