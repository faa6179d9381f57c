import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from babylm.corpus.mixing import draw_epoch, mixed_sizes, sampling_ratios
from babylm.errors import UserError

SIZES = [9000, 900, 100]


def test_ratios_follow_the_shares_raised_to_alpha():
    # The exact ratios are 0.78156, 2.47152 and 7.41456.
    assert sampling_ratios(SIZES, 0.5) == pytest.approx([0.7816, 2.4715, 7.4146], abs=5e-5)
    assert mixed_sizes([900, 0, 100], 0).tolist() == [500, 0, 500]


@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=8), st.floats(0, 50))
def test_an_epoch_keeps_its_size(sizes, alpha):
    assert mixed_sizes(sizes, alpha).sum() == sum(sizes)
    assert mixed_sizes(sizes, 1.0).tolist() == sizes


def test_alpha_one_is_a_shuffle_of_everything():
    order = draw_epoch(SIZES, 1.0, np.random.default_rng(0))
    assert sorted(order) == list(range(10_000)) != order.tolist()


def test_a_shrinking_source_repeats_nothing_and_each_epoch_draws_anew():
    first, again, second = (draw_epoch(SIZES, 0.5, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert np.histogram(first, [0, 9000, 9900, 10_000])[0].tolist() == [7034, 2224, 742]
    assert len(set(first[first < 9000])) == 7034
    assert np.array_equal(first, again) and set(first) != set(second)


@pytest.mark.parametrize("alpha", [-0.1, float("nan")])
def test_a_meaningless_alpha_is_refused(alpha):
    with pytest.raises(UserError, match=r"data\.sampling_alpha"):
        sampling_ratios(SIZES, alpha)
