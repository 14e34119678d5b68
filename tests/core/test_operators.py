import inspect
import pkgutil
from importlib import import_module

import numpy as np
import pytest
import torch

import unfoldr
from unfoldr import Effect, Fourier, Nufft, Sensitivities
from unfoldr.core.nufft import NufftPlan
from unfoldr.core.operators import Matrix, Product, largest_eigenvalue
from unfoldr.core.wavelets import Wavelet, WaveletDictionary
from unfoldr.mri.auto.any_operator import _Normalised
from unfoldr.mri.encoding import Stacked
from unfoldr.mri.motion.poses import Moved
from unfoldr.mri.multiband import Overlap
from unfoldr.mri.noncartesian.density import Weighted
from unfoldr.mri.noncartesian.gridding import Gridding
from unfoldr.mri.off_resonance import OffResonance
from unfoldr.sequence.blocks import BlockSensing
from unfoldr.sequence.shared import SharedMatrix
from unfoldr.sequence.video import Lapped
from unfoldr.tasks.data.batch import Masks


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def image(*shape):
    return randn(*shape, dtype=torch.complex64)


class Shaded(Effect):
    def forward(self, images):
        return self.fourier(images * image(5, 6))

    def adjoint(self, samples):
        return self.fourier.H(samples) * image(5, 6).conj()


COMPLEX = torch.complex128
MASK, COLUMNS, POINTS = randn(5, 6) > 0, (randn(6) > 0).expand(5, 6), randn(9, 2).float()
PARTS = [Fourier(MASK), Fourier(COLUMNS, hybrid=True), Weighted(POINTS, (5, 6))]
FIELD = 100 * randn(5, 6).numpy(), np.arange(9) / 1000, np.ones(9)
OPERATORS = {
    "complex": (Matrix(randn(3, 5, dtype=COMPLEX)), randn(2, 5, dtype=COMPLEX)),
    "product": (Product(Matrix(randn(3, 5)), Matrix(randn(5, 9))), randn(9)),
    "blocks": (BlockSensing(randn(5, 12), (3, 4)), randn(2, 6, 12)),
    "lapped": (Lapped.of(randn(7, 8, 8)), randn(2, 3, 5, 7)),
    "adjoint": (Matrix(randn(3, 5, dtype=COMPLEX)).H, randn(3, dtype=COMPLEX)),
    "shared": (SharedMatrix(randn(3, 5)), randn(2, 5)),
    "wavelet": (Wavelet(2), image(2, 8, 12)),
    "wavelet dictionary": (WaveletDictionary((5, 11), (1, 2)), image(8, 16)),
    "mask": (PARTS[0], image(2, 3, 5, 6)),
    "hybrid": (PARTS[1], image(3, 5, 6)),
    "weighted": (PARTS[2], image(3, 5, 6)),
    "volume": (Fourier(randn(3, 5, 6) > 0), image(2, 3, 5, 6)),
    "trajectory": (Nufft(POINTS, (5, 6)), image(2, 3, 5, 6)),
    "gridding": (Gridding(POINTS, (5, 6)), image(3, 3, 5, 6)),
    "off-resonance": (OffResonance(PARTS[2], *FIELD), image(2, 3, 5, 6)),
    "motion": (Moved(PARTS[2], POINTS + 0.3, image(len(POINTS)), 1e-5), image(2, 3, 5, 6)),
    "plan": (NufftPlan(POINTS.numpy(), (5, 6)), image(3, 5, 6)),
    "stacked": (Stacked(PARTS), image(2, 3, 5, 6)),
    "masks": (Masks(image(3, 5, 6).real > 0), image(2, 3, 5, 6)),
    "bands": (Overlap(PARTS[0], image(3, int(MASK.sum()))), image(2, 3, 5, 6)),
    "one set": (Sensitivities(image(3, 5, 6)), image(4, 5, 6)),
    "two sets": (Sensitivities(image(2, 3, 5, 6)), image(4, 2, 5, 6)),
    "shared maps": (Sensitivities(image(2, 3, 1, 5, 6)), image(2, 4, 5, 6)),
    "effect": (Shaded(PARTS[0]) @ Sensitivities(image(3, 5, 6)), image(5, 6)),
    "normalised": (
        _Normalised(Shaded(Nufft(POINTS, (5, 6))), image(3, 2, 5, 6), 1),
        image(3, 2, 5, 6),
    ),
}


def test_every_operator_of_the_package_is_listed():
    names = [each.name for each in pkgutil.walk_packages(unfoldr.__path__, "unfoldr.")]
    modules = [import_module(name) for name in names if not name.endswith("__main__")]
    kinds = {kind for module in modules for _, kind in inspect.getmembers(module, inspect.isclass)}
    operators = {
        kind
        for kind in kinds
        if kind.__module__.startswith("unfoldr")
        and hasattr(kind, "adjoint")
        and not (inspect.isabstract(kind) or getattr(kind, "_is_protocol", False))
    }
    assert operators == {type(operator) for operator, _ in OPERATORS.values()}


@pytest.mark.parametrize(("operator", "signal"), OPERATORS.values(), ids=OPERATORS)
def test_the_adjoint_is_the_adjoint(operator, signal):
    result = torch.as_tensor(operator.forward(signal))
    other = randn(*result.shape, dtype=result.dtype)
    left, right = (
        (result * other.conj()).sum(),
        (signal * torch.as_tensor(operator.adjoint(other)).conj()).sum(),
    )
    torch.testing.assert_close(left, right)


@pytest.mark.parametrize("shape", [(4, 9), (9, 4)])
def test_the_largest_eigenvalue_is_the_squared_spectral_norm(shape):
    entries = randn(*shape, dtype=COMPLEX)
    hidden = Product(Matrix(entries), Matrix(torch.eye(shape[1], dtype=COMPLEX)))
    for operator in (Matrix(entries), hidden):
        found = float(largest_eigenvalue(operator, entries[0]))
        assert found == pytest.approx(np.linalg.norm(entries.numpy(), 2) ** 2, rel=1e-4)
