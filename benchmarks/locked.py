"""Real data that guides no design. Score it only when a candidate is final.

python -m benchmarks.locked [--model [NAME=]PATH]... [--cache DIR]

Multi-coil k-space is taken as it is, but for EPI's ghost. Images with one channel get 0.5% of noise
under SigPy's birdcage, or under the sensitivities of a real scan. The masks are line4, line6 and
grid3x3. The first is also tried with 6/8 partial Fourier, and with a separate reference in place of
its centre. A centre has 24 lines, or a quarter of a small matrix. See `benchmarks.protocols` for
the columns.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from benchmarks.common import DATA
from benchmarks.scoring import Exam, compare, parser_for
from benchmarks.subjects import birdcage, borrowed, bright, images_of, white_noise
from unfoldr import KSpace
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.io.scans import open_scan
from unfoldr.mri.corrections.echo_planar import without_ghosts
from unfoldr.mri.data.masks import make_mask

_IMAGES = (
    ("echoes/chest_4_echoes.npy", 0, "heart10"),
    ("echoes/chest_4_echoes.npy", 3, None),
    ("echoes/bottles_16_bipolar.npy", 5, None),
    ("bruker/pv360_rare", 6, "head8"),
    ("bruker/pv360_rare", 12, None),
    ("bruker/pv5_flash", 1, "brain16"),
)


def _scans() -> Iterator[tuple[str, str, Tensor]]:
    with open_scan(DATA / "ge" / "P20480.7") as scan:
        yield from ((f"ge[{at}]", "real k-space", scan[at].samples) for at in (1, 3))
    for name in ("ball_32ch", "torso_30ch"):
        with open_scan(DATA / "epi" / f"{name}.npy") as scan:
            yield name, "real k-space", without_ghosts(scan, 1)[0].samples
    rng = np.random.default_rng(0)
    for path, at, array in _IMAGES:
        image = images_of(path)[at]
        maps = borrowed(array, image.shape) if array else birdcage(8, image.shape)
        samples = fft(maps * image / bright(image)) + 0.005 * white_noise(maps.shape, rng)
        yield f"{path}[{at}] under {array or 'a birdcage'}", "complex image", samples


def exams() -> Iterator[Exam]:
    for name, source, samples in _scans():
        shape, reference = samples.shape[1:], ifft(samples).norm(dim=0)
        rates, centre = (4, 6, "3x3"), min(24, shape[0] // 4)
        masks = [make_mask(None, shape, rate, centre) for rate in rates]
        bare = KSpace.of(samples, make_mask("line", shape, rates[0], 0))
        kinds = ("standard: lines", "standard: fewer lines", "standard: grid")
        scans = {kind: KSpace.of(samples, mask) for kind, mask in zip(kinds, masks, strict=True)}
        side = (torch.arange(shape[0]) >= shape[0] // 4)[:, None]
        scans["partial Fourier"] = KSpace.of(samples, masks[0] & side)
        scans["separate reference"] = replace(bare, reference=resize(samples, (24, shape[1])))
        for kind, kspace in scans.items():
            among = {kind, kind.partition(":")[0], f"source: {source}"}
            yield Exam(f"{name}, {kind}", kspace, reference, bright(reference), sorted(among))


if __name__ == "__main__":
    compare(exams(), parser_for(__doc__).parse_args())
