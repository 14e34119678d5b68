"""What merging with GRAPPA adds, on the real scans that have little noise.

python -m benchmarks.merger
"""

from functools import partial

from benchmarks.cases import Case
from benchmarks.common import print_with_mean
from unfoldr.core.metrics import psnr
from unfoldr.mri.calibration import solved_by
from unfoldr.pipeline.catalogue import choose, spatial_network

_MASKS = ("line2", "line3", "line4", "line6", "grid3x3", "random4")


def main() -> None:
    methods = partial(solved_by, spatial_network()), choose("grappa"), choose()
    rows = {
        str(case): [psnr(case.reference, method(case.kspace).magnitude()) for method in methods]
        for case in (Case(scan, mask) for scan in ("heart10", "small16") for mask in _MASKS)
    }
    print_with_mean(["Case", "The network alone", "grappa", "auto"], rows)


if __name__ == "__main__":
    main()
