"""Tiny scans and networks for the tests of training and of the MRI paper's methods."""

import numpy as np
import torch

from unfoldr.io.arrays.fastmri_output import write_training_file
from unfoldr.models.mri import build_network
from unfoldr.models.recipes import read_recipe
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.simulation.phantom import random_shapes
from unfoldr.mri.simulation.simulator import Simulator

SCHEMES = ("standard", "bootstrap", "residual", "iterative")
RECIPES = [f"{domain}-{scheme}" for domain in ("image", "kspace") for scheme in SCHEMES]
SMALL = {
    "model.width": 4,
    "model.iterations": 2,
    "model.bootstraps": 2,
    "data.acs": 8,
    "data.validation_slices": 2,
}


def options(**more):
    """`SMALL` and `more`, whose keys have ``__`` for the dot, as command-line options."""
    fields = SMALL | {key.replace("__", "."): value for key, value in more.items()}
    return [word for key, value in fields.items() for word in ("--set", f"{key}={value}")]


def full_scan(coils=4, shape=(32, 24), seed=0, noise=0.003):
    rng = np.random.default_rng(seed)
    return Simulator(coils, shape, noise)(random_shapes(max(shape), rng), rng)


def undersampled(samples, kind="line", accel=4, acs=8):
    return KSpace.of(samples, make_mask(kind, samples.shape[1:], accel, acs))


def write_scans(folder, *files):
    """A fastMRI file of its own subject for each (coils, shape, slices)."""
    folder.mkdir(exist_ok=True)
    for number, (coils, shape, slices) in enumerate(files):
        planes = [full_scan(coils, shape, 100 * number + index) for index in range(slices)]
        write_training_file(folder / f"scan{number}.h5", planes, subject=f"subject{number}")
    return folder


def stir(module, seed=0):
    """Move every weight and statistic off its start, as training would."""
    generator = torch.Generator().manual_seed(seed)
    for name, value in module.state_dict().items():
        if value.is_floating_point():
            noise = 0.1 * torch.randn(value.shape, generator=generator)
            value += noise.abs() if name.endswith(("running_var", "ratio")) else noise
    return module.eval()


def network(recipe="image-iterative", coils=4, **model):
    fields = {f"model.{key}": value for key, value in model.items()}
    torch.manual_seed(0)
    return stir(
        build_network(read_recipe(recipe, SMALL | {"model.coils": (coils, coils)} | fields))
    )
