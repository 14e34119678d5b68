"""Memory and time of ``unfoldr recon`` on multi-slice raw files of up to 2 GB.

Each slice is 320 lines of 640 samples from 32 coils, fully sampled, so that the figures are those
of reading and writing. The files are made up, in the temporary folder.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import UNFOLDR
from benchmarks.raw_files import coil_images, lines_of, protocol, transform, write_mrd, write_twix


def write(kind: str, path: Path, slices: int) -> None:
    kspace = transform(coil_images((320, 640), 32)).astype(np.complex64)
    counter = {"twix": "Sli", "ismrmrd": "slice", "3d": "kspace_encode_step_2"}[kind]
    lines = (line for at in range(slices) for line in lines_of(kspace, **{counter: at}))
    if kind == "twix":
        write_twix(path, (protocol(320, 320), lines))
    else:
        depth = slices if kind == "3d" else 1
        write_mrd(path, lines, (640, 320, depth), (320, 320, depth))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["twix", "ismrmrd", "3d"])
    parser.add_argument("--slices", type=int, nargs="+", default=[10, 20, 40])
    arguments = parser.parse_args()
    print("slices  file GB  peak memory GB  wall s  CPU s")
    for slices in arguments.slices:
        with tempfile.TemporaryDirectory() as folder:
            scan, picture = Path(folder) / "scan", Path(folder) / "picture.nii.gz"
            write(arguments.kind, scan, slices)
            start = time.perf_counter()
            with subprocess.Popen(
                [*UNFOLDR, "recon", scan, "-o", picture], stderr=subprocess.DEVNULL
            ) as process:
                _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise SystemExit("The reconstruction failed.")
            print(
                f"{slices:6} {scan.stat().st_size / 1e9:8.2f} {usage.ru_maxrss * 1024 / 1e9:15.2f} "
                f"{time.perf_counter() - start:7.1f} {usage.ru_utime + usage.ru_stime:6.1f}"
            )


if __name__ == "__main__":
    main()
