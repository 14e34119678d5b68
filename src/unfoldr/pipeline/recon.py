"""``unfoldr recon``."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unfoldr import progress
from unfoldr.arguments import checked
from unfoldr.core.devices import Device, pick_device
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.images.bids import part_names
from unfoldr.io.outputs import own_suffix
from unfoldr.io.trajectories import TrajectorySource
from unfoldr.models.loading import Model, ModelSource
from unfoldr.mri.data.image import Image
from unfoldr.pipeline.catalogue import MethodSource, choose
from unfoldr.pipeline.files import check_format, dotted, for_each_scan
from unfoldr.pipeline.method import Method
from unfoldr.pipeline.stages.combine import Combiner
from unfoldr.pipeline.stages.finish import Finish, denoising
from unfoldr.pipeline.stages.open import Reading, Source, is_traced, opened
from unfoldr.pipeline.stages.prepare import Preparation, prepared
from unfoldr.pipeline.stages.repair import Repairs
from unfoldr.pipeline.stages.solve import solved
from unfoldr.pipeline.stages.write import Outputs, Writer, closing_notes
from unfoldr.pipeline.turns import Stamps

_Name = str | Path


@checked
def reconstruct(
    source: Source,
    output: _Name | None = None,
    *,
    method: MethodSource | None = None,
    model: ModelSource | None = None,
    axes: str | Sequence[str] | None = None,
    variable: str | None = None,
    trajectory: TrajectorySource | None = None,
    matrix: int | None = None,
    frame_shots: int | None = None,
    maps: Source | None = None,
    reference: Source | None = None,
    noise: Source | None = None,
    repair: bool = True,
    denoise: bool = False,
    denoise_strength: float | None = None,
    normalise: bool = False,
    unring: bool = False,
    interpolate: int = 1,
    complex: bool = False,
    mag_phase: bool = False,
    uncertainty: _Name | bool = False,
    kspace: _Name | None = None,
    save_maps: _Name | None = None,
    fov: float | str | Sequence[float] | None = None,
    recentre: bool = False,
    keep_patient: bool = False,
    format: str | None = None,
    device: Device | None = None,
    overwrite: bool = False,
) -> Any:
    """Reconstruct k-space, a scan's file, or every scan in a folder.

    Args:
        source: An array or tensor of centred k-space, a file or a folder.
        output: The picture's file, whose suffix picks the format. For a folder, a folder.
        method: Such as ``"grappa"``. By default ``"auto"``. Or any callable from a `KSpace` to a
            `Reconstruction` or an image.
        model: In place of a method: a run folder, a model file, or what `load_model` gave.
        axes: The names of an array's axes, such as ``"kx,ky,coil"``.
        variable: Which array, group or measurement of the file to read.
        trajectory: For radial or spiral samples: an array, a ``.npy``, ``.cfl``, ``.mat`` or
            ``.seq`` file, or for plain spokes ``radial180``, ``radial360`` or ``golden``.
        matrix: The picture's side, on a trajectory. By default its reach decides.
        frame_shots: Cut a scan on a trajectory into frames of this many shots.
        maps: Sensitivity maps ``([slice,] [set,] coil, y, x)``, or BART's.
        reference: A centred, fully sampled block of k-space to calibrate on, in the scan's axes.
        noise: Noise samples ``(coil, sample)``. Like the last two it is an array, a file, or a
            folder of files named like the scans.
        repair: Mend spikes and noisy channels.
        denoise: Remove noise, by the level that the scan shows.
        denoise_strength: A factor on that level. It implies `denoise`.
        normalise: Remove the coils' shading.
        unring: Remove Gibbs ringing.
        interpolate: Give this many times the pixels along x and y, by Fourier interpolation.
        complex: Keep the phase, and its differences between echoes, repetitions and frames.
        mag_phase: As `complex`, written as BIDS's pair of NIfTI files, part-mag and part-phase.
        uncertainty: A file for the expected error of each pixel, or True to have it returned.
        kspace: A file for the completed k-space.
        save_maps: A file for the sensitivity maps.
        fov: The picture's size in millimetres: readout, phase, and the slice or slab.
        recentre: Shift the picture by half its size, for k-space whose object lies in the corners.
        keep_patient: Copy the patient's name, ID, birth date and sex, and the scan's date, into
            DICOM.
        format: The suffix of a folder's pictures.
        device: By default that of a tensor; or else CUDA where present, or else the CPU.
        overwrite: Also replace files that are not unfoldr's own of the same kind, but no input.

    Returns:
        For a file, an `Image`. For an array or tensor, the picture in kind, or with
        ``uncertainty=True`` a pair of picture and uncertainty. For a folder, None. Gradients flow
        from the picture to a tensor that requires them.
    """
    if output is not None and not any(map(_is_folder, (source, output))):
        check_format(format, Path(output))
    complex, format = complex or mag_phase, format or ("nii.gz" if mag_phase else None)
    home = source.device if isinstance(source, Tensor) else None
    chosen = choose(method, model, bool(uncertainty), device)
    chosen = replace(chosen, device=chosen.device or home or pick_device())
    if maps is not None and "maps" not in chosen.takes and not complex:
        raise UnfoldrError(
            f"{chosen.name} takes no sensitivity maps.",
            "Use auto, sense or l1-wavelet; or add --complex to combine the coils by them.",
        )
    given = Preparation(maps, reference, noise, fov, recentre, keep_patient)
    weights = getattr(model, "path", model)
    reading = Reading(axes, variable, trajectory, matrix, frame_shots)
    finish = Finish(repair, denoising(denoise, denoise_strength), normalise, unring, interpolate)
    order = _Order(chosen, reading, given, finish, complex, weights, overwrite, mag_phase)
    names = (output, uncertainty, kspace, save_maps)
    files = Outputs(*(Path(name) if isinstance(name, _Name) else None for name in names))
    files.check_folders()
    if is_traced(source) and (any(files) or uncertainty or finish.needs_image):
        raise UnfoldrError(
            "A tensor that needs gradients gives a picture alone.",
            "Detach it to write files, to get the uncertainty, or to normalise, unring or "
            "interpolate.",
        )
    if not isinstance(source, _Name):
        return _in_kind(order.carry_out(source, *files), home, uncertainty is True)
    suffixes = partial(_suffixes, suffix=format and dotted(format))
    if not (path := Path(source)).is_dir():
        # An output that is a folder gets a file with the scan's name.
        placed = (
            file / f"{path.stem}{suffixes(path)[at]}" if file and file.is_dir() else file
            for at, file in enumerate(files)
        )
        return order.carry_out(path, *placed)
    if output is None:
        raise UnfoldrError(f"{source} is a folder of scans.", "Give a folder for the pictures too.")
    inputs = [order.model, trajectory, *given.inputs.values()]
    named = isinstance(method, str | None) and not isinstance(model, Model)
    lasting = named and all(isinstance(each, _Name | None) for each in inputs)
    order = replace(order, stamps=Stamps(order.causes, lasting))
    return for_each_scan(
        path, files.targets(), suffixes, order.carry_out, inputs, overwrite, order.is_done
    )


@dataclass(frozen=True)
class _Order:
    """What `reconstruct` was asked to do with each scan."""

    method: Method
    reading: Reading
    given: Preparation
    finish: Finish
    phase: bool
    model: object
    overwrite: bool
    pair: bool
    stamps: Stamps | None = None

    def causes(self, scan: Path) -> list[object]:
        """All that decides the outputs of a `scan`, but for its own samples."""
        method, finish = self.method, self.finish
        options = {**vars(self.reading), **vars(self.given.for_file(scan))}.values()
        return [method.name, method.model, finish.repair, finish.record, self.phase, *options]

    def is_done(self, scan: Path, picture: Path, *others: Path | None) -> bool:
        outputs = [*(part_names(picture) if self.pair else [picture]), *filter(None, others)]
        return all(self.stamps and self.stamps.is_on(output, scan) for output in outputs)

    def carry_out(self, source: Source, *names: Path | None) -> Image | Tensor:
        """Open, prepare, repair, solve, combine, finish, write."""
        files, given = Outputs(*names), self.given
        stamp = (
            {"stamp": self.stamps.of(source)} if self.stamps and isinstance(source, Path) else {}
        )
        with ExitStack() as resources:
            scan = opened(source, self.reading, resources)
            naming = partial(about, source) if isinstance(source, Path) else nullcontext
            with naming():
                given = given.for_file(source) if isinstance(source, Path) else given
                repairs = Repairs(prepared(scan, given, resources), self.finish.repair)
                scan = repairs.scan
            inputs = [source, self.model, self.reading.trajectory, *given.inputs.values()]
            writer = Writer(scan, files, self.phase, inputs, self.overwrite, resources, self.pair)
            with naming():
                method = repairs.around(self.method.planned(scan))
                method = self.finish.around(method)
                record = method.record | self.finish.record | stamp
                combiner = Combiner(scan, self.phase, resources)
                # If a later stage fails, this stops the workers and gives torch its threads back.
                planes = resources.enter_context(closing(solved(scan, method)))
                if is_traced(source):
                    return combiner.traced(planes)
                writer.planes(combiner.gathering(planes), record)
                writer.image(image := self.finish.image(combiner.image(record), repairs.notes()))
        for note in closing_notes(image, writer.pictures):
            progress.note(note)
        return image


def _in_kind(made: Image | Tensor, device: torch.device | None, pair: bool) -> Any:
    """Arrays, or tensors on the `device` that the samples came from."""
    if isinstance(made, Tensor):
        return made.to(device)
    parts: list[Any] = [each.pixels for each in (made, made.uncertainty) if each]
    if device:
        parts = [torch.from_numpy(part).to(device) for part in parts]
    return tuple(parts) if pair else parts[0]


def _is_folder(source: Source) -> bool:
    return isinstance(source, str | Path) and os.path.isdir(source)  # noqa: PTH112


def _suffixes(scan: Path, suffix: str | None) -> list[str]:
    """For each of the `Outputs`. A format that we cannot write gives NIfTI."""
    own = own_suffix(scan)
    return [*[suffix or own or ".nii.gz"] * 2, own or ".npy", own if own == ".cfl" else ".npy"]
