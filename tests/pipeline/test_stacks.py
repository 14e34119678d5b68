"""The plan hands `auto` echoes and neighbouring planes together, and others single planes."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import unfoldr
from benchmarks.raw_files import coil_images, error, transform
from tests.shots import in_disc, scanned, spokes
from tests.simulated import centred_ifft
from unfoldr import MaskSpec, choose, reconstruct
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.data.arrays import array_scan
from unfoldr.mri.data.header import Header
from unfoldr.pipeline import plan

IMAGES = coil_images((32, 32), 6)
ECHOES = np.array([IMAGES * (0.8 * np.exp(0.7j)) ** at for at in range(6)])
LINES = np.arange(32)[:, None]
CENTRE = abs(LINES - 15.5) < 7
SHIFTING = np.array([(LINES + at) % 2 == 0 for at in range(6)])[:, None]


@pytest.fixture
def problems(monkeypatch):
    """The joint and the length of each problem that the network gets."""
    seen, forward = [], UnrolledAdmm.forward

    def watched(self, problem):
        seen.append((problem.joint, *problem.images.shape[1:-2]))
        return forward(self, problem)

    monkeypatch.setattr(UnrolledAdmm, "forward", watched)
    return seen


def test_centre_lines_in_one_echo_serve_all_windows(problems, monkeypatch):
    monkeypatch.setattr(plan, "_LONGEST_STACK", 4)
    masks = SHIFTING | (CENTRE & (np.arange(6) == 1)[:, None, None, None])
    found, doubt = reconstruct(transform(ECHOES) * masks, axes="echo,coil,ky,kx", uncertainty=True)
    assert sorted(set(problems)) == [("contrasts", 3), ("contrasts", 4)]
    assert max(map(error, found, np.linalg.norm(ECHOES, axis=1))) < 0.04
    assert doubt.shape == found.shape and (doubt > 0).all()


def test_one_echos_centre_is_refused_where_the_coils_cannot_tell_the_others():
    masks = np.array([(LINES + at) % 6 == 0 for at in range(6)])[:, None]
    masks = masks | (CENTRE & (np.arange(6) == 0)[:, None, None, None])
    with pytest.raises(unfoldr.UnfoldrError, match="An echo has no centre lines"):
        reconstruct(transform(ECHOES) * masks, axes="echo,coil,ky,kx")


def test_a_volume_with_empty_planes_is_solved_in_windows(problems, monkeypatch):
    monkeypatch.setattr(plan, "_LONGEST_STACK", 6)
    volume = IMAGES[..., None] * np.array([0, 0, 0.3, 0.6, 1, 0.8, 0.5, 0])
    kspace = np.fft.fftshift(
        np.fft.fftn(np.fft.ifftshift(volume, (1, 2, 3)), axes=(1, 2, 3), norm="ortho"), (1, 2, 3)
    )
    mask = MaskSpec("grid", "2x2", 12).make((32, 32)).numpy()[..., None]
    found = reconstruct(kspace * mask, axes="coil,kz,ky,kx")
    assert problems == [("neighbours", 5)] * 2
    assert error(found, np.linalg.norm(volume, axis=0)) < 0.05


def test_eval_shifts_masks_from_echo_to_echo_and_gives_a_callable_single_planes(problems):
    masks = []

    def own(kspace):
        masks.append(kspace.sampling.mask[:, 0].tobytes())
        return choose()(kspace)

    options = {"axes": "echo,coil,ky,kx", "mask": MaskSpec("interleaved", 2, 12)}
    unfoldr.evaluate(transform(ECHOES[:2]), methods=["auto", own], **options)
    assert len(set(masks)) == 2
    assert set(problems) == {("contrasts", 2), (None,)}


def test_the_echoes_of_a_steady_run_stay_linear_and_apart(problems):
    frames = transform(np.array([ECHOES[:2]] * 8)) * (SHIFTING[0] | CENTRE)
    reconstruct(frames, axes="time,echo,coil,ky,kx")
    assert problems == [(None,)] * 2


@settings(max_examples=12, deadline=None)
@given(st.integers(1, 2), st.integers(1, 20), st.integers(5, 40))
def test_each_plane_gets_one_result_from_a_bounded_block(sets, echoes, depth):
    kspace = np.ones((sets, echoes, 1, 4, 4, depth), np.complex64)
    with ExitStack() as resources:
        scan = array_scan(
            kspace, ("set", "echo", "coil", "kz", "ky", "kx"), Header("npy"), resources
        )
        blocks = list(plan.blocks_for(scan, choose()))
    assert sorted(at for each in blocks for at in each.indices[each.own]) == [*range(len(scan))]
    assert all(1 < len(each.planes) <= 12 for each in blocks)


def test_radial_frames_keep_what_the_maps_miss_in_all_of_them():
    detail = np.zeros_like(IMAGES, np.complex64)
    detail[0, 12:20:2, 14] = 0.3 * abs(IMAGES).max()  # No smooth sensitivity explains one coil's.
    full = in_disc(torch.from_numpy(transform(IMAGES + detail).astype(np.complex64)))
    frames = [scanned(full, shots) for shots in spokes("golden", 56, 64, 32).split(7)]
    found = next(choose().series(frames)).coil_images().numpy()
    wanted = centred_ifft(in_disc(torch.from_numpy(transform(detail))))
    assert np.vdot(wanted, found - IMAGES).real > 0.8 * np.vdot(wanted, wanted).real
