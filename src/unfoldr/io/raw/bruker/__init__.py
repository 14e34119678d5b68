"""Bruker ParaVision 5 to 360: a folder with ``acqp``, ``method``, and ``fid`` or a job's file."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.assembly import assemble
from unfoldr.io.raw.bruker import geometry
from unfoldr.io.raw.bruker.epi import epi_readouts
from unfoldr.io.raw.bruker.header import read_header
from unfoldr.io.raw.bruker.loops import table
from unfoldr.io.raw.bruker.parameters import Parameters
from unfoldr.io.raw.bruker.samples import Blocks
from unfoldr.io.raw.lines import Lines, Samples
from unfoldr.io.raw.readouts import Readouts
from unfoldr.io.reading import Choices
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.scan import Scan


def read_bruker(path: Path, choices: Choices, resources: ExitStack) -> Scan:
    folder = path.parent.resolve()
    parameters = Parameters.read(folder / "acqp", folder / "method")
    _check_supported(parameters)
    if choices.trajectory is not None:
        raise UnfoldrError("A Cartesian Bruker scan takes no trajectory.", "Leave it out.")
    blocks = Blocks.of(resources.enter_context(path.open("rb")), parameters, path.name != "fid")
    read = epi_readouts if "PVM_EpiNEchoes" in parameters else _plain_readouts
    readouts = read(parameters, blocks, read_header(parameters, folder))
    scan = assemble(readouts, resources, Choices())
    return geometry.upright(scan, parameters, readouts.encodings)


def _plain_readouts(parameters: Parameters, blocks: Blocks, header: Header) -> Readouts:
    lines = table(parameters, blocks)
    lines["centre"] = centre = geometry.echo_centre(parameters, blocks.samples)
    lines["dwell"] = 1000 * parameters.number("PVM_AcquisitionTime", 0) / blocks.samples

    def fetch(lines: Lines) -> Iterator[Samples]:
        return map(blocks.read, lines["address"].tolist())

    axes = geometry.encodings(parameters, lines, (-centre, blocks.samples - 1 - centre))
    geometry.place(parameters, lines, axes, read_offset=False)
    return Readouts(lines, fetch, axes, header)


def image_suffix(folder: Path) -> str:
    """One NIfTI volume cannot place several packages of slices, which every localiser has."""
    return ".dcm" if Parameters.read(folder / "method").count("PVM_NSPacks", 1) > 1 else ".nii.gz"


def _check_supported(parameters: Parameters) -> None:
    program = parameters.text("PULPROG").lower()
    kinds = {
        "spectroscopy": "Spectroscopic" in parameters.text("ACQ_dim_desc"),
        "neither 2-D nor 3-D": parameters.count("ACQ_dim") not in (2, 3),
        "spiral": "PVM_SpiralNbOfInterleaves" in parameters or "spiral" in program,
        "radial": "NPro" in parameters or program.startswith(("ute", "zte")),
        "self-gated": parameters.text("SelfGating") == "Yes" or program.startswith("igflash"),
        "multiband": parameters.number("PVM_MbEncNBands", 1) > 1,
    }
    if kind := next((kind for kind, found in kinds.items() if found), None):
        raise UnfoldrError(
            f"This {parameters.sequence or 'Bruker'} scan is {kind}, which cannot be read from "
            "Bruker's files.",
            "Give a Cartesian 2-D or 3-D imaging scan, or use ParaVision's own image.",
        )
