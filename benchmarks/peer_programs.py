"""Python's peers as whole programs, each of which writes images.

python -m benchmarks.peer_programs pygrappa|sigpy IN.npy OUT.npy   line4, as (slice, coil, ky, kx)
python -m benchmarks.peer_programs twix|ismrmrd IN OUT.npy         fully sampled slices
"""

import sys
from collections.abc import Iterator
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.complex64]
_AXES = (-2, -1)


def _pygrappa(samples: Samples) -> Samples:
    from pygrappa import mdgrappa

    block = samples[:, samples.shape[1] // 2 - 12 :][:, :24]
    return mdgrappa(samples, block, kernel_size=(7, 5), coil_axis=0, lamda=0.01)


def _sigpy(samples: Samples) -> Samples:
    from sigpy import fft
    from sigpy.mri import app

    scale = np.abs(samples).max() / 10
    maps = app.EspiritCalib(samples / scale, show_pbar=False).run()
    image = app.L1WaveletRecon(samples / scale, maps, 0.001, show_pbar=False).run()
    return np.where(samples != 0, samples, fft(maps * image, axes=_AXES) * scale)


def _twix(path: str) -> Iterator[Samples]:
    from twixtools import read_twix

    (scan,) = read_twix(path, parse_geometry=False, parse_pmu=False, verbose=False)
    lines = (each for each in scan["mdb"] if each.is_image_scan())
    for _, plane in groupby(lines, lambda line: line.cSlc):
        yield np.stack([line.data for line in plane], 1)


def _ismrmrd(path: str) -> Iterator[Samples]:
    import ismrmrd

    with ismrmrd.File(path, "r") as file:
        for _, plane in groupby(file["dataset"].acquisitions[:], lambda line: line.idx.slice):
            yield np.stack([line.data for line in plane], 1)


def main() -> None:
    name, source, output = sys.argv[1:]
    if name in ("twix", "ismrmrd"):
        planes = {"twix": _twix, "ismrmrd": _ismrmrd}[name](source)
    else:
        planes = map({"pygrappa": _pygrappa, "sigpy": _sigpy}[name], np.load(source))
    images = (np.linalg.norm(np.fft.ifft2(each, norm="ortho"), axis=0) for each in planes)
    np.save(output, np.fft.fftshift(list(images), _AXES))


if __name__ == "__main__":
    main()
