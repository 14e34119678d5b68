"""``unfoldr undersample``."""

from collections.abc import Sequence
from pathlib import Path

from unfoldr import progress
from unfoldr.errors import about
from unfoldr.io.kinds import SOFTWARE
from unfoldr.io.outputs import kspace_writer, own_suffix
from unfoldr.io.scans import open_scan
from unfoldr.io.targets import Target, replacing
from unfoldr.mri.data.export import Export
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.pipeline.files import dotted, for_each_scan
from unfoldr.pipeline.planes import check_frames


def undersample(
    source: str | Path,
    output: str | Path,
    mask: MaskSpec | None = None,
    *,
    axes: str | Sequence[str] | None = None,
    variable: str | None = None,
    format: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write the k-space of a scan, or of each scan in a folder, with only the samples of `mask`.

    Args:
        source: A file or a folder.
        output: A ``.npy``, ``.cfl`` or ``.h5`` file; for a folder, a folder.
        mask: By default every 4th line and 24 centre lines. All of a scan's slices get the same.
        axes: The names of an array's axes.
        variable: Which array, group or measurement of the file to read.
        format: The suffix of a folder's outputs. By default each keeps its own, or gets ``.npy``.
        overwrite: Also replace files that are not unfoldr's own of the same kind, but no input.
    """
    spec = mask or MaskSpec()

    def one(source: Path, output: Path) -> None:
        write = kspace_writer(output)
        with (
            open_scan(source, axes, variable) as scan,
            replacing([Target(output, "k-space")], [source], overwrite) as stages,
            about(source),
        ):
            check_frames(scan, spec)

            def kept(index: int) -> KSpace:
                frame = scan.position(index).get(scan.time_axis or "", 0)
                return scan[index].undersampled(spec.make(scan.shape, source.name, frame))

            planes = (kept(at).samples for at in progress.track(range(len(scan)), "Undersampling"))
            record = {**SOFTWARE, "method": f"undersample: {spec}, seed {spec.seed}"}
            write(stages[output], Export(scan, planes, record))
            rate = kept(len(scan) - 1).sampling.acceleration
        progress.note(f"Wrote {output}, with a net acceleration of {rate:.2f}×.")

    if not Path(source).is_dir():
        return one(Path(source), Path(output))
    suffix = format and dotted(format)
    return for_each_scan(
        Path(source),
        [Target(Path(output), "k-space")],
        lambda scan: [suffix or own_suffix(scan) or ".npy"],
        one,
        overwrite=overwrite,
    )
