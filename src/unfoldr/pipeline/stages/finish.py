"""Finish: what the user wants done to the image, beyond recovering it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from unfoldr.core.fastpath import inference_copy
from unfoldr.models.loading import load_model, shipped
from unfoldr.mri.auto.denoising import NoiseRemoval
from unfoldr.mri.auto.prior import Prior
from unfoldr.mri.corrections.ringing import interpolated, without_ringing
from unfoldr.mri.corrections.shading import normalised
from unfoldr.mri.data.image import Image
from unfoldr.options.scans import Finishing
from unfoldr.pipeline.method import Method


class Finish:
    """The steps that the `options` ask for."""

    def __init__(self, options: Finishing = Finishing()) -> None:  # noqa: B008
        self._removal = None
        if strength := options.denoise_strength or float(options.denoise):
            network = inference_copy(load_model(shipped("denoiser")).network)
            self._removal = NoiseRemoval(cast(Prior, network), strength)
        factor = options.interpolate
        steps: list[tuple[str, bool, Callable[[Image], Image]]] = [
            ("normalised", options.normalise, normalised),
            ("ringing removed", options.unring, without_ringing),
            (f"interpolated by {factor}", factor > 1, lambda image: interpolated(image, factor)),
        ]
        self.filters = {words: step for words, wanted, step in steps if wanted}
        """Those that need the whole image, where gradients do not reach."""
        done = [f"denoised at {strength:g}"] * bool(strength) + list(self.filters)
        self.record = {"processing": ", ".join(done)} if done else {}
        """What the outputs say of them."""

    def around(self, method: Method) -> Method:
        """`method`, with the steps that need the coils."""
        return method.then(self._removal) if self._removal else method

    def image(self, image: Image, notes: Sequence[str]) -> Image:
        """`image` after the filters, and with further `notes`."""
        for step in self.filters.values():
            image = step(image)
        return replace(image, header=replace(image.header, notes=(*image.header.notes, *notes)))
