"""Check the reading of an array against its samples: is it centred Cartesian k-space at all?

Each test refuses on evidence against that, never for want of evidence. So noise, a point source
and a few samples all pass.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from unfoldr.core.filters import blur, divided, peak_of, power, total_power
from unfoldr.core.fourier import fft, ifft, positions, resize
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.arrays import is_rounded
from unfoldr.mri.data.centring import centred
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.scan import Position, Scan

_PLANES = 3
_WANDER = 6  # Field errors and gradient delays move an echo by up to this many samples.
_LEAST_SIDE = 32  # Smaller arrays hold too little evidence.


@torch.no_grad()
def examined(scan: Scan, guessed: bool) -> Scan:
    """`scan` centred on its peak, with a note of how it was read.

    Only axes that were `guessed` are checked. The user's own word overrides every test.
    """
    planes = [plane.to(torch.device("cpu")) for plane in scan.survey(_PLANES)]
    reading = _reading(scan)
    scan = replace(scan, header=replace(scan.header, notes=(f"{reading}.", *scan.header.notes)))
    peak = max(peak_of(plane.samples) for plane in planes)
    if not 0 < peak < torch.inf:
        return scan
    planes = [replace(plane, samples=divided(plane.samples, peak)) for plane in planes]
    energies = torch.stack([total_power(plane.samples) for plane in planes])
    energy, strongest = energies.amax(0), planes[int(energies.sum((1, 2)).argmax())]
    if guessed:
        _check_kspace(energy, strongest, reading)
    scan = centred(scan, planes, energy)
    if guessed:
        _check_axes(scan, strongest, reading)
    return scan.mapped(_without_gaps) if _has_only_rounded_gaps(strongest) else scan


def _has_only_rounded_gaps(plane: KSpace) -> bool:
    """Whether its zeros were measured: unlike undersampling, rounding spares strong regions."""
    if not plane.has_gaps or not is_rounded(plane.samples):
        return False
    powers = power(plane.samples)
    strong = powers.mean(0) > 4**2 * powers[powers > 0].min()
    around = max_pool2d(strong[None].float(), 3, 1, 1)[0] > 0
    return bool(around.any() and plane.mask[around].sum() >= 0.97 * around.sum())


def _without_gaps(plane: KSpace, _: Position) -> KSpace:
    return replace(plane, sampling=replace(plane.sampling, mask=plane.sampling.covered))


def _check_kspace(energy: Tensor, plane: KSpace, reading: str) -> None:
    """Refuse what is not Cartesian k-space from coils."""
    if _lack_other_lines(plane):
        raise UnfoldrError(
            f"{reading}, the channels disagree on which samples were measured, so that axis is "
            "not coils.",
            "If it holds echoes or frames, say so with --axes, such as --axes kx,ky,echo.",
        )
    if _has_shots(energy) or _has_shots(energy.T):
        raise UnfoldrError(
            f"{reading}, every line crosses the centre of k-space, as radial or spiral shots do.",
            "Give its trajectory with --trajectory; or if it is Cartesian, name its axes with "
            "--axes.",
        )
    if _is_picture(plane.samples):
        raise UnfoldrError(
            f"{reading}, it holds images, not k-space: it has edges, and its transform one peak.",
            "Give raw k-space, or make some with `unfoldr simulate`. If it is k-space, insist "
            "with --axes.",
        )


def _lack_other_lines(plane: KSpace) -> bool:
    """Whether a coil lacks whole lines that others have. A dead coil or stray zeros may pass."""
    present, mask = plane.samples.numpy() != 0, plane.mask.numpy()
    absent = mask & ~(present.any(1, keepdims=True) & present.any(2, keepdims=True))
    lacking = present.any((1, 2)) & (absent.sum((1, 2)) > 0.05 * mask.sum())
    return not all(map(is_rounded, plane.samples[torch.from_numpy(lacking)]))


def _reading(scan: Scan) -> str:
    sizes = {**scan.axes, "coil": scan.coils, "kx": scan.axes.get("x", 1)}
    sizes |= dict(zip(scan.plane_axes, scan.shape, strict=True))
    shape = "×".join(str(sizes.get(name, 1)) for name in scan.order)
    return f"Read as {','.join(scan.order)} ({shape})"


def _has_shots(energy: Tensor) -> bool:
    """Whether each row has the same narrow, high peak. In Cartesian k-space only the middle do."""
    rows = energy[energy.any(1)]
    if len(rows) < 2 or rows.shape[1] < _LEAST_SIDE:
        return False
    peaks, places = rows.max(1)
    profile, place = rows.mean(0), places.median()
    width = int((rows > peaks[:, None] / 2).sum(1).median())
    level = peaks.quantile(0.1) > 0.2 * peaks.max()
    high = peaks.median() > 100 * profile[profile > 0].median()
    aligned = (places - place).abs().float().quantile(0.9) <= _WANDER + width
    varied = rows.sqrt().var(0).max() > 4 * profile.median()  # Unlike those of one thin line.
    at_start = place < len(profile) / 32
    # A Cartesian peak is about as wide one way as the other, so a few lines may all lie in it.
    return bool(
        level and high and aligned and varied and (at_start or len(rows) >= max(8, 3 * width))
    )


def _is_picture(samples: Tensor) -> bool:
    """Whether the transform is what k-space should be: one peak, with tails as edges give."""
    if min(samples.shape[1:]) < _LEAST_SIDE:
        return False
    given, spectrum = total_power(samples), total_power(fft(samples))
    given = given[given.any(1)][:, given.any(0)]
    if _area(spectrum) > 0.05 * _area(given):
        return False
    # Without a taper, the border of k-space would give a small object tails too.
    taper = torch.outer(*(torch.hann_window(size, device="cpu") for size in spectrum.shape))
    spectrum = total_power(fft(samples * taper))
    row, column = divmod(int(spectrum.argmax()), spectrum.shape[1])
    y, x = (
        positions(size, samples).roll(at - size // 2)
        for size, at in zip(spectrum.shape, (row, column), strict=True)
    )
    radius = torch.hypot(y[:, None].float(), x.float())
    near, middle, far = (
        spectrum[(radius >= low) & (radius < high)].median()
        for low, high in ((2, 5), (7, 12), (min(spectrum.shape) / 2.2, torch.inf))
    )
    # Edges give a power that falls as the cube of the radius, and a compact object's just ends.
    tailed = 2 * far < middle < near / 2 and middle > max(near / 1000, 3e-6 * spectrum.max())
    # The k-space of a tiny object is broad too, but it is highest at its centre, with no edge.
    smooth = blur(given, 1.0)
    top, some = ((smooth > share * smooth.max()).float().mean() for share in (0.7, 0.2))
    plateau = top > some / 2 and (given < 0.03 * smooth.max()).float().mean() > 0.1
    peaked = resize(smooth, [2 * _WANDER + 1] * 2).max() > 0.98 * smooth.max()
    return bool(tailed and (plateau or not peaked))


def _area(energy: Tensor) -> float:
    """The number of samples that hold most of the `energy`."""
    return float(energy.double().sum() ** 2 / energy.double().square().sum())


def _check_axes(scan: Scan, plane: KSpace, reading: str) -> None:
    """Refuse coils that are slices, and coils or slices that are partitions."""
    axes: dict[str, tuple[int, Callable[[int], Tensor]]] = {
        "coil": (scan.coils, lambda at: power(plane.samples[at]))
    }
    if list(scan.axes) == ["slice"]:
        axes["slice"] = (
            len(scan),
            lambda at: power(scan[at].samples.to("cpu", torch.complex128)).sum(0),
        )
    for name, (count, energy) in axes.items():
        if "x" not in scan.axes and _is_encoded(count, cache(energy)):
            order = ["kz" if each == name else each for each in scan.order]
            order = ["coil" if each == "slice" and name == "coil" else each for each in order]
            raise UnfoldrError(
                f"{reading}, the power peaks sharply in the middle {name}, as along a third axis "
                "of k-space.",
                f"For a 3-D scan give --axes {','.join(order)}; otherwise --axes "
                f"{','.join(scan.order)}.",
            )
    if _see_other_edges(plane):
        other = [
            "slice" if each == "coil" else "echo" if each == "slice" else each
            for each in scan.order
        ]
        raise UnfoldrError(
            f"{reading}, the coils would show different objects, so that axis is not coils.",
            f"Name the axes, as in --axes {','.join(other)}; or insist with --axes "
            f"{','.join(scan.order)}.",
        )


def _is_encoded(count: int, energy: Callable[[int], Tensor]) -> bool:
    """Whether the `energy` of `count` planes has the sharp central peak and low ends of k-space.

    A coil may be that much stronger than the others by chance, but then at all frequencies alike.
    A partition is so only near the centre of its plane.
    """
    if count < 8:
        return False
    peak = max(range(count // 2 - 1, count // 2 + 2), key=lambda at: float(energy(at).sum()))
    ends = max(energy(at).sum() for at in (0, 1, count - 2, count - 1))
    top, flanks = energy(peak), (energy(peak - 2) + energy(peak + 2)) / 2
    if not (0 < ends < top.sum() / 20 and ends < flanks.sum() < top.sum() / 3):
        return False
    flanks = flanks - 1.5 * flanks[flanks > 0].median() * (flanks > 0)  # Less its noise.
    inner, wider = (resize(torch.stack([top, flanks]), (n, n)).sum((1, 2)) for n in (5, 17))
    ring = wider - inner
    return bool(ring[1] * inner[0] > 3 * inner[1].abs() * ring[0] and ring[1] > ring[0] / 100)


def _see_other_edges(plane: KSpace) -> bool:
    """Whether the channels show different objects.

    Coils see the same edges. So near an edge, fine detail lies along one vector of coils, but for
    its noise. In real scans that holds for 98% of its energy, and across slices for about 70%.
    """
    block = plane.calibration(0)
    if plane.coils < 3 or min(block.shape[1:]) < 16 or max(block.shape[1:]) < _LEAST_SIDE:
        return False
    block = resize(block, [min(size, 128) for size in block.shape[1:]])
    y, x = (positions(size, block) for size in block.shape[1:])
    radius = torch.hypot(y[:, None].float(), x.float()) / (max(block.shape[1:]) / 2)
    taper = torch.outer(*(torch.cos(at * torch.pi / len(at)) for at in (y, x)))
    detail = ifft(block * ((radius - 0.25) / 0.25).clamp(0, 1) * taper)
    energy, picture = blur(total_power(detail), 1.5), total_power(ifft(block * taper))
    noise = energy[picture > 0.05 * picture.flatten().quantile(0.98)].quantile(0.1)
    edges = energy > max(4 * noise, energy.flatten().quantile(0.8))
    if edges.sum() < 20:
        return False
    rows, columns = edges.nonzero()[:: 1 + int(edges.sum()) // 200].T
    near = torch.arange(-2, 3, device="cpu")
    windows = detail[
        :, (rows[:, None] + near)[:, :, None] % len(y), (columns[:, None] + near)[:, None] % len(x)
    ]
    values = torch.linalg.svdvals(windows.flatten(2).transpose(0, 1)).square()
    shared = (values[:, 0] + noise * len(near) ** 2) / values.sum(1)
    # In a small block a neighbourhood is so wide that the coils' own sensitivities change.
    return bool(shared.median() < (0.84 if min(block.shape[1:]) >= 48 else 0.75))
