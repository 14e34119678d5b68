"""Reconstructing leaves the caller's random numbers alone."""

import numpy as np
import pytest
import torch

import unfoldr
from tests.tiny import full_scan, undersampled
from unfoldr.mri.raki import raki


@pytest.fixture(autouse=True)
def watched(monkeypatch):
    seeds, before = [], torch.get_rng_state()
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    yield
    assert not seeds
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("paper", [False, True])
def test_raki_has_its_own_generator(paper):
    kspace = undersampled(full_scan(2, (32, 32)), "line", 2, 16)
    first, second = (raki(kspace, paper=paper, steps=2).kspace for _ in range(2))
    assert torch.equal(first, second)


@pytest.mark.parametrize(
    "options",
    [{"method": name} for name in ("grappa", "sense", "l1-wavelet")]
    + [{"uncertainty": True, "denoise": True}],
)
def test_so_has_every_other_method(options):
    samples = undersampled(full_scan(2, (32, 32)), "line", 2, 16).samples
    unfoldr.reconstruct(np.asarray(samples), **options)
