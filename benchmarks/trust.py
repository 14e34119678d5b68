"""Whether the default method keeps small lesions, and whether its uncertainty map is right.

python -m benchmarks.trust [--model RUN]

Lesions are tested at line4. The map is tested at line6, against the 7×7 mean squared error inside
the object: the reference above a tenth of its 99th percentile, with holes filled.
"""

import argparse
from statistics import fmean

import numpy as np
import torch
from scipy import ndimage, stats

from benchmarks.cases import SCANS, SUITES, Case
from unfoldr.mri.data.kspace import zero_filled
from unfoldr.mri.trust import add_lesions
from unfoldr.pipeline.catalogue import choose
from unfoldr.pipeline.method import Method
from unfoldr.report.tables import text_table


def _contrast_kept(method: Method, case: Case) -> float:
    plain, kept = method(case.kspace).magnitude(), []
    for seed in range(2):
        lesions = add_lesions(case.full, case.reference, torch.ones_like(case.full.mask), seed)
        seen = method(lesions.kspace.undersampled(case.kspace.mask)).magnitude()
        kept += lesions.kept(zero_filled(lesions.kspace).magnitude() - case.reference, seen - plain)
    return fmean(kept)


def _uncertainty(method: Method, case: Case) -> tuple[float, float, float]:
    """The rank correlations of the map and of an edge map, and the map's RMS over the error's."""
    result, reference = method(case.kspace), case.reference.double().numpy()
    picture, expected = result.magnitude().double().numpy(), np.asarray(result.uncertainty, float)
    inside = ndimage.binary_fill_holes(reference > 0.1 * np.percentile(reference, 99))
    error = (picture - reference) ** 2
    maps = (error, expected**2, np.hypot(*np.gradient(picture)) ** 2)
    local, ours, edges = (ndimage.uniform_filter(values, 7)[inside] for values in maps)
    ratio = np.sqrt(np.mean(expected[inside] ** 2) / error[inside].mean())
    return stats.spearmanr(ours, local)[0], stats.spearmanr(edges, local)[0], ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="auto")
    model = parser.parse_args().model
    plain, mapping = choose(model=model), choose(model=model, uncertainty=True)
    rows = []
    for scans in (SCANS, dict.fromkeys(case.scan for case in SUITES["harder"])):
        scores = {
            scan: (
                _contrast_kept(plain, Case(scan, "line4")),
                *_uncertainty(mapping, Case(scan, "line6")),
            )
            for scan in scans
        }
        scores["Mean"] = tuple(map(fmean, zip(*scores.values(), strict=True)))
        rows += [[name, *(f"{value:.2f}" for value in row)] for name, row in scores.items()]
    header = ["Scan", "Contrast kept", "Rank correlation", "… of an edge map", "RMS ratio"]
    print(text_table(header, rows))


if __name__ == "__main__":
    main()
