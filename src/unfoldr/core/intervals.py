"""A confidence interval for the mean of scores, of which one subject may give several."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

CONFIDENCE = 0.95
FEWEST_SUBJECTS = 5

_RESAMPLES = 2000


def mean_interval(
    values: Sequence[float], subjects: Sequence[Hashable]
) -> tuple[float, float] | None:
    """The 95% interval of the mean of `values`, such as paired differences between two methods.

    It is ``mean ± c · se``, with the cluster-robust standard error. ``c`` is the 95th percentile
    of ``|mean* − mean| / se*`` over resamplings of whole subjects (the symmetric bootstrap-t), or
    Student's quantile if that is larger. Plain percentiles would be too narrow for few subjects.

    Returns:
        None for fewer than `FEWEST_SUBJECTS`, or if a value is not finite.
    """
    numbers = {subject: at for at, subject in enumerate(dict.fromkeys(subjects))}
    count, owners = len(numbers), [numbers[subject] for subject in subjects]
    if count < FEWEST_SUBJECTS or not all(map(math.isfinite, values)):
        return None
    sums, sizes = np.bincount(owners, values).astype(float), np.bincount(owners).astype(float)
    mean, error = _mean_and_error(sums, sizes)
    drawn = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    means, errors = _mean_and_error(sums[drawn], sizes[drawn])
    # A draw of subjects that all agree has no spread to be measured by.
    ratios = abs(means - mean) / np.where(errors > 1e-9 * error, errors, error or 1)
    critical = max(np.quantile(ratios, CONFIDENCE), stdtrit(count - 1, (1 + CONFIDENCE) / 2))
    return float(mean - critical * error), float(mean + critical * error)


def _mean_and_error(
    sums: NDArray[np.float64], sizes: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """From each subject's sum and number of values, along the last axis."""
    count, total = sums.shape[-1], sizes.sum(-1)
    mean = sums.sum(-1) / total
    residuals = sums - mean[..., None] * sizes
    return mean, np.sqrt(np.square(residuals).sum(-1) * count / (count - 1)) / total
