"""``unfoldr recon``."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unfoldr import progress
from unfoldr.core.devices import pick_device
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.images.bids import part_names
from unfoldr.io.outputs import SUFFIX_OF, own_suffix
from unfoldr.io.scans import by_name, image_suffix, is_collection, scan_files
from unfoldr.models.loading import Model
from unfoldr.mri.data.image import Image
from unfoldr.options.groups import Name, Reading, Source
from unfoldr.options.methods import check_takes
from unfoldr.options.recon import OUTPUT_KINDS, Finishing, Preparation, ReconOptions
from unfoldr.options.record import takes
from unfoldr.pipeline.catalogue import choose
from unfoldr.pipeline.files import for_each_scan
from unfoldr.pipeline.method import Method
from unfoldr.pipeline.stages.combine import Combiner
from unfoldr.pipeline.stages.field import undoing_deferred
from unfoldr.pipeline.stages.finish import Finish
from unfoldr.pipeline.stages.noise import NOISE_MAPS, NoiseMaps
from unfoldr.pipeline.stages.open import is_traced, opened
from unfoldr.pipeline.stages.prepare import prepared
from unfoldr.pipeline.stages.repair import Repairs
from unfoldr.pipeline.stages.write import Outputs, Writer, closing_notes
from unfoldr.pipeline.turns import Stamps


@takes(ReconOptions)
def reconstruct(options: ReconOptions) -> Any:
    """Gives, for a file, an `Image`. For an array or tensor, the image in kind; or a tuple of
    it and those of `uncertainty`, `noise_map`, `g_factor` and `poses` that are True, in this order.
    For a folder, None. Gradients flow from the image to a tensor that requires them.
    """
    source, files, companions = options.source, Outputs(*options.files), options.companions
    home = source.device if isinstance(source, Tensor) else None
    method = choose(
        options.method, options.model, bool(options.uncertainty), options.device, **options.settings
    )
    if options.maps is not None and not options.combines_by_maps:
        check_takes(method.name, method.takes, "maps")
    job = _Job(
        options, replace(method, device=method.device or home or pick_device()), Finish(options)
    )
    more = companions or options.poses or job.finish.filters or options.sharpen
    if is_traced(source) and (any(files) or more):
        raise UnfoldrError(
            "A tensor that needs gradients gives an image alone.",
            "Detach it to write files, to get the uncertainty or the noise, or to sharpen, "
            "normalise, unring or interpolate.",
        )
    if not isinstance(source, Name):
        returned = [name for name, wanted in companions.items() if wanted is True]
        return _in_kind(job.run(source, *files), home, returned, options.poses is True)
    suffixes = partial(_suffixes, suffix=options.suffix)
    if not is_collection(path := Path(source)):
        # An output that is a folder gets a file with the scan's name.
        placed = (
            file / f"{by_name(path).stem}{suffixes(path)[at]}" if file and file.is_dir() else file
            for at, file in enumerate(files)
        )
        return job.run(path, *placed)
    inputs = _inputs(options)
    named = options.name is not None and not isinstance(options.model, Model)
    lasting = named and all(isinstance(each, Name | None) for each in inputs)
    job = replace(job, stamps=Stamps(job.causes, lasting))
    return for_each_scan(
        path, files.targets(), suffixes, job.run, inputs, options.overwrite, job.is_done
    )


@dataclass(frozen=True)
class _Job:
    """What `reconstruct` does with each scan."""

    options: ReconOptions
    method: Method
    finish: Finish
    stamps: Stamps | None = None

    def causes(self, scan: Path) -> list[object]:
        """All that decides the outputs of a `scan`, but for its own samples."""
        values = self.options.part(Reading) | self.options.part(Finishing) | vars(self._given(scan))
        combination = self.options.keeps_phase or self.options.combine
        noise = [name for name in NOISE_MAPS if name in self.options.companions]
        return [self.method.record, combination, *values.values(), *noise]

    def is_done(self, scan: Path, image: Path, *others: Path | None) -> bool:
        outputs = [
            *(part_names(image) if self.options.mag_phase else [image]),
            *filter(None, others),
        ]
        return all(self.stamps and self.stamps.is_on(output, scan) for output in outputs)

    def run(self, source: Source, *names: Path | None) -> Image | Tensor:
        """Open, prepare, repair, solve, combine, finish, measure the noise, write."""
        options, files, phase = self.options, Outputs(*names), self.options.keeps_phase
        stamp = (
            {"stamp": self.stamps.of(source)} if self.stamps and isinstance(source, Path) else {}
        )
        with ExitStack() as resources:
            scan = opened(source, options, resources)
            naming = partial(about, source if isinstance(source, Path) else None)
            with naming():
                given = self._given(source)
                repairs = Repairs(prepared(scan, given, resources), options.repair)
                scan, poses = repairs.scan, None
                if options.motion:
                    # Others need not wait for SciPy.
                    from unfoldr.pipeline.stages.motion import without_motion

                    scan, poses = without_motion(scan, given.shots, resources)
            inputs = [source, *_inputs(options), *given.inputs.values()]
            shown = self.finish.shown(scan)
            writer = Writer(
                shown, files, phase, inputs, options.overwrite, resources, options.mag_phase
            )
            with naming():
                method = undoing_deferred(repairs.around(self.method.planned(scan)), given)
                record = method.record | self.finish.record | stamp
                noise = NoiseMaps(scan, method, self.finish, options)
                combiner = Combiner(shown, phase, resources, combine=options.combine)
                # If a later stage fails, this stops the workers and gives torch its threads back.
                planes = resources.enter_context(closing(self.finish.solved(noise.scan, method)))
                if is_traced(source):
                    return combiner.traced(planes)
                writer.planes(combiner.gathering(planes, noise.of_full_scan), record)
                image = self.finish.image(combiner.image(record), repairs.notes())
                writer.image(image := replace(noise.added(image), poses=poses))
        for note in closing_notes(image, writer.pictures):
            progress.note(note)
        return image

    def _given(self, scan: Source) -> Preparation:
        """An input that is a folder stands for the file in it that is named like the `scan`."""
        given = self.options.part(Preparation)
        for name, folder in self.options.inputs.items():
            if isinstance(scan, Path) and isinstance(folder, Name) and is_collection(Path(folder)):
                stem = by_name(scan).stem
                found = [file for file in scan_files(Path(folder)) if file.stem == stem]
                if len(found) != 1:
                    raise UnfoldrError(
                        f"{folder} has {len(found)} files named like {scan.name}.",
                        f"Put one there, or give --{name.replace('_', '-')} a file.",
                    )
                given[name] = found[0]
        return Preparation(**given)


def _inputs(options: ReconOptions) -> list[object]:
    """All that is read beside the scans."""
    weights = getattr(options.model, "path", options.model)
    return [weights, options.trajectory, *options.inputs.values()]


def _in_kind(
    made: Image | Tensor, device: torch.device | None, names: list[str], poses: bool
) -> Any:
    """Arrays, or tensors on the `device` that the samples came from."""
    if isinstance(made, Tensor):
        return made.to(device)
    parts: list[Any] = [made.pixels, *(made.companions[name].pixels for name in names)]
    if device:
        parts = [torch.from_numpy(part).to(device) for part in parts]
    parts += [made.poses] * poses
    return tuple(parts) if parts[1:] else parts[0]


def _suffixes(scan: Path, suffix: str | None) -> list[str]:
    """For each of the `Outputs`. A format that we cannot write gives NIfTI."""
    own = own_suffix(scan)
    others = {"k-space": own or ".npy", "maps": own if own == ".cfl" else ".npy", **SUFFIX_OF}
    return [others.get(kind, suffix or own or image_suffix(scan)) for kind in OUTPUT_KINDS]
