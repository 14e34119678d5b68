"""Classical solvers for sequences ``x_t = A D h_t + noise`` whose codes ``h_t`` are sparse."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from unfoldr.core.operators import LinearOperator, Matrix, Product
from unfoldr.core.prox import soft_threshold
from unfoldr.core.solvers import fista, gradient_step, ista, l1_l1_step, safe_step
from unfoldr.errors import UnfoldrError
from unfoldr.sequence.model import least_norm


def sista_step(
    code: Tensor,
    operator: LinearOperator,
    measurements: Tensor,
    step: Tensor | float,
    weights: tuple[Tensor | float, Tensor | float],
    dictionary: LinearOperator,
    prediction: Tensor,
) -> Tensor:
    """A step on ``½‖x − B h‖² + λ₁‖h‖₁ + ½λ₂‖D h − p‖²`` (Wisdom and others, 2016)."""
    sparsity, closeness = weights
    pull = dictionary.adjoint(step * closeness * (prediction - dictionary.forward(code)))
    return soft_threshold(gradient_step(code, operator, measurements, step) + pull, step * sparsity)


@dataclass(frozen=True)
class Solver:
    """A classical method, run to `iterations` steps on each frame.

    Attributes:
        method: ``ista`` and ``fista`` recover each frame alone, from zero. ``sista`` and ``l1-l1``
            start from a prediction, and are drawn towards it.
        sparsity: λ₁, the weight of ``‖h‖₁``.
        closeness: λ₂, the weight of the distance from the prediction.
        transition: Makes the prediction: G on the code for ``l1-l1``, F on the signal for
            ``sista``. Without it, the last frame is the prediction.
        step: By default, one over a bound on the curvature.
    """

    method: Literal["ista", "fista", "sista", "l1-l1"] = "l1-l1"
    iterations: int = 200
    sparsity: float = 0.01
    closeness: float = 0.005
    transition: LinearOperator | None = None
    step: float | None = None

    def __post_init__(self) -> None:
        if self.method not in ("ista", "fista", "sista", "l1-l1"):
            raise UnfoldrError(f"There is no {self.method!r}.", "Use ista, fista, sista or l1-l1.")
        if not (self.iterations >= 1 and self.sparsity >= 0 and self.closeness >= 0):
            raise UnfoldrError(
                "A setting of the solver is out of range.",
                "Give one or more iterations, and weights that are not negative.",
            )

    def codes(
        self,
        measurements: Tensor,
        sensing: LinearOperator,
        dictionary: LinearOperator,
        start: Tensor | None = None,
    ) -> Iterator[Tensor]:
        """Yield the code of each frame along the first axis. `start` is the code before them."""
        operator = Product(sensing, dictionary)
        zero = operator.adjoint(0 * measurements[0])
        step = self.step or safe_step(operator, zero)
        if self.method == "sista" and not self.step:
            step = 1 / (1 / step + self.closeness / safe_step(dictionary, zero))
        code = zero if start is None else start
        for frame in measurements:
            if self.method == "l1-l1":
                code = self._l1_l1(code, operator, frame, step)
            elif self.method == "sista":
                code = self._sista(code, operator, frame, step, dictionary)
            else:
                solve = fista if self.method == "fista" else ista
                code = solve(operator, frame, self._shrink, iterations=self.iterations, step=step)
            yield code

    def _shrink(self, code: Tensor, step: Tensor | float) -> Tensor:
        return soft_threshold(code, step * self.sparsity)

    def _predict(self, last: Tensor) -> Tensor:
        return self.transition.forward(last) if self.transition else last

    def _l1_l1(self, code: Tensor, operator: LinearOperator, frame: Tensor, step: float) -> Tensor:
        code = guess = self._predict(code)
        thresholds = (step * self.sparsity, step * self.closeness)
        for _ in range(self.iterations):
            code = l1_l1_step(code, operator, frame, step, thresholds, guess)
        return code

    def _sista(
        self,
        code: Tensor,
        operator: LinearOperator,
        frame: Tensor,
        step: float,
        dictionary: LinearOperator,
    ) -> Tensor:
        prediction = self._predict(dictionary.forward(code))
        code = code_of(prediction, dictionary)
        weights = (self.sparsity, self.closeness)
        for _ in range(self.iterations):
            code = sista_step(code, operator, frame, step, weights, dictionary, prediction)
        return code


def code_of(signal: Tensor, dictionary: LinearOperator) -> Tensor:
    """The smallest code of `signal`. Any operator but a matrix is taken for a tight frame."""
    if isinstance(dictionary, Matrix):
        return signal @ least_norm(dictionary.entries).T
    return dictionary.adjoint(signal)
