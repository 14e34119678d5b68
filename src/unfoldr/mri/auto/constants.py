"""The numbers of the default method that a recipe sets. `admm` explains the symbols."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """The fixed numbers around which the weights were trained. A model's file holds its own.

    Attributes:
        prior: v over ``(τ w)²``, for the maps' weights w.
        missed: The share of the signal's power that the maps are taken to miss.
        unexplained: The factor in r on what the maps miss of the calibration region's image.
        slack: The part of s that is not noise, over τ.
        steps_per_ratio: The further steps of conjugate gradients for each unit of τ / s.
        first_level: The logarithm of τ in the first round, which clears coherent aliasing.
        least_level, noise_level: The last τ is the hypotenuse of the first, and the second times σ.
        least_noise: The denoiser's noise map never falls below this.
        recency: The logarithm of a round's weight in the output grows by this in each round.
        coarse_rounds: This many first rounds run at up to half the resolution.
        careful_rounds: Sets that fold over go through the denoiser in this many last rounds.
        converged_rounds: This many last rounds take up to three times the steps.
    """

    prior: float = 0.7
    missed: float = 1e-4
    unexplained: float = 0.0
    slack: float = 0.03
    steps_per_ratio: float = 100.0
    first_level: float = -1.4
    least_level: float = 0.012
    noise_level: float = 3.5
    least_noise: float = 0.004
    recency: float = 1.2
    coarse_rounds: int = 0
    careful_rounds: int = 3
    converged_rounds: int = 0
