import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from babylm.config import CONF
from babylm.config.building import build

LINE, WORD, INSIDE, SPECIAL = 129, 1, 0, -1


def order(option, rows, row_ids=None, **settings):
    control = build({**OmegaConf.load(CONF / "shuffle" / f"{option}.yaml"), **settings}, "shuffle")
    kinds = np.array(rows)
    return control.order(row_ids or range(len(rows)), kinds.clip(0).astype(np.uint8), kinds != SPECIAL)


def plain_order(unit, row, key):
    random = np.random.RandomState(int(hashlib.sha256(key.encode()).hexdigest(), 16) % 2**32)
    done, units = [], []
    for place, kind in enumerate([*row, SPECIAL]):
        if kind in (SPECIAL, LINE):
            done += [token for index in random.permutation(len(units)) for token in units[index]]
            units = []
        if kind != SPECIAL and (unit == "tokens" or kind != INSIDE):
            units.append([place])
        else:
            (units[-1] if units else done).append(place)
    return done[:-1]


@pytest.mark.parametrize("unit", ["tokens", "words"])
@given(
    st.lists(
        st.lists(st.sampled_from([WORD, WORD, WORD, INSIDE, INSIDE, 2, LINE, SPECIAL]), min_size=14, max_size=14),
        min_size=1,
        max_size=3,
    )
)
def test_rows_are_ordered_as_by_a_loop_over_their_lines(unit, rows):
    ids = [7, 30, 2][: len(rows)]
    keys = [f"0|{'-'.join(map(str, ids))}|{index}" for index in range(len(rows))]
    expected = [plain_order(unit, row, key) for row, key in zip(rows, keys, strict=True)]
    assert order(unit, rows, ids).tolist() == expected


def test_words_stay_whole_and_in_their_line_and_special_tokens_stay_in_place():
    row = [SPECIAL, INSIDE, WORD, INSIDE, WORD, LINE, INSIDE, WORD, SPECIAL]
    seen = {tuple(columns) for columns in order("words", [row] * 40).tolist()}
    assert seen == {(0, 1, *a, *b, 8) for a in [(2, 3, 4), (4, 2, 3)] for b in [(5, 6, 7), (7, 5, 6)]}


def test_each_seed_setting_takes_effect():
    rows = [[LINE] + [WORD] * 11] * 2

    def first(ids, **settings):
        return order("tokens", rows, ids, **settings)[0].tolist()

    assert first([1, 2]) != first([1, 2], initial_seed_salt=5)
    assert first([1, 2]) != first([1, 3])
    assert first([1, 2], batch_dependent_seed=False) == first([1, 3], batch_dependent_seed=False)
    assert np.array_equal(*order("tokens", rows, example_dependent_seed=False))


def test_none_keeps_the_order():
    assert order("none", [[LINE, WORD]]) is None
