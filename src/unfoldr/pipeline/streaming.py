"""Real-time MRI: one frame at a time, from those before it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from unfoldr.arguments import checked
from unfoldr.core.fastpath import inference_copy
from unfoldr.core.memory import keep_freed_memory
from unfoldr.dynamic.network import Causal
from unfoldr.dynamic.stream import Recurrence
from unfoldr.errors import UnfoldrError
from unfoldr.models.loading import load_model, shipped
from unfoldr.mri.data.kspace import KSpace
from unfoldr.options.methods import STREAMING
from unfoldr.pipeline.catalogue import spatial_network


@checked
class Stream:
    """Reconstructs the frames of one slice as they arrive, from the past alone.

    Call it with each frame ``(coil, ky, kx)``, zero where nothing was measured, for its image in
    kind; or with a `KSpace`, for a `Reconstruction`.

    Args:
        model: A run of the recipe ``streaming``. By default the shipped one.
        reference: A fully sampled centre ``(coil, ky, kx)`` for the coil maps. Without one, they
            come from the average of the frames so far, and the first few images are poor.
    """

    def __init__(
        self, model: str | Path | None = None, reference: NDArray[Any] | Tensor | None = None
    ) -> None:
        network = load_model(model or shipped(STREAMING)).network
        if not isinstance(network, Causal):
            raise UnfoldrError(
                f"{model} is not a model for streams.", "Give one of the recipe streaming."
            )
        self._recurrence = Recurrence(inference_copy(network), spatial_network())
        self._reference = None if reference is None else KSpace.of(reference).samples
        keep_freed_memory()

    @checked
    def __call__(self, frame: NDArray[Any] | Tensor | KSpace) -> Any:
        """The image ``(y, x)`` of the next frame ``(coil, ky, kx)``, as an array or a tensor.

        A `KSpace` gives a `Reconstruction`, which also has the completed samples.
        """
        kspace = frame if isinstance(frame, KSpace) else KSpace.of(frame)
        if self._reference is not None:
            if len(self._reference) != kspace.coils:
                raise UnfoldrError(
                    f"The reference has {len(self._reference)} coils, the frame {kspace.coils}.",
                    "Give both as (coil, ky, kx).",
                )
            kspace = replace(kspace, reference=self._reference.to(kspace.samples.device))
        # The stream keeps samples, and a scanner may reuse its buffer for the next frame.
        result = self._recurrence(replace(kspace, samples=kspace.samples.detach().clone()))
        if isinstance(frame, KSpace):
            return result
        return result.magnitude() if isinstance(frame, Tensor) else result.magnitude().numpy()
