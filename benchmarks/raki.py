"""RAKI on the real scans at 4× line sampling, beside pygrappa tuned per scan.

python -m benchmarks.raki [--paper]    With --paper, the paper's form too (minutes).
"""

import argparse
import time
from functools import partial

import numpy as np

from benchmarks.common import DATA
from benchmarks.peers import best, pygrappa_trials
from unfoldr.core.metrics import psnr
from unfoldr.mri.data.kspace import KSpace, Reconstructor, zero_filled
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.raki import raki
from unfoldr.pipeline.catalogue import choose
from unfoldr.report.tables import text_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paper", action="store_true")
    methods: dict[str, Reconstructor] = {
        "linear branch alone": choose("grappa"),
        "Residual RAKI": raki,
    }
    if parser.parse_args().paper:
        methods["RAKI"] = partial(raki, paper=True)
    rows, table = [], []
    for path in sorted((DATA / "scans").glob("*.npy")):
        full = KSpace.of(np.load(path))
        reference = zero_filled(full).magnitude()
        kspace = full.undersampled(make_mask("line", full.shape, 4, 24))
        peer = best(list(pygrappa_trials(kspace, (4, 1))), reference)
        scores, seconds = [psnr(reference, peer.result.magnitude())], [peer.seconds]
        for method in methods.values():
            start = time.perf_counter()
            scores.append(psnr(reference, method(kspace).magnitude()))
            seconds.append(time.perf_counter() - start)
        table.append(scores)
        cells = (f"{a:.2f} dB, {b:.1f} s" for a, b in zip(scores, seconds, strict=True))
        rows.append([path.stem, *cells])
    rows.append(["Mean", *(f"{mean:.2f} dB" for mean in np.mean(table, 0))])
    print(text_table(["Scan", "pygrappa, tuned", *methods], rows))


if __name__ == "__main__":
    main()
