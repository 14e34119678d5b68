"""The matrix of a scan and the places of its slices, as ParaVision's own images have them."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from unfoldr.io.raw.bruker.parameters import Parameters
from unfoldr.io.raw.lines import Lines
from unfoldr.io.raw.readouts import Encoding, Encodings
from unfoldr.io.reading import damaged
from unfoldr.mri.data.header import Timing
from unfoldr.mri.data.scan import MAX_SIDE, Scan

FLIPS = -1, -1, 1
"""The image runs against the readout and phase gradients. Partitions have theirs negated."""

_TO_LPS = np.array([-1, -1, 1])


def echo_centre(parameters: Parameters, samples: int) -> int:
    """The sample at kx = 0. An echo with no room for its long side counts as nearer the middle."""
    stated = round(samples * parameters.number("PVM_EchoPosition", 50) / 100 - 1e-3)
    grid = round(parameters.number("PVM_Matrix") * parameters.number("PVM_AntiAlias", 1))
    grid = max(grid, samples)
    return max(min(max(stated, samples - (grid + 1) // 2), grid // 2), 1)


def encodings(parameters: Parameters, lines: Lines, reach: tuple[int, int]) -> Encodings:
    """For readouts that `reach` from one kx to another.

    What is left out for interpolation is padding. Partial Fourier shows in the limits.
    """
    count = parameters.count("ACQ_dim")
    sizes, views, oversampling = (
        parameters.each(name, count, default)
        for name, default in (("PVM_Matrix", None), ("PVM_Fov", None), ("PVM_AntiAlias", 1))
    )
    if min(sizes.min(), oversampling.min()) < 1 or (sizes * oversampling).max() > MAX_SIDE:
        raise damaged(f"its matrix of {'×'.join(f'{n:g}' for n in sizes * oversampling)} is absurd")
    if not 1e-3 < views.min() <= (views * oversampling).max() < 1e5:
        raise damaged("its field of view is absurd")
    kx = np.array(reach)
    axes = []
    for k, size, view, factor in zip(
        (kx, lines["ky"], lines["kz"]), sizes, views, oversampling, strict=False
    ):
        grid, first, last = round(size * factor), int(k.min()), int(k.max())
        if last - first > 2 * grid:
            raise damaged(f"its lines span {last - first + 1:,} steps of a matrix of {grid}")
        encoded = max(-2 * first, 2 * last + 1)
        limits = None if k is kx else (first, last)
        axes.append(Encoding(encoded, int(size), view * grid / int(size), view, limits=limits))
    thickness = parameters.number("PVM_SliceThick", 0)
    return axes[0], axes[1], [*axes, Encoding(1, 1, thickness, thickness)][2]


def place(parameters: Parameters, lines: Lines, axes: Encodings, read_offset: bool) -> None:
    """Give the `lines` their positions, directions, offsets and diffusion weightings.

    Args:
        parameters: The scan's.
        lines: Its table, which is edited.
        axes: Its matrix.
        read_offset: Whether the receiver's frequency has left the offset along x to be made.
    """
    count, three_d = parameters.count("NSLICES"), parameters.count("ACQ_dim") == 3
    names = "ACQ_read_offset", "ACQ_phase1_offset", "ACQ_slice_offset"
    centres = np.stack([parameters.each(name, count, 0) for name in names], 1)
    # The view's centre is half its size from the first voxel. From ParaVision 6, that of a slab is
    # midway between its first and last partitions.
    shown, pixel = np.array([(axis.shown, axis.pixel) for axis in axes]).T
    between = not three_d or parameters.version >= (6,)
    middle = (shown // 2 - (shown - [0, 0, between]) / 2) * pixel
    views = [axis.encoded_fov or 1 for axis in axes]
    offsets = (centres * FLIPS * [read_offset, True, three_d] + middle) / views
    if parameters.version < (6,):  # It moves its images by whole voxels, and ours overlay them.
        grids = [axis.grid for axis in axes]
        offsets = np.rint(offsets * grids) / grids
    directions = _directions(parameters, count)
    positions = ((centres + middle * FLIPS)[:, None] @ directions)[:, 0]
    _weigh(parameters, lines, directions)
    turned = _turned_alone(parameters, axes)
    directions[turned] = directions[turned][:, [1, 0, 2]]
    for field, values in ("offset", offsets), ("position", positions), ("directions", directions):
        lines[field] = values[lines["slice"]]


def upright(scan: Scan, parameters: Parameters, axes: Encodings) -> Scan:
    """With the readout down the image where the scanner shows it so."""
    if _vertical(parameters).all():
        swap = {"kx": "ky", "ky": "kx"}
        return replace(scan, order=tuple(swap.get(name, name) for name in scan.order))
    if (turned := _turned_alone(parameters, axes)).any():
        scan = replace(scan, header=replace(scan.header, timing=Timing()))  # It runs along x.
        return scan.changed(lambda plane, at: plane.transposed() if turned[at["slice"]] else plane)
    return scan


def _directions(parameters: Parameters, count: int) -> NDArray[np.float64]:
    """Each slice's gradients in LPS, as rows. Zeros leave the scan unplaced.

    ``ACQ_grad_matrix`` is in the order of acquisition, and in the subject's frame until ParaVision
    360 puts it in the magnet's. The method's matrices stay in the subject's, however it lies.
    """
    if parameters.version >= (360,):
        name, order = "PVM_SPackArrGradOrient", _packages(parameters)
    else:
        name = "ACQ_grad_matrix"
        order = np.argsort(parameters.each("PVM_ObjOrderList", count, 0), kind="stable")
    values = parameters.numbers(name, 0)
    if len(values) != 9 and len(values) < 9 * (order.max() + 1):
        return np.zeros((count, 3, 3))
    return np.asarray(np.resize(values, (order.max() + 1, 3, 3))[order] * _TO_LPS)


def _weigh(parameters: Parameters, lines: Lines, directions: NDArray[np.float64]) -> None:
    """The weightings run along the sets, or in EPI along the repetitions."""
    if "PVM_DwEffBval" not in parameters or parameters.text("PVM_DwDirectScale") == "Yes":
        return  # Directly scaled gradients are not given along the slice's axes.
    values = parameters.numbers("PVM_DwEffBval")
    vectors = parameters.each("PVM_DwGradVec", 3 * len(values), 0).reshape(-1, 3)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
    at = lines["set" if lines["set"].any() else "repetition"] % len(values)
    lines["diffusion"][:, 0] = values[at]
    lines["diffusion"][:, 1:] = (units[at, None] @ directions[lines["slice"]])[:, 0]


def _packages(parameters: Parameters) -> NDArray[np.intp]:
    """The package of each slice."""
    count = parameters.count("NSLICES")
    sizes = parameters.numbers("PVM_SPackArrNSlices", count).astype(int)
    if sizes.min() < 0 or sizes.sum() != count:
        raise damaged(f"its slice packages do not hold its {count} slices")
    return np.repeat(np.arange(len(sizes)), sizes)


def _vertical(parameters: Parameters) -> NDArray[np.bool_]:
    """The slices whose readout runs down a radiologist's screen."""
    planes, reads = (parameters.text(f"PVM_SPackArr{it}Orient").split() for it in ("Slice", "Read"))
    pairs = enumerate(zip(planes, reads, strict=False))
    down = [at for at, pair in pairs if pair[1] == "H_F" or pair == ("axial", "A_P")]
    return np.isin(_packages(parameters), down)


def _turned_alone(parameters: Parameters, axes: Encodings) -> NDArray[np.bool_]:
    """The slices of a localiser that are transposed among others, which needs square planes."""
    (x, y, z), vertical = axes, _vertical(parameters)
    square = (x.grid, x.kept, x.pixel) == (y.grid, y.kept, y.pixel) and z.encoded == 1
    return vertical & (square and not vertical.all())
