"""The loops of a sequence, which say what line of what image each block holds."""

import math

import numpy as np
from numpy.typing import NDArray

from unfoldr.io.raw.bruker.parameters import Parameters
from unfoldr.io.raw.bruker.samples import Blocks
from unfoldr.io.raw.lines import LINE, MAX_LINES, Lines, Role
from unfoldr.io.reading import damaged

_PLAINLY_MORE = 0.1  # A correlation that noise and decay do not add.


def table(
    parameters: Parameters, blocks: Blocks, echo_train: int = 0, twice: bool = False
) -> Lines:
    """The lines in the order of the file, with their counters. An address is that of a block.

    From fast to slow, the loops are: a train of lines, the objects (slices, echo images, movie
    frames, diffusion weightings), the trains, and the repetitions.

    Args:
        parameters: The scan's.
        blocks: Its samples, whose size is checked before the table is made.
        echo_train: In EPI, the number of lines that share a block.
        twice: Whether it reads each line in both directions.
    """
    ky, kz = _steps(parameters)
    steps = min(parameters.count("PVM_EncGenTotalSteps", len(ky)), len(ky))
    if twice:
        ky, kz, steps = ky.repeat(2), kz.repeat(2), 2 * steps
    train, shared = echo_train or _train(parameters, steps), echo_train or 1
    if steps % train:
        raise damaged(f"its {steps} lines are no whole number of trains of {train}")
    objects, repetitions = parameters.count("NI"), parameters.count("NR", 1)
    count = repetitions * steps * objects // shared
    outer, inner = parameters.count("NAE", 1), parameters.count("NA", 1)
    if blocks.size != count * outer * inner * blocks.stride:
        outer = inner = 1  # The averages are summed, as they are in all but ParaVision 6's jobs.
    blocks.check(count * outer * inner, shared)

    shape = repetitions, outer, steps // train, inner, objects, train
    repetition, experiment, group, average, turn, place = np.indices(shape, sparse=True)
    lines: Lines = np.zeros(shape, LINE)
    # A table that is longer than one repetition runs on through the next.
    step = (repetition * steps + group * train + place) % len(ky)
    lines["ky"], lines["kz"] = ky[step], kz[step]
    lines["repetition"], lines["average"] = repetition, experiment * inner + average
    for counter, values in _objects(parameters, objects).items():
        lines[counter] = values[turn]
    period = parameters.number("PVM_RepetitionTime", 0)
    lines["clock"] = repetition * parameters.number("PVM_ScanTime", 0) / repetitions
    lines["clock"] += group * period + turn * (period - parameters.number("PackDel", 0)) / objects
    lines["trigger"] = lines["time"] * period
    lines = lines.reshape(-1)
    lines["address"] = np.arange(len(lines)) // shared
    lines["role"], lines["coils"], lines["samples"] = Role.IMAGE, len(blocks.gains), blocks.samples
    if not echo_train and train > 1 and lines["echo"].any():
        _untangle_echoes(lines, blocks, train)
    if parameters.text("EchoAcqMode") == "allEchoes":
        lines["reversed"] = lines["echo"] % 2
    return lines


def _untangle_echoes(lines: Lines, blocks: Blocks, train: int) -> None:
    """Bruker's sequences finish a train for each echo image; others take each line's echoes first.

    Nothing in the header tells which. In the right order, a line is most like its next echo.
    """
    echoes = int(lines["echo"].max()) + 1
    runs = lines.reshape(-1, echoes * train)
    if (runs["echo"] != np.arange(echoes).repeat(train)).any():
        return
    central = runs[np.hypot(runs["ky"], runs["kz"]).min(1).argmin()]
    samples = np.array([blocks.read(at).ravel() for at in central["address"].tolist()], complex)
    units = samples / np.linalg.norm(samples, axis=1, keepdims=True).clip(1e-30)
    trains_first = np.arange(echoes * train)
    echoes_first = trains_first.reshape(train, echoes).T.ravel()
    usual, other = (
        abs((units[at[train:]].conj() * units[at[:-train]]).sum(1)).mean()
        for at in (trains_first, echoes_first)
    )
    if other > usual + _PLAINLY_MORE:
        runs["address"] = runs["address"][:, echoes_first]


def _steps(parameters: Parameters) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """The signed ky and kz of each line. Before ParaVision 360, all ky are taken at each kz."""
    three_d = parameters.count("ACQ_dim") == 3
    if "PVM_EncGenSteps1" in parameters:
        ky = parameters.numbers("PVM_EncGenSteps1")
        kz = parameters.each("PVM_EncGenSteps2", len(ky)) if three_d else np.zeros(len(ky))
    else:
        ky = parameters.numbers("PVM_EncSteps1")
        kz = parameters.numbers("PVM_EncSteps2") if three_d else np.zeros(1)
        if len(ky) * len(kz) > MAX_LINES:
            raise damaged(f"it claims {len(ky):,} lines in each of {len(kz):,} partitions")
        ky, kz = np.tile(ky, len(kz)), np.repeat(kz, len(ky))
    return np.rint(ky).astype(np.int32), np.rint(kz).astype(np.int32)


def _train(parameters: Parameters, steps: int) -> int:
    """How many lines of one image follow each other. ParaVision 360 leaves its factor at 1."""
    if parameters.version < (360,):
        return parameters.count("ACQ_phase_factor", 1)
    if parameters.text("AngioMode") == "Yes":
        return max(steps // parameters.count("PVM_EncGenLoopOuter", 1), 1)
    if "Nsegments" in parameters:  # As FISP calls them.
        return max(steps // parameters.count("Nsegments"), 1)
    names = "ACQ_phase_factor", "ACQ_rare_factor", "PVM_RareFactor"
    return max(parameters.count(name, 1) for name in names)


def _objects(parameters: Parameters, count: int) -> dict[str, NDArray[np.intp]]:
    """The counters of the objects, in the order in which they are acquired.

    Their numbers run fastest through echo images or movie frames, and then through the slices.
    Whatever else there is, such as diffusion weightings, makes sets.
    """
    order = parameters.each("ACQ_obj_order", count).astype(np.intp)
    slices, frames = parameters.count("NSLICES"), parameters.count("PVM_NMovieFrames", 1)
    inner = math.gcd(count // slices, parameters.count("ACQ_n_echo_images", 1))
    if inner == 1:  # Not every method fills that in.
        inner = math.gcd(count // slices, max(frames, parameters.count("PVM_NEchoImages", 1)))
    if count % (slices * inner) or not np.array_equal(np.sort(order), np.arange(count)):
        raise damaged(f"its ACQ_obj_order does not list {count} images of {slices} slices")
    counters = np.unravel_index(order, (count // (slices * inner), slices, inner))
    return dict(zip(("set", "slice", "time" if frames == inner else "echo"), counters, strict=True))
