import gzip
import pickle
import struct

import numpy as np
import pytest

import unfoldr
from unfoldr.io.sequences.video import write_video
from unfoldr.models.recipes import read_recipe
from unfoldr.sequence.synthetic import moving_scene
from unfoldr.sequence.video import VideoRNN
from unfoldr.tasks.data.sequences import read_material
from unfoldr.tasks.sequence import sequence_job

SMALL = {"train.steps": 2, "train.batch": 2, "data.frames": 3, "model.width": 8}
RNG = np.random.default_rng(0)
SPARSE = (RNG.random((400, 1, 4, 8)) * (RNG.random((400, 1, 4, 8)) < 0.1)).repeat(4, axis=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pictures = np.arange(20, dtype=np.uint8).repeat(28 * 28)
    idx = struct.pack(">4I", 0x803, 20, 28, 28) + pictures.tobytes()
    (tmp_path / "data").mkdir()
    (tmp_path / "data/digits").write_bytes(idx)
    (tmp_path / "data/digits.gz").write_bytes(gzip.compress(idx))
    (tmp_path / "data/notes.txt").write_text("Not data.\n" * 500)
    write_video(tmp_path / "data/clip.MKV", moving_scene(8, 40, 36).mul(255).byte().numpy())
    np.save("sparse.npy", SPARSE)
    return tmp_path


@pytest.mark.parametrize(
    "recipe", ["l1l1-rnn", "l1l1-rnn-plus", "sista-rnn", "lista", "rnn", "lstm", "gru"]
)
def test_each_recipe_trains_a_model_that_loads(recipe):
    history = unfoldr.train(recipe, "sparse.npy", "run", overrides=SMALL)
    assert len(history.losses) == 2
    x = unfoldr.measure(SPARSE, model="run")
    assert x.shape == (400, 4, 8)
    assert unfoldr.recover(x, model="run").shape == SPARSE.shape


@pytest.mark.parametrize("recipe", ["l1l1-rnn", "sista-rnn", "lista"])
def test_the_tuned_start_and_paces_pass_the_best_linear_code_sooner(recipe):
    # Independent pixels have no structure that a linear code could use: it keeps m/n of the
    # variance. Sparsity is then all that a network can gain from.
    rng = np.random.default_rng(0)
    frames = rng.random((2000, 2, 8, 8)) * (rng.random((2000, 2, 8, 8)) < 0.04)
    np.save("dots.npy", frames)
    fields = {"train.steps": 150, "train.rate": 3e-3, "data.frames": 2, "sensing.rate": 0.375}
    errors = {}
    for tuned in (True, False):
        run = f"run-{tuned}"
        unfoldr.train(recipe, "dots.npy", run, overrides=fields | {"model.tuned": tuned})
        unseen = frames[-200:]
        recovered = unfoldr.recover(unfoldr.measure(unseen, model=run), model=run)
        errors[tuned] = np.mean((recovered - unseen) ** 2)
    assert errors[True] < 0.5 * (1 - 0.375) * frames.var()
    assert errors[True] < 0.7 * errors[False]


@pytest.mark.parametrize("recipe", ["digits", "video", "l1l1-rnn-plus", "l1l1-rnn-paper"])
def test_the_recipes_of_the_shipped_models_and_of_the_paper_keep_plain_adam(folder, recipe):
    job = sequence_job(read_recipe(recipe, SMALL), [folder / "data"])
    assert not job.task.paces


@pytest.mark.parametrize("name", ["digits", "video"])
def test_a_shipped_model_s_recipe_is_the_one_that_made_it(folder, name):
    made, stored = read_recipe(name), unfoldr.load_model(name).recipe
    assert (made.model, made.data, made.train) == (stored.model, stored.data, stored.train)


@pytest.mark.parametrize(
    ("recipe", "data", "shape", "whole_frames"),
    [
        ("l1l1-rnn-plus", "data", (2, 3, 16, 16), False),
        ("l1l1-rnn-plus", "data/clip.MKV", (1, 3, 32, 32), True),
        ("gru", "data/clip.MKV", (2, 3, 16, 16), False),
        ("video", "data", (1, 3, 32, 32), True),
        ("video", "data/digits.gz", (2, 3, 16, 16), True),
    ],
)
def test_the_data_settles_the_network(folder, recipe, data, shape, whole_frames):
    job = sequence_job(read_recipe(recipe, SMALL), [folder / data])
    (frames,) = job.data.batch(0, np.random.default_rng(0))
    assert frames.shape == shape
    assert 0 <= frames.min() < frames.max() <= 1
    assert isinstance(job.task.model, VideoRNN) == whole_frames
    assert job.task(frames).isfinite()
    assert pickle.loads(pickle.dumps(job.data)).batch(0, np.random.default_rng(0))[0].equal(frames)


def test_no_digit_is_in_two_parts(folder):
    parts = read_material([folder / "data"], "digits").parts()
    assert [part[:, 0, 0].tolist() for part in parts] == [list(range(16)), [16, 17], [18, 19]]


def test_a_user_s_matrix_stays_frozen_and_recovers_their_noisy_measurements(run):
    masks = 50.0 * RNG.integers(2, size=(16, 32))
    np.save("masks.npy", masks)
    fields = ["sensing.matrix=masks.npy", "sensing.noise=0.5", "data.frames=2"]
    options = [word for field in fields for word in ("--set", field)]
    run("train", "l1l1-rnn-plus", "--data", "sparse.npy", "-o", "run", "--steps", 60, *options)
    np.testing.assert_array_equal(unfoldr.load_model("run").network.sensing.detach()[0], masks)
    truth = SPARSE[-40:]
    x = truth.reshape(40, 4, 32) @ masks.T + 0.5 * RNG.normal(size=(40, 4, 16))
    np.save("x.npy", x)
    run("recover", "x.npy", "-o", "out.npy", "--model", "run")
    least_norm = (x @ np.linalg.pinv(masks).T).reshape(truth.shape)
    assert np.mean((np.load("out.npy") - truth) ** 2) < np.mean((least_norm - truth) ** 2) / 2


def test_noise_reaches_the_loss(folder):
    losses = []
    for noise in (0, 3):
        recipe = read_recipe("l1l1-rnn-plus", SMALL | {"sensing.noise": noise})
        job = sequence_job(recipe, [folder / "sparse.npy"])
        losses.append(job.task(*job.data.batch(0, np.random.default_rng(0))))
    assert losses[1] > 10 * losses[0]


@pytest.mark.parametrize(
    ("data", "field", "cause"),
    [
        ("sparse.npy", "sensing.matrix=tall.npy", r"\(m, n\)"),
        ("sparse.npy", "sensing.matrix=wide.npy", "smaller than a block"),
        ("data", "sensing.matrix=wide.npy", "37 columns"),
        ("data", "sensing.phases=4", "video.use"),
        ("data/notes.txt", "train.seed=0", "not a video"),
        ("short", "train.seed=0", "cut off"),
    ],
)
def test_mistakes_are_named(folder, data, field, cause):
    np.save("tall.npy", np.ones((32, 8)))
    np.save("wide.npy", np.ones((8, 37)))
    (folder / "short").write_bytes((folder / "data/digits").read_bytes()[:-1])
    with pytest.raises(unfoldr.UnfoldrError, match=cause):
        unfoldr.train("l1l1-rnn", data, "run", overrides=dict([field.split("=")]))
    assert not (folder / "run").exists()
