"""Memory and time of ``unfoldr recon`` on multi-slice raw files of up to 2 GB.

Each slice is 320 lines of 640 samples from 32 coils. If it is fully sampled, the figures are those
of reading and writing. The files are made up, in the temporary folder.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import UNFOLDR, measured
from benchmarks.raw_files import coil_images, lines_of, protocol, transform, write_mrd, write_twix


def write(kind: str, path: Path, slices: int, stride: int) -> None:
    kspace = transform(coil_images((320, 640), 32)).astype(np.complex64)
    counter = {"twix": "Sli", "ismrmrd": "slice", "3d": "kspace_encode_step_2"}[kind]
    rows = [row for row in range(320) if row % stride == 0 or 148 <= row < 172]
    lines = (line for at in range(slices) for line in lines_of(kspace, rows, **{counter: at}))
    if kind == "twix":
        write_twix(path, (protocol(320, 320), lines))
    else:
        depth = slices if kind == "3d" else 1
        write_mrd(path, lines, (640, 320, depth), (320, 320, depth))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["twix", "ismrmrd", "3d"])
    parser.add_argument("--slices", type=int, nargs="+", default=[10, 20, 40])
    parser.add_argument("--stride", type=int, default=1, help="undersample, so that a method runs")
    arguments = parser.parse_args()
    for slices in arguments.slices:
        with tempfile.TemporaryDirectory() as folder:
            scan, picture = Path(folder) / "scan", Path(folder) / "picture.nii.gz"
            write(arguments.kind, scan, slices, arguments.stride)
            cost = measured([*UNFOLDR, "recon", scan, "-o", picture])
            print(f"{slices} slices, {scan.stat().st_size / 1e9:.2f} GB: {cost}")


if __name__ == "__main__":
    main()
