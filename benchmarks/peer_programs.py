"""pygrappa and SigPy as whole programs, from line4 k-space ``(slice, coil, ky, kx)`` to pictures.

python -m benchmarks.peer_programs pygrappa|sigpy IN.npy OUT.npy
"""

import sys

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


def main() -> None:
    name, source, output = sys.argv[1:]
    filled = np.stack(list(map({"pygrappa": _pygrappa, "sigpy": _sigpy}[name], np.load(source))))
    images = np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(filled, _AXES), norm="ortho"), _AXES)
    np.save(output, np.linalg.norm(images, axis=1))


if __name__ == "__main__":
    main()
