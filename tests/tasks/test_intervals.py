import numpy as np
import pytest
from scipy import stats

from bert.tasks.intervals import error_interval, jackknife_variance, ratio_interval


@pytest.mark.parametrize(("right", "rows"), [(0, 1), (0, 16), (12, 16), (16, 16), (2841, 3080)])
def test_a_share_of_rows_has_wilsons_interval(right, rows):
    expected = stats.binomtest(right, rows).proportion_ci(method="wilson")
    assert ratio_interval(np.arange(rows) < right) == pytest.approx(tuple(expected), abs=1e-9)


def test_items_that_are_right_or_wrong_together_count_as_one():
    is_right = np.arange(40) < 31
    assert ratio_interval(6 * is_right, 6).low == pytest.approx(ratio_interval(is_right).low, 0.03)
    assert ratio_interval([6] * 16, 6) == pytest.approx(ratio_interval([1] * 16))


def test_nothing_to_find_says_nothing():
    assert ratio_interval([0, 0], [0, 0]) == (0, 1)


@pytest.mark.parametrize(("rows", "recall"), [(16, 0.7), (16, 0.97), (300, 0.85)])
def test_the_interval_of_f1_over_sentences_covers_the_truth(rows, recall):
    """Sentences differ in how hard they are, so their entities are not independent."""
    random = np.random.default_rng(0)
    true = random.poisson(2, (500, rows))
    found = random.binomial(true, random.beta(2 * recall, 2 * (1 - recall), true.shape))
    wholes = true + found + random.binomial(true - found, 0.6)
    f1 = 2 * recall / (1 + recall + 0.6 * (1 - recall))
    ends = np.array(list(map(ratio_interval, 2 * found, wholes)))
    assert np.mean((ends[:, 0] <= f1) & (f1 <= ends[:, 1])) >= 0.92
    width = np.diff(np.quantile(2 * found.sum(axis=1) / wholes.sum(axis=1), [0.025, 0.975]))
    assert np.diff(ends).mean() < (1.1 if rows > 100 else 2.5) * width


def test_a_mean_error_has_students_interval_if_it_is_narrow():
    errors = np.random.default_rng(0).normal(100, 1, 12)
    variance = jackknife_variance([np.delete(errors, row).mean() for row in range(12)])
    expected = stats.ttest_1samp(errors, 0).confidence_interval()
    assert error_interval(errors.mean(), variance, 12) == pytest.approx(tuple(expected), abs=5e-3)
