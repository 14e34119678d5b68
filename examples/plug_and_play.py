"""The prior in your own algorithm: python examples/plug_and_play.py fast.npy out.npy"""

import sys

import numpy as np

import unfoldr
from unfoldr.core.cg import conjugate_gradients

kspace = np.load(sys.argv[1])  # Centred (coil, ky, kx), with zeros where nothing was measured.
mask, maps = kspace.any(0), unfoldr.sensitivity_maps(unfoldr.KSpace.of(kspace))[0]
A = unfoldr.Fourier(mask) @ unfoldr.Sensitivities(maps)
image = seen = A.H @ kspace[:, mask]
for level in np.geomspace(0.1, 0.015, 8).tolist():  # Half-quadratic splitting, as the noise falls.
    image = conjugate_gradients(lambda x: A.normal(x) + 0.03 * x, seen + 0.03 * image, 8)
    image = unfoldr.denoise(image, level * abs(seen).max())
np.save(sys.argv[2], abs(image))
