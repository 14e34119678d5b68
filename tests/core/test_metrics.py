import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import metrics

from unfoldr.core.metrics import Score, nmse, psnr, ssim
from unfoldr.errors import UnfoldrError


@given(st.integers(7, 30), st.integers(7, 30), st.sampled_from([1e-6, 1, 1e6]), st.integers(0, 99))
def test_metrics_equal_scikit_images(height, width, scale, seed):
    rng = np.random.default_rng(seed)
    truth = rng.random((height, width)) * scale
    guess = truth + rng.normal(0, 0.1 * scale, truth.shape)
    pair, peak = (torch.from_numpy(truth), torch.from_numpy(guess)), truth.max()
    assert psnr(*pair) == pytest.approx(
        metrics.peak_signal_noise_ratio(truth, guess, data_range=peak), abs=1e-9
    )
    assert ssim(*pair) == pytest.approx(
        metrics.structural_similarity(truth, guess, data_range=peak), abs=1e-9
    )
    assert nmse(*pair) == pytest.approx(metrics.normalized_root_mse(truth, guess) ** 2)


def test_scores_of_slices_add_up_to_the_volumes():
    torch.manual_seed(0)
    truth = torch.rand(2, 16, 16) * torch.tensor([1, 0.05])[:, None, None]
    guess, peak = truth + 0.02 * torch.randn(2, 16, 16), float(truth.max())
    total = Score.of(truth[0], guess[0], peak) + Score.of(truth[1], guess[1], peak)
    expected = (psnr(truth, guess), ssim(truth, guess), nmse(truth, guess))
    assert (total.psnr, total.ssim, total.nmse) == pytest.approx(expected)


def test_shapes_must_agree():
    with pytest.raises(UnfoldrError, match="differ"):
        psnr(torch.ones(8, 8), torch.ones(1, 8))


@pytest.mark.parametrize("score", [psnr, ssim, nmse])
def test_arrays_score_as_tensors_and_anything_else_is_refused(score):
    truth, guess = torch.rand(2, 8, 8, generator=torch.Generator().manual_seed(0))
    assert score(truth.numpy(), guess.numpy()) == score(truth, guess)
    for wrong in (None, "a.npy", guess[1:], guess * 1j):
        with pytest.raises(UnfoldrError):
            score(truth, wrong)
