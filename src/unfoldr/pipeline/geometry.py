"""``unfoldr geometry``."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unfoldr import progress
from unfoldr.core.fastpath import inference_copy
from unfoldr.errors import UnfoldrError, about
from unfoldr.geometry import survey
from unfoldr.geometry.frames import framelet_layers, reconstruction_error
from unfoldr.geometry.regions import two_layer_map
from unfoldr.io.scans import open_scan
from unfoldr.io.targets import Target, replacing
from unfoldr.models.loading import load_model
from unfoldr.models.mri import MriRecipe
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.network.model import Network
from unfoldr.options.record import takes
from unfoldr.options.scans import GeometryOptions
from unfoldr.report.geometry import RECORD, draw_basis, draw_features, draw_frames, draw_regions
from unfoldr.tasks.data.slices import is_full

_FILES = ("basis.png", "features.png", "frames.png", "regions.png", "summary.json")


@takes(GeometryOptions)
def inspect_geometry(options: GeometryOptions) -> dict[str, Any]:
    """Gives the summary."""
    loaded, scan = load_model(options.model), options.scan
    recipe, folder = loaded.recipe, Path(options.output)
    if not isinstance(recipe, MriRecipe) or not isinstance(loaded.network, Network):
        raise UnfoldrError(
            f"{loaded.name} is a {recipe.family} model, not one of the MRI networks.",
            "Train one with a recipe such as image-iterative.",
        )
    network = inference_copy(loaded.network)
    with open_scan(scan, options.axes) as source, about(scan):
        kspace = _undersampled(source, options.plane, recipe)
        turned = kspace.sampling.skipped_axis == 1
        problem, _ = network.pose(kspace.transposed() if turned else kspace)

        def shown(image: Tensor) -> Tensor:
            return source.picture(image.mT if turned else image)

        places = shown(torch.arange(problem.free.numel()).reshape(problem.free.shape))
        pixel = _checked(options.pixel, places.shape)
    place = divmod(int(places[pixel]), problem.free.shape[1])

    targets = [Target(folder / name, "report") for name in _FILES]
    with replacing(targets, [scan, loaded.path], options.overwrite) as stages:
        basis, features, frames, regions, summary_file = stages.values()
        progress.note("Freezing the network")
        images = survey.pixel_images(network, problem, place)
        backbone = survey.Backbone.of(network, problem)
        pairs = [(shown(first), shown(second)) for first, second in backbone.basis_pairs(place)]
        draw_basis(basis, {name: shown(value) for name, value in images.items()}, pairs, pixel)
        chosen = backbone.chosen_share()
        draw_features(features, *backbone.distances(place), shown(chosen))
        small = {
            name: framelet_layers(8, (1, 2, 4), 2, skips)
            for name, skips in (("without skips", False), ("with skips", True))
        }
        draw_frames(frames, small, torch.linspace(-1, 1, 8).double())
        progress.note("Counting regions")
        settings = recipe.model.iterations, recipe.model.bootstraps, recipe.model.keep
        schemes = survey.scheme_regions(network, problem, *settings)
        maps = {name: labels for name, (_, labels) in schemes.items()}
        draw_regions(regions, {"two layers of two neurons": two_layer_map()} | maps)
        progress.note("Checking the frozen map in float64")
        summary = {
            **RECORD,
            "scheme": recipe.model.scheme,
            "domain": recipe.model.domain,
            "pixel": list(pixel),
            "frozen_error": survey.network_frozen_error(loaded.network, problem),
            "regions": schemes[recipe.model.scheme][0],
            "regions_by_scheme": {
                name: {"line": count, "plane": int(labels.max()) + 1}
                for name, (count, labels) in schemes.items()
            },
            "frame_error": {name: reconstruction_error(layers) for name, layers in small.items()},
            "chosen_share": float(chosen.mean()),
        }
        summary_file.write_text(json.dumps(summary, indent=2) + "\n")
    return summary


def _undersampled(scan: Scan, plane: int | None, recipe: MriRecipe) -> KSpace:
    plane = len(scan) // 2 if plane is None else plane
    if not 0 <= plane < len(scan):
        raise UnfoldrError(f"There is no slice {plane}.", f"Give --slice 0 to {len(scan) - 1}.")
    kspace, data = scan[plane], recipe.data
    if not kspace.mask.any():
        raise UnfoldrError(f"Slice {plane} is empty.", "Choose another with --slice.")
    if is_full(kspace):
        return kspace.undersampled(make_mask(data.mask, kspace.shape, data.accel, data.acs))
    return kspace


def _checked(pixel: tuple[int, int] | None, shape: torch.Size) -> tuple[int, int]:
    height, width = shape
    row, column = pixel or (height // 2, width // 2)
    if not (0 <= row < height and 0 <= column < width):
        raise UnfoldrError(
            f"The pixel {row}, {column} lies outside the {height}×{width} image.",
            "Give --pixel ROW COLUMN, counted from zero.",
        )
    return row, column
