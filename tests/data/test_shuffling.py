from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from babylm.data.shuffling import Shuffler
from babylm.errors import UserError


@pytest.mark.parametrize(
    ("by_batch", "by_example", "expected"),
    [
        (True, True, [[2, 4, 1, 0, 3], [2, 1, 0], [3, 2, 0, 1, 4]]),
        (False, True, [[1, 4, 0, 3, 2], [2, 1, 0], [2, 1, 0, 4, 3]]),
        (True, False, [[2, 1, 3, 4, 0], [2, 1, 0], [2, 1, 3, 4, 0]]),
        (False, False, [[1, 3, 2, 0, 4], [2, 1, 0], [1, 3, 2, 0, 4]]),
    ],
)
def test_permutations_are_the_worked_ones(by_batch, by_example, expected):
    drawn = Shuffler("0", by_batch, by_example).permutations(["a", "b"], [(5, 3), (5,)])
    assert [permutation.tolist() for permutation in drawn] == expected


def test_the_seed_is_the_digest_of_the_salted_key():
    assert Shuffler().seeds(["a", "b"])[0] == 1920985755 != Shuffler("1").seeds(["a", "b"])[0]


def test_place_i_gets_the_item_that_the_permutation_names_and_padding_is_zeroed():
    permutations = Shuffler().permutations(["a", "b"], [(5, 3), (5,)])
    shuffled = Shuffler.shuffle(torch.arange(10, 15).repeat(3, 1), permutations)
    assert shuffled.tolist() == [[12, 14, 11, 10, 13], [12, 11, 10, 0, 0], [13, 12, 10, 11, 14]]


@given(
    st.lists(st.lists(st.integers(0, 7), min_size=1, max_size=3), min_size=1, max_size=4),
    st.sampled_from([(), (3,)]),
    st.builds(Shuffler, st.text(max_size=3), st.booleans(), st.booleans()),
)
def test_unshuffle_undoes_shuffle_for_values_and_gradients(lengths, features, shuffler):
    permutations = shuffler.permutations([f"id{i}" for i in range(len(lengths))], lengths)
    real = torch.arange(8) < torch.tensor([len(p) for p in permutations])[:, None]
    real = real[..., None] if features else real
    values, upstream = torch.randn(2, len(permutations), 8, *features, generator=torch.manual_seed(0))
    batch = values.masked_fill(~real, torch.nan).requires_grad_()

    shuffled = shuffler.shuffle(batch, permutations)
    restored = shuffler.unshuffle(shuffled, permutations)
    assert torch.equal(restored, values * real)
    assert torch.equal(torch.autograd.grad(restored, batch, upstream, retain_graph=True)[0], upstream * real)
    assert torch.equal(torch.autograd.grad(shuffled, batch, upstream)[0], shuffler.unshuffle(upstream, permutations))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Shuffler().permutations(["é"], [[2]]), "not ASCII"),
        (lambda: Shuffler().permutations(["a"], [[2], [2]]), "1 ids"),
        (lambda: Shuffler().permutations(["a"], [[-1]]), "negative"),
        (lambda: Shuffler.shuffle(torch.zeros(1, 2), [np.arange(3)]), "up to 3"),
        (lambda: Shuffler.unshuffle(torch.zeros(2, 3), [np.arange(3)]), "1 sequences"),
    ],
)
def test_input_that_does_not_fit_is_refused(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_the_manuals_example_runs():
    manual = (Path(__file__).parents[2] / "docs" / "shuffling.md").read_text(encoding="utf-8")
    names = {}
    exec(manual.split("```python")[1].split("```")[0], names)
    assert names["shuffled"].shape == (3, 5)
