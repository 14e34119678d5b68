import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import unfoldr
from tests.simulated import head
from unfoldr import KSpace, MaskSpec, UnfoldrError

RESULTS = {"Image", "KSpace", "Reconstruction", "Scan", "Shots", "UnfoldrError"}
BASES = {"Effect", "Operator"}
CALLS = [getattr(unfoldr, name) for name in unfoldr.__all__ if name not in RESULTS | BASES]
CALLS += [KSpace.of, unfoldr.Shots.along, unfoldr.Reconstruction.of_images, MaskSpec().make]
CALLS += [KSpace.of(np.ones((2, 2))).undersampled, unfoldr.choose("zero-filled").__call__]


class Elsewhere:
    """A path that is no `Path`."""

    def __init__(self, path):
        self.path = path

    def __fspath__(self):
        return str(self.path)


@pytest.fixture
def scan(tmp_path):
    np.save(tmp_path / "scan.npy", head(2, (32, 32)))
    return tmp_path / "scan.npy"


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__qualname__)
@pytest.mark.parametrize("wrong", [object(), [object()]], ids=["object", "list"])
def test_every_argument_of_every_public_call_is_checked(call, wrong):
    parameters = inspect.signature(call).parameters
    fillers = ["absent", np.ones((2, 2)), (2, 2), KSpace.of(np.ones((2, 2))), Identity()]
    fillers.append(torch.ones(2))
    needed = {
        name: next(each for each in fillers if fits(parameter, each))
        for name, parameter in parameters.items()
        if parameter.default is parameter.empty
    }
    for name in parameters:
        with pytest.raises(UnfoldrError, match=f": {name} is "):
            call(**needed | {name: wrong})


class Identity:
    forward = adjoint = staticmethod(lambda values: values)


def fits(parameter, value):
    def probe(given): ...

    probe.__annotations__["given"] = parameter.annotation
    try:
        unfoldr.arguments.checked(probe)(value)
    except UnfoldrError:
        return False
    return True


def test_the_error_says_what_to_give():
    with pytest.raises(UnfoldrError) as caught:
        MaskSpec(acs="24")
    assert str(caught.value) == "MaskSpec: acs is '24'.\nGive a whole number or None."
    with pytest.raises(UnfoldrError, match=r"(?s)'metod'.*source, output, method"):
        unfoldr.reconstruct("scan.npy", metod="grappa")
    with pytest.raises(UnfoldrError, match="mask has the shape"):
        KSpace.of(np.ones((4, 4)), np.ones((3, 4)))


def test_any_kind_of_path_is_read_and_written(scan, tmp_path):
    picture, kspace = tmp_path / "picture.npy", tmp_path / "kspace.npy"
    unfoldr.reconstruct(
        Elsewhere(scan), Elsewhere(picture), kspace=Elsewhere(kspace), method="zero-filled"
    )
    assert np.load(picture).shape == (32, 32)
    assert np.load(kspace).shape == (2, 32, 32)


def test_near_relatives_of_a_type_are_taken(scan):
    spec = MaskSpec("line", np.int64(4), np.uint8(8), torch.tensor(1))
    assert spec == MaskSpec("line", 4, 8, 1)
    assert type(spec.acs) is int
    assert MaskSpec(accel=np.float32(2.5)).rate == 2.5
    mask = spec.make(np.array([32, 32]))
    full = KSpace.of(np.load(scan).tolist())
    assert full.undersampled(mask.numpy()).mask.equal(mask)
    options = {"axes": ("coil", "ky", "kx"), "fov": np.array([64, 32]), "uncertainty": None}
    image = unfoldr.reconstruct(scan, method="zero-filled", complex=np.True_, **options)
    assert image.pixels.dtype == np.complex64
    scores = unfoldr.evaluate(scan.parent.glob("*.npy"), {"zero-filled"}, None, mask=spec)
    assert list(scores.means()) == ["zero-filled"]


def test_calls_keep_their_signature_and_docstring_and_pickle():
    assert inspect.signature(unfoldr.demo).parameters["output"].annotation == str | Path
    assert unfoldr.reconstruct.__doc__.startswith("Reconstruct k-space")
    for each in (unfoldr.reconstruct, unfoldr.open_scan, MaskSpec("grid", "3x3")):
        assert pickle.loads(pickle.dumps(each)) == each


def test_options_with_no_effect_are_refused(scan, tmp_path):
    for source in (scan, np.load(scan)):
        with pytest.raises(UnfoldrError, match="Leave out --variable"):
            unfoldr.reconstruct(source, variable="kspace")
    for call in (unfoldr.undersample, unfoldr.reconstruct):
        with pytest.raises(UnfoldrError, match="--format cfl is for folders"):
            call(scan, tmp_path / "out.npy", format="cfl")
    unfoldr.undersample(scan, tmp_path / "out.npy", MaskSpec(acs=8), format="npy")
