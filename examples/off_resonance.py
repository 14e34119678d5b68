"""Undo a known off-resonance: python examples/off_resonance.py full.npy picture.npy"""

import sys

import numpy as np
import torch

import unfoldr
from unfoldr.core.fourier import fft, ifft


class OffResonant:  # Line ky is read at the time t[ky], when the field has turned each pixel.
    def __init__(self, maps, hertz, times, mask):
        turn = -2j * torch.pi * hertz
        self.terms = [(maps * (turn * t).exp(), mask & (times == t)) for t in times.unique()]

    def forward(self, image):
        return sum(fft(maps * image) * lines for maps, lines in self.terms)

    def adjoint(self, samples):
        return sum((maps.conj() * ifft(samples * lines)).sum(0) for maps, lines in self.terms)


full = unfoldr.KSpace.of(np.load(sys.argv[1]))
maps, y = unfoldr.sensitivity_maps(full)[0], torch.linspace(-1, 1, full.shape[0])[:, None]
mask, echo_times = unfoldr.MaskSpec("line", 3).make(full.shape), (1.4 * y).round() * 2e-3
operator = OffResonant(maps, 150 * y**2, echo_times, mask)
samples = operator.forward((maps.conj() * ifft(full.samples)).sum(0))  # A simulated scan.
np.save(sys.argv[2], unfoldr.solve(samples, operator).abs())
