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
from unfoldr.dynamic.operator import Normal, SeriesProblem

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
        problem: SeriesProblem,
        estimate: Estimate,
        neighbours: Neighbours,
        smoothers: Sequence[_Smoother],
        steps: int,
        plain: int = 0,
    ) -> Estimate:
        """Run the layers and merge them. The first `plain` ones take the paper's step."""
        normal, shape = Normal(problem.samplers, problem.vectors), problem.seen.shape
        facts, logits, outputs = _facts(problem), [], []
        for index in range(self.layers):
            change = problem.seen - normal(to_images(estimate.cells, shape))
            if index >= plain:
                covariance = _covariance(estimate.variances, problem.weights, smoothers)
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

    def forward(self, problem: SeriesProblem, cyclic: bool = False) -> Tensor:
        """The images. In a `cyclic` series the first frame follows the last."""
        count, device = len(problem.seen), problem.seen.device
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

        start = self._blank(to_cells(problem.start).expand(count, -1, -1, -1, -1))
        # Whole series are longer than the clips that it learns from, and converge more slowly.
        steps = self.steps * (1 if self.training else 2)
        solved = self._solve(problem, start, neighbours, smoothers, steps, plain=1)
        return to_images(solved.cells, problem.seen.shape)


@dataclass(frozen=True)
class Past:
    """All that `Causal` keeps: the last frame's estimate, the frame before and a running mean."""

    last: Estimate
    earlier: Tensor
    mean: Tensor

    def neighbours(self, _: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.last.cells, self.earlier, self.mean

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Past":
        """With each of the three pictures changed."""
        last = self.last._replace(cells=change(self.last.cells))
        return Past(last, change(self.earlier), change(self.mean))


class Causal(_Unfolded):
    """The recurrence: each frame starts from the last one, and never sees a later one."""

    def __init__(self, layers: int, steps: int, width: int) -> None:
        super().__init__(layers, steps, width, causal=True)

    def forward(self, problem: SeriesProblem, past: Past | None = None) -> tuple[Tensor, Past]:
        """The images of the next frames. Hand the returned `Past` to the following call."""
        if past is None:
            start = to_cells(problem.start)
            past = Past(self._blank(start), start, start)
        size, device = problem.seen.shape[-1], problem.seen.device
        blurs = (_correlation(size, width, device, True) for width in (3.0, 1.0))
        smoothers = [partial(torch.matmul, other=each) for each in blurs]
        frames = []
        for seen, sampler in zip(problem.seen.split(1), problem.samplers, strict=True):
            one = problem._replace(seen=seen, samplers=[sampler])
            now = self._solve(one, past.last, past.neighbours, smoothers, self.steps)
            past = Past(now, past.last.cells, past.mean.lerp(now.cells, _FADE))
            frames.append(now.cells)
        return to_images(torch.cat(frames), problem.seen.shape), past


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


@torch.no_grad()
def _facts(problem: SeriesProblem) -> Tensor:
    """What the guide knows of the scan, as 8 channels for each cell."""
    masks = torch.stack([sampler.coverage for sampler in problem.samplers]).float()
    sets = torch.arange(len(problem.vectors), device=masks.device)
    brightness = problem.start.square().sum(2, keepdim=True).sqrt()
    local = [brightness, (brightness + 0.01).log() / 2 + 1, problem.weights[None]]
    facts = [
        *map(cell_means, local),
        (problem.noise + 1e-3).log() / 2 + 2,
        masks.mean((1, 2))[:, None, None, None].log() + 2,
        masks.amax(0).mean() - masks.mean(),
        (problem.vectors.shape[1] / 6) ** 0.5 - 1,
        sets.clamp_max(1).reshape(-1, 1, 1),
    ]
    planes = [torch.as_tensor(fact, device=masks.device).to(brightness) for fact in facts]
    return torch.stack(torch.broadcast_tensors(*planes), -1)
