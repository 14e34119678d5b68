"""Undo a known off-resonance: python examples/off_resonance.py full.npy image.npy"""

import sys

import numpy as np
import torch

import unfoldr
from unfoldr import Effect, Fourier, Sensitivities


class OffResonant(Effect):  # When a sample is read, the field has turned the phase of each pixel.
    def __init__(self, fourier, hertz, times):
        super().__init__(fourier)
        self.terms = [((-2j * torch.pi * hertz * t).exp(), times == t) for t in times.unique()]

    def forward(self, images):
        return sum(self.fourier(turn * images) * then for turn, then in self.terms)

    def adjoint(self, samples):
        return sum(turn.conj() * self.fourier.H(samples * then) for turn, then in self.terms)


full = unfoldr.KSpace.of(np.load(sys.argv[1]))
mask, y = (
    unfoldr.MaskSpec("line", 3).make(full.shape),
    torch.linspace(-1, 1, full.shape[0])[:, None],
)
times = ((1.4 * y).round() * 2e-3).expand(full.shape)[mask]  # That of each measured sample.
effect = OffResonant(Fourier(mask), 150 * y**2, times)
samples = effect(unfoldr.Reconstruction(full.samples).coil_images())  # A simulated scan.
images = unfoldr.solve(samples, effect @ Sensitivities(unfoldr.sensitivity_maps(full)))
np.save(sys.argv[2], images.norm(dim=0))  # There is an image for each set of maps.
