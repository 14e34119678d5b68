import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.tiny import SMALL, full_scan, network, undersampled
from unfoldr.errors import UnfoldrError
from unfoldr.models.loading import load_model
from unfoldr.models.recipes import family_of, read_recipe
from unfoldr.models.store import write_tensors
from unfoldr.pipeline.catalogue import choose

RECIPE = read_recipe("image-iterative", SMALL | {"model.coils": (4, 4)}).model_dump(mode="json")


def write(folder, kind="model", tensors=None, **facts):
    path = folder / "model.safetensors"
    write_tensors(path, kind, tensors or network().state_dict(), {"recipe": RECIPE} | facts)
    return path


def test_a_model_needs_nothing_but_its_file_and_leaves_the_random_state_alone(tmp_path):
    path, kspace = write(tmp_path), undersampled(full_scan())
    state = torch.get_rng_state()
    model = load_model(tmp_path)
    assert torch.equal(state, torch.get_rng_state())
    assert (model.name, model.digest) == (tmp_path.name, load_model(path).digest)
    pictures = (net.reconstructor()(kspace).kspace for net in (model.network, network()))
    assert torch.equal(*pictures)
    assert load_model(write(tmp_path, tensors=network().half().state_dict())).digest != model.digest


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda folder: None, "no model at"),
        (lambda folder: write(folder, "checkpoint"), "holds a checkpoint, not a model"),
        (lambda folder: write(folder, format_version=99), "format version 99"),
        (lambda folder: write(folder, tensors=network(coils=2).state_dict()), "do not fit"),
        (lambda folder: write(folder).write_bytes(write(folder).read_bytes()[:-9]), "damaged"),
        (
            lambda folder: save_file({"w": torch.ones(1)}, folder / "model.safetensors"),
            "not an unfoldr",
        ),
        (
            lambda folder: torch.save({"w": torch.ones(1)}, folder / "model.safetensors"),
            "not an unfoldr",
        ),
    ],
)
def test_a_faulty_model_is_refused(tmp_path, make, cause):
    make(tmp_path)
    with pytest.raises(UnfoldrError, match=cause):
        load_model(tmp_path)


@pytest.mark.parametrize("command", ["recon", "geometry"])
def test_a_model_of_another_kind_is_refused_with_both_kinds(refused, tmp_path, command):
    recipe = read_recipe("lista")
    weights = family_of(recipe.family).build(recipe).state_dict()
    model = write(tmp_path, tensors=weights, recipe=recipe.model_dump(mode="json"))
    scan = tmp_path / "scan.npy"
    np.save(scan, undersampled(full_scan()).samples.numpy())
    inputs = [scan, "--model", model] if command == "recon" else [model, scan]
    message = refused(command, *inputs, "-o", tmp_path / "out.npy")
    assert recipe.family in message
    assert "MRI" in message


def test_a_users_run_wins_over_a_shipped_name_but_never_changes_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    default = choose().model
    for name in ("auto", "cine", "streaming"):
        (tmp_path / name).mkdir()
    write(tmp_path / "auto"), write(tmp_path / "cine")
    assert [load_model(name).recipe.family for name in ("cine", "streaming")] == ["mri", "dynamic"]
    assert choose().model == default
