"""The paper's full-size networks: Table IV, and the time per 320×320 slice with 16 coils.

python -m benchmarks.full_size            On a GPU, each result is also checked against the CPU's.
python -m benchmarks.full_size --train    Steps of the knee preset on fastMRI-shaped files.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

import unfoldr
from benchmarks.studies import SCHEMES
from unfoldr.io.arrays.fastmri_output import write_training_file
from unfoldr.models.mri import MriRecipe, build_network
from unfoldr.models.recipes import read_recipe
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.network.model import Network
from unfoldr.mri.simulation.phantom import head_phantom
from unfoldr.mri.simulation.simulator import Simulator
from unfoldr.report.tables import text_table

PUBLISHED = {"standard": 0.37, "bootstrap": 0.45, "residual": 0.39, "iterative": 0.47}
RNG = np.random.default_rng(0)


def _network(preset: str, coils: int, scheme: str) -> Network:
    recipe = read_recipe(preset, {"model.coils": (coils, coils), "model.scheme": scheme})
    assert isinstance(recipe, MriRecipe)
    return build_network(recipe).eval()


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def table4() -> None:
    rows = []
    for preset, coils in (("paper-brain", 16), ("paper-knee", 15)):
        with torch.device("meta"):
            networks = [_network(preset, coils, scheme) for scheme in SCHEMES]
        first, *others = (sum(map(torch.numel, network.parameters())) for network in networks)
        rows.append([preset, f"{first:,}", *(f"+{other - first:,}" for other in others)])
    print(text_table(["Parameters", *SCHEMES], rows), end="\n\n")


@torch.no_grad()
def times() -> None:
    samples = Simulator(16, (320, 320))(head_phantom(320, RNG), RNG)
    kspace = KSpace.of(samples, make_mask("grid", (320, 320), "3x3", 36))
    rows = []
    for scheme in SCHEMES:
        network = _network("paper-brain", 16, scheme)
        nn.init.normal_(network.get_parameter("scheme.backbone.output.weight"), std=0.01)
        fast, (problem, basis) = network.reconstructor(), network.pose(kspace)
        if scheme == "standard":
            fast(kspace)
            rows.append(
                ["standard, plain on the CPU", f"{_seconds(partial(network, problem)):.2f}", ""]
            )
        rows.append([scheme, f"{_seconds(partial(fast, kspace)):.2f}", str(PUBLISHED[scheme])])
        if torch.cuda.is_available():
            exact = basis.inverse(network(problem))
            error = (fast(kspace).kspace - exact).norm() / (exact - kspace.samples).norm()
            print(f"{scheme}: CUDA differs from the CPU by {error:.1e} of the network's change")
    print(text_table(["Seconds per slice", "Here", "Published, GTX 1080 Ti"], rows))


def train(scheme: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, width in enumerate((368, 372, 368)):
            samples = Simulator(15, (width, 640))(head_phantom(640, RNG), RNG)
            write_training_file(folder / f"{number}.h5", [samples], subject=str(number))
        overrides = {"train.steps": 2, "model.scheme": scheme}
        history = unfoldr.train("paper-knee", folder, folder / "run", overrides=overrides)
    print(f"Losses {history.losses}, in {history.seconds / 2:.0f} s a step")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", nargs="?", const="iterative", choices=SCHEMES)
    if scheme := parser.parse_args().train:
        train(scheme)
    else:
        table4()
        times()


if __name__ == "__main__":
    main()
