"""Radial scans, whose readouts carry their trajectory."""

import ismrmrd
import numpy as np
import torch

from benchmarks.raw_files import write_mrd
from benchmarks.server import Client, messages_of
from tests.mri.test_volume_trajectories import volume_file
from tests.server.scans import SIDE, kspace, pixels, served
from tests.shots import scanned, spokes
from unfoldr import reconstruct

PATH = spokes("golden", 40, 2 * SIDE, SIDE)
SAMPLES = scanned(torch.from_numpy(kspace()).to(torch.complex64), PATH).samples.numpy()


def radial_file(path, images, depth=1, **header):
    """`images` are pairs of shots and counters."""
    write_mrd(path, [], (2 * SIDE, SIDE, depth), (SIDE, SIDE, depth), trajectory="radial", **header)
    with ismrmrd.Dataset(path) as file:
        for gain, (shots, counters) in enumerate(images, 1):
            for row, shot in enumerate(shots):
                points = PATH[shot].flip(-1).numpy() / SIDE
                line = ismrmrd.Acquisition.from_array(gain * SAMPLES[:, shot], points)
                line.read_dir, line.phase_dir, line.slice_dir = map(tuple, np.eye(3))
                line.idx = ismrmrd.EncodingCounters(kspace_encode_step_1=row, **counters)
                file.append_acquisition(line)
    return path


def test_a_slice_comes_with_the_last_shot_that_its_header_counts(address, tmp_path):
    path = radial_file(tmp_path / "a.h5", [(range(24), {})], limits=(0, 23, 0))
    with Client(address) as client:
        client.send(*messages_of(path))
        assert np.array_equal(pixels([next(client.replies)]), reconstruct(path).pixels)
    assert "needs Cartesian samples" in served(address, path, "streaming")[0]


def test_a_stack_gives_slices_once_though_its_limits_are_the_pictures(address, tmp_path):
    partitions = [(range(40), {"kspace_encode_step_2": kz}) for kz in range(2)]
    path = radial_file(tmp_path / "a.h5", partitions, depth=2)
    images, wanted = served(address, path, "zero-filled"), reconstruct(path, method="zero-filled")
    assert np.array_equal(pixels(images), wanted.pixels)
    assert [(image.slice, image.position[2]) for image in images] == [(0, -2), (1, 0)]


def test_golden_angle_frames_are_calibrated_together(address, tmp_path):
    frames = [(range(20 * at, 20 * at + 20), {"repetition": at}) for at in range(2)]
    path = radial_file(tmp_path / "a.h5", frames, limits=(0, 19, 0), counts={"repetition": 2})
    wanted = reconstruct(path, method="sense").pixels
    assert np.array_equal(pixels(served(address, path, "sense")), wanted)


def test_a_3d_trajectory_gives_a_volume(address, tmp_path):
    path = volume_file(tmp_path / "a.h5")
    images, wanted = served(address, path, "zero-filled"), reconstruct(path, method="zero-filled")
    assert np.array_equal(pixels(images).squeeze(), wanted.pixels)
