"""The l1-l1 solver for a series, unfolded into layers that attention merges.

A layer first steps towards the measurements. The paper's step is ``Aᴴ(y − A z)/a``. Here it is
``C Aᴴ(A C Aᴴ + σ²)⁻¹(y − A z)``, where C is the covariance that the layer before expects of its own
error. So what a frame newly measures goes to the places that move, and not to their aliases.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce

import torch
from torch import Tensor, nn
from torch.nn import functional

from unfoldr.core.cg import posterior_mean
from unfoldr.core.filters import gaussian
from unfoldr.dynamic.layer import (
    VARIANCES,
    Estimate,
    L1L1Layer,
    Neighbours,
    cell_means,
    to_cells,
    to_images,
)
from unfoldr.dynamic.operator import Normal, as_frames, back_projected, samplers
from unfoldr.mri.conditioning import FEW_COILS
from unfoldr.mri.encoding import Sampler
from unfoldr.mri.problem import Problem

_Smoother = Callable[[Tensor], Tensor]
_FADE = 0.1  # The weight of the newest frame in a stream's running mean.


class _Unfolded(nn.Module):
    def __init__(self, layers: int, steps: int, width: int, causal: bool) -> None:
        super().__init__()
        self.layers, self.steps, self.width = layers, steps, width
        self.layer = L1L1Layer(layers, width, causal)

    def _blank(self, cells: Tensor) -> Estimate:
        """An estimate that no layer has seen yet."""
        memory = cells.new_zeros(*cells.shape[:-1], self.width)
        return Estimate(cells, memory, memory[..., :VARIANCES] + 1e-3, memory[..., :1])

    def _solve(
        self,
        problem: Problem,
        frames: Sequence[Sampler],
        seen: Tensor,
        estimate: Estimate,
        neighbours: Neighbours,
        smoothers: Sequence[_Smoother],
        steps: int,
        plain: int = 0,
    ) -> Estimate:
        """Run and merge the layers on some `frames` of the problem, of which `seen` is ``Aᴴy``.

        The first `plain` layers take the paper's step.
        """
        normal, shape = Normal(frames, problem.maps.vectors), seen.shape
        facts, logits, outputs = _facts(problem, frames), [], []
        for index in range(self.layers):
            change = seen - normal(to_images(estimate.cells, shape))
            if index >= plain:
                covariance = _covariance(estimate.variances, problem.maps.weights, smoothers)
                slack, coupled = problem.noise.square() + 1e-6, (0, 1, 2, *normal.coupled)
                change = posterior_mean(normal, covariance, slack, change, steps, coupled)
            cells = estimate.cells + to_cells(change)
            estimate = self.layer(index, cells, estimate, neighbours, facts, problem.noise)
            logits.append(estimate.logit)
            outputs.append(estimate.cells)
        shares = torch.stack(logits).softmax(0)
        return estimate._replace(cells=reduce(torch.add, map(torch.mul, shares, outputs)))


class Offline(_Unfolded):
    """Recovers all frames at once, each with the help of those before and after it."""

    def __init__(self, layers: int, steps: int, width: int) -> None:
        super().__init__(layers, steps, width, causal=False)

    def forward(self, problem: Problem, cyclic: bool = False) -> Tensor:
        """The images. In a `cyclic` series the first frame follows the last."""
        seen = back_projected(problem)
        count, device = len(seen), seen.device
        time = torch.arange(count, device=device)
        before, after = (time - 1) % count, (time + 1) % count
        if not cyclic:
            before[0], after[-1] = after[0], before[-1]
        near = _correlation(count, 1.5, device, cyclic)
        smoothers = (
            lambda images: images.mean(0, keepdim=True),
            lambda images: (near @ images.flatten(1)).view_as(images),
        )

        def neighbours(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            mean = values.mean(0, keepdim=True)
            return values.index_select(0, before), values.index_select(0, after), mean

        start = self._blank(to_cells(_start(problem)).expand(count, -1, -1, -1, -1))
        # Whole series are longer than the clips that it learns from, and converge more slowly.
        steps = self.steps * (1 if self.training else 2)
        solved = self._solve(
            problem, samplers(problem), seen, start, neighbours, smoothers, steps, 1
        )
        return to_images(solved.cells, seen.shape)


@dataclass(frozen=True)
class Past:
    """All that `Causal` keeps: the last frame's estimate, the frame before and a running mean."""

    last: Estimate
    earlier: Tensor
    mean: Tensor

    def neighbours(self, _: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.last.cells, self.earlier, self.mean

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Past":
        """With each of the three images changed."""
        last = self.last._replace(cells=change(self.last.cells))
        return Past(last, change(self.earlier), change(self.mean))


class Causal(_Unfolded):
    """The recurrence: each frame starts from the last one, and never sees a later one."""

    def __init__(self, layers: int, steps: int, width: int) -> None:
        super().__init__(layers, steps, width, causal=True)

    def forward(self, problem: Problem, past: Past | None = None) -> tuple[Tensor, Past]:
        """The images of the next frames. Hand the returned `Past` to the following call."""
        if past is None:
            start = to_cells(_start(problem))
            past = Past(self._blank(start), start, start)
        seen = back_projected(problem)
        size, device = seen.shape[-1], seen.device
        blurs = (_correlation(size, width, device, True) for width in (3.0, 1.0))
        smoothers = [partial(torch.matmul, other=each) for each in blurs]
        frames = []
        for one, sampler in zip(seen.split(1), samplers(problem), strict=True):
            now = self._solve(
                problem, [sampler], one, past.last, past.neighbours, smoothers, self.steps
            )
            past = Past(now, past.last.cells, past.mean.lerp(now.cells, _FADE))
            frames.append(now.cells)
        return to_images(torch.cat(frames), seen.shape), past


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _correlation(size: int, width: float, device: torch.device, cyclic: bool) -> Tensor:
    """A Gaussian blur, as the square of a narrower one so that it is sure to be positive."""
    half = gaussian(size, width / 2**0.5, torch.empty(0, device=device), cyclic)
    return half @ half.T


def _covariance(variances: Tensor, weights: Tensor, smoothers: Sequence[_Smoother]) -> _Smoother:
    """``C = Σ s_j K_j s_j``, for local deviations s. The last correlation K is the identity."""
    deviations = variances.sqrt().flatten(0, 1).permute(0, 3, 1, 2).contiguous()
    deviations = functional.interpolate(deviations, scale_factor=2, mode="bilinear")
    deviations = deviations[..., : weights.shape[-2], : weights.shape[-1]]
    *smooth, rough = (deviations.unflatten(0, variances.shape[:2]) * weights).split(1, 2)
    rough = rough.square() / 4

    def apply(images: Tensor) -> Tensor:
        result = rough * images
        for deviation, smoother in zip(smooth, smoothers, strict=True):
            result = torch.addcmul(result, deviation, smoother(deviation * images))
        return result

    return apply


def _start(problem: Problem) -> Tensor:
    """The image of the time average, as one frame."""
    return as_frames(problem.sensitivities.adjoint(problem.start))


@torch.no_grad()
def _facts(problem: Problem, frames: Sequence[Sampler]) -> Tensor:
    """What the guide knows of the scan, as 8 channels for each cell."""
    masks = torch.stack([sampler.coverage for sampler in frames]).float()
    sets = torch.arange(len(problem.maps.vectors), device=masks.device)
    brightness = _start(problem).square().sum(2, keepdim=True).sqrt()
    local = [brightness, (brightness + 0.01).log() / 2 + 1, problem.maps.weights[None]]
    facts = [
        *map(cell_means, local),
        (problem.noise + 1e-3).log() / 2 + 2,
        masks.mean((1, 2))[:, None, None, None].log() + 2,
        masks.amax(0).mean() - masks.mean(),
        (min(problem.maps.vectors.shape[1], FEW_COILS) / 6) ** 0.5 - 1,
        sets.clamp_max(1).reshape(-1, 1, 1),
    ]
    planes = [torch.as_tensor(fact, device=masks.device).to(brightness) for fact in facts]
    return torch.stack(torch.broadcast_tensors(*planes), -1)
