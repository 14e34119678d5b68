"""``unfoldr undersample``."""

from contextlib import ExitStack
from pathlib import Path

from unfoldr import progress
from unfoldr.errors import about
from unfoldr.io.arrays.shots_file import write_shots
from unfoldr.io.kinds import SOFTWARE
from unfoldr.io.outputs import dotted, kspace_writer, own_suffix
from unfoldr.io.scans import by_name, is_collection
from unfoldr.io.targets import Target, replacing
from unfoldr.mri.data.export import Export
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.options.record import takes
from unfoldr.options.scans import UndersampleOptions
from unfoldr.pipeline.files import for_each_scan
from unfoldr.pipeline.retrospective import retrospective
from unfoldr.pipeline.stages.open import opened


@takes(UndersampleOptions)
def undersample(options: UndersampleOptions) -> None:
    spec, trajectory, overwrite = options.mask or MaskSpec(), options.trajectory, options.overwrite
    record = {**SOFTWARE, "method": f"undersample: {spec}, seed {spec.seed}"}

    def one(source: Path, output: Path) -> None:
        write = kspace_writer(output)
        with ExitStack() as resources:
            scan = opened(source, options, resources)
            stages = resources.enter_context(
                replacing([Target(output, "k-space")], [source, trajectory], overwrite)
            )
            with about(source):
                scan = retrospective(scan, spec, source.name)
                if scan.shots:
                    write_shots(stages[output], scan, record)
                else:
                    planes = (plane.samples for plane in progress.track(scan, "Undersampling"))
                    write(stages[output], Export(scan, planes, record))
                rate = scan[-1].acceleration
        progress.note(f"Wrote {output}, with a net acceleration of {rate:.2f}×.")

    source, output = Path(options.source), Path(options.output)
    if not is_collection(source):
        return one(by_name(source), output)
    format = options.format or ("h5" if spec.has_trajectory or trajectory is not None else None)
    return for_each_scan(
        source,
        [Target(output, "k-space")],
        lambda scan: [dotted(format) if format else own_suffix(scan) or ".npy"],
        one,
        [trajectory],
        overwrite,
    )
