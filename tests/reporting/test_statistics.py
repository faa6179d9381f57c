import pytest
from scipy import stats

from babylm.reporting.statistics import Estimate, difference, holm, mean

ONE, OTHER = [71.2, 69.9, 73.4, 70.1], [70.0, 69.5, 71.1, 69.9]


def by_seed(values, first=1):
    return {str(seed): value for seed, value in enumerate(values, first)}


def assert_matches(estimate, reference):
    expected = (*reference.confidence_interval(), reference.pvalue)
    assert (estimate.low, estimate.high, estimate.p) == pytest.approx(expected)


def test_the_interval_of_a_mean_is_students():
    assert_matches(mean(ONE), stats.ttest_1samp(ONE, 0))


def test_differences_are_paired_by_seed_not_by_position():
    found = difference(by_seed(ONE), dict(reversed(by_seed(OTHER).items())))
    assert found.pairs == 4
    assert_matches(found.estimate, stats.ttest_rel(ONE, OTHER))


def test_a_seed_without_a_partner_stays_out_of_the_pairs():
    assert_matches(difference(by_seed(ONE), by_seed(OTHER[:3])).estimate, stats.ttest_rel(ONE[:3], OTHER[:3]))


@pytest.mark.parametrize("first", [3, 4, 10])
def test_seeds_that_are_mostly_different_get_welchs_test(first):
    found = difference(by_seed(ONE), by_seed([*OTHER, 64.0], first))
    assert found.pairs == 0
    assert_matches(found.estimate, stats.ttest_ind(ONE, [*OTHER, 64.0], equal_var=False))


def test_one_seed_gives_no_interval():
    assert mean([3.0]) == Estimate(3.0)
    assert difference(by_seed([5.0]), by_seed([1.0, 3.0])).estimate == Estimate(3.0)


def test_equal_steps_in_every_seed_are_not_taken_for_certainty():
    found = difference(by_seed([90.1, 95.1]), by_seed([90.0, 95.0]))
    assert_matches(found.estimate, stats.ttest_ind([90.1, 95.1], [90.0, 95.0], equal_var=False))
    assert difference(by_seed([99.9] * 3), by_seed([98.1] * 3)).estimate.p is None


def test_holm_multiplies_by_the_tests_that_remain_and_keeps_the_order():
    assert holm([0.04, 0.01, 0.03, 0.005, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.9])
    assert holm([0.6, 0.7]) == [1, 1]
    assert holm([]) == []
