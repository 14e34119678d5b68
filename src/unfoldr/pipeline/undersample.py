"""``unfoldr undersample``."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from unfoldr import progress
from unfoldr.arguments import checked
from unfoldr.atomic import check_writable
from unfoldr.errors import about
from unfoldr.io.arrays.shots_file import write_shots
from unfoldr.io.kinds import SOFTWARE
from unfoldr.io.outputs import kspace_writer, own_suffix
from unfoldr.io.targets import Target, replacing
from unfoldr.io.trajectories import TrajectorySource
from unfoldr.mri.data.export import Export
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.pipeline.files import check_format, dotted, for_each_scan
from unfoldr.pipeline.planes import retrospective
from unfoldr.pipeline.stages.open import Reading, opened


@checked
def undersample(
    source: str | Path,
    output: str | Path,
    mask: MaskSpec | None = None,
    *,
    axes: str | Sequence[str] | None = None,
    variable: str | None = None,
    trajectory: TrajectorySource | None = None,
    matrix: int | None = None,
    frame_shots: int | None = None,
    format: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write the k-space of a scan, or of each scan in a folder, with only the samples of `mask`.

    Args:
        source: A file or a folder.
        output: A ``.npy``, ``.cfl`` or ``.h5`` file, and along a trajectory ``.h5``. For a
            folder, a folder.
        mask: By default every 4th line and 24 centre lines. All of a scan's slices get the same.
        axes: The names of an array's axes.
        variable: Which array, group or measurement of the file to read.
        trajectory, matrix, frame_shots: As for `reconstruct`. Such a scan keeps some of its shots.
        format: The suffix of a folder's outputs. By default each keeps its own, or gets ``.npy``.
        overwrite: Also replace files that are not unfoldr's own of the same kind, but no input.
    """
    spec = mask or MaskSpec()

    reading, record = (
        Reading(axes, variable, trajectory, matrix, frame_shots),
        {**SOFTWARE, "method": f"undersample: {spec}, seed {spec.seed}"},
    )

    def one(source: Path, output: Path) -> None:
        write = kspace_writer(output)
        with ExitStack() as resources:
            scan = opened(source, reading, resources)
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

    if not Path(source).is_dir():
        check_writable(Path(output).parent)
        check_format(format, Path(output))
        return one(Path(source), Path(output))
    suffix = (
        dotted(format)
        if format
        else ".h5"
        if spec.has_trajectory or trajectory is not None
        else None
    )
    return for_each_scan(
        Path(source),
        [Target(Path(output), "k-space")],
        lambda scan: [suffix or own_suffix(scan) or ".npy"],
        one,
        [trajectory],
        overwrite,
    )
