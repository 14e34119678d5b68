import gc
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.tiny import RECIPES, SMALL, write_scans
from unfoldr.core.fourier import ifft
from unfoldr.models.recipes import read_recipe
from unfoldr.mri.network.model import NetworkInput
from unfoldr.tasks.data.slices import StoredSlice, split
from unfoldr.tasks.mri import mri_job
from unfoldr.training.loop import fit
from unfoldr.training.run import Run

RNG = np.random.default_rng


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    return write_scans(tmp_path_factory.mktemp("scans"), *[(4, (32, 24), 4)] * 3)


def job(scans, recipe="image-standard", **fields):
    torch.manual_seed(0)
    overrides = {key.replace("__", "."): value for key, value in fields.items()}
    return mri_job(read_recipe(recipe, SMALL | overrides), [scans])


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_beats_zero_filling_on_a_held_out_subject(scans, tmp_path, recipe):
    made = job(scans, recipe, model__width=8, model__stages=1, train__steps=25, train__rate=0.02)
    history = fit(made.task, made.data, made.recipe.train, Run(tmp_path, {}))
    assert history.losses[0] == pytest.approx(1, abs=1e-3)
    assert history.validations[-1][1] < 0.985
    assert made.task.model.error_ratio > 0.2


def test_the_full_size_preset_takes_a_step_on_mixed_widths(tmp_path):
    scans = write_scans(tmp_path, *[(15, (width, 16), 1) for width in (46, 44, 46)])
    made = mri_job(read_recipe("paper-knee", {"train.batch": 2, "model.iterations": 2}), [scans])
    assert made.recipe.train.steps == 125
    batch = made.data.batch(0, RNG(0))
    assert {part.shape[-2] for part in batch} == {44, 46}
    before = made.task(*batch)
    before.backward()
    torch.optim.SGD(made.task.parameters(), 1e-3).step()
    with torch.no_grad():
        assert made.task(*batch) < before


def test_a_strip_is_part_of_the_whole_slices_pictures(scans):
    whole, strip = (
        job(scans, data__pixels=pixels, data__vary=False).data.batch(0, RNG(0))
        for pixels in (0, 512)
    )
    assert strip[0].shape == (4, 32, 16)
    pictures, part = (ifft(torch.stack([batch[i] for i in (0, 1, 4)])) for batch in (whole, strip))
    assert min((pictures[..., x : x + 16] - part).abs().max() for x in range(9)) < 1e-4
    problem = NetworkInput(*strip[:4])
    torch.testing.assert_close(problem.samples, strip[4] * ~problem.free, atol=1e-4, rtol=0)


def test_grid_sampling_trains_on_whole_pictures(scans):
    made = job(scans, data__pixels=512, data__accel="2x2", data__vary=False)
    assert made.data.batch(0, RNG(0))[0].shape == (4, 32, 24)


def test_an_epoch_shows_each_training_slice_once(scans):
    data = job(scans, data__vary=False).data
    keys = [float(data.batch(index, RNG(0))[0].norm()) for index in range(16)]
    assert len(set(keys[:8])) == 8
    assert set(keys[:8]) == set(keys[8:])
    assert keys[:8] != keys[8:]


def test_many_reads_leave_nothing_open_or_allocated(scans):
    source = job(scans).data.training[0]

    def held(reads):
        for _ in range(reads):
            source.read()
        gc.collect()
        return len(os.listdir("/dev/fd")), sys.getallocatedblocks()  # noqa: PTH208

    before, after = held(20), held(300)
    assert after[0] <= before[0]
    assert after[1] - before[1] < 300


def test_the_papers_loss_is_the_l2_norm_of_the_error_per_pixel(scans):
    made = job(scans, loss="l2")
    batch = made.data.batch(0, RNG(0))
    error = ifft(batch[4] - batch[0]).numpy()
    assert made.task(*batch).item() == pytest.approx(np.linalg.norm(error) / (32 * 24) ** 0.5, 1e-4)


@given(st.lists(st.sampled_from("abcde"), min_size=2, max_size=12), st.floats(0.01, 0.99))
def test_no_subject_is_on_both_sides_unless_there_is_only_one(subjects, share):
    slices = [
        StoredSlice(Path(str(n)), i, 4, name, None)
        for n, name in enumerate(subjects)
        for i in (0, 1)
    ]
    training, held_out = split(slices, share)
    assert training
    assert held_out
    assert len(training) + len(held_out) == len(slices)
    key = "subject" if len(set(subjects)) > 1 else "path"
    assert {getattr(s, key) for s in training}.isdisjoint(getattr(s, key) for s in held_out)
