import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from unfoldr.core.intervals import mean_interval


def coverage(count, skewed, trials=400):
    """Subjects differ more than the 1 to 6 scans of each do. The true mean is 0."""
    rng, hits = np.random.default_rng(count), 0
    for _ in range(trials):
        subjects = np.repeat(np.arange(count), rng.integers(1, 7, count))
        effects = rng.gamma(4, 0.5, count) - 2 if skewed else rng.normal(size=count)
        low, high = mean_interval(effects[subjects] + rng.normal(0, 0.3, len(subjects)), subjects)
        hits += low <= 0 <= high
    return hits / trials


@pytest.mark.parametrize(("count", "skewed"), [(5, False), (8, True), (20, False)])
def test_the_interval_covers_the_true_mean_95_times_in_100(count, skewed):
    assert 0.92 <= coverage(count, skewed) <= 0.98


def test_many_normal_scores_give_students_interval():
    values = np.random.default_rng(0).normal(1, 2, 200)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_interval(values, range(200)) == pytest.approx(tuple(expected), abs=0.015)


@given(st.lists(st.integers(-100, 100), min_size=5, max_size=12), st.integers(2, 5))
def test_copies_of_a_subjects_scan_add_no_confidence(values, copies):
    subjects = list(range(len(values)))
    low, high = mean_interval(values, subjects)
    assert low <= np.mean(values) <= high
    assert mean_interval(values * copies, subjects * copies) == pytest.approx((low, high), abs=1e-6)


def test_too_few_subjects_or_an_infinite_score_give_no_interval():
    assert mean_interval(range(40), [0, 1, 2, 3] * 10) is None
    assert mean_interval([1, 2, 3, 4, np.inf], range(5)) is None
