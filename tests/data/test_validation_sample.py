import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from babylm.corpus.sampling import spread_evenly

WAYS = [
    ["tokenizer.vocab_size=300"],
    ["tokenizer=char"],
    ["data.max_seq_len=48"],
    ["packing=sentence", "data.max_seq_len=6", "packing.min_tokens=5"],
    ["packing=documents", "packing.line_starts=true"],
]


def text_read(data):
    rows, _ = data.validation_sample
    places = rows.places(np.arange(len(rows)))
    read = sum(int(batch.widths.sum()) for batch in data.validation_batches())
    return data.loaded_tokenizer.decode(rows.store.tokens[places[places >= 0]].tolist()), read


@pytest.mark.parametrize("way", WAYS, ids=" ".join)
def test_every_tokenizer_packing_and_row_length_validates_on_the_same_text(lab, way):
    usual, other = (lab.data("validation.max_tokens=300", *more) for more in ([], way))
    (text, size), found = text_read(usual), text_read(other)
    assert found == (text, size) and size == len(text.encode()) + 1
    assert 900 < size < 1300 < lab.valid.stat().st_size / 3
    assert usual.facts()["valid_sample_fingerprint"] == other.facts()["valid_sample_fingerprint"]


@given(st.lists(st.integers(1, 80), min_size=500, max_size=500), st.integers(100, 5000))
def test_a_sample_keeps_to_its_size(sizes, most):
    taken = spread_evenly(np.array(sizes, np.uint16), most)
    assert 0 < np.array(sizes)[taken].sum() <= most and taken.all() == (sum(sizes) <= most)


def test_a_sample_comes_from_all_over_the_text():
    taken = spread_evenly(np.full(100_000, 50, np.uint16), 131_072)
    assert taken.reshape(4, -1).sum(axis=1) * 50 == pytest.approx([32_768] * 4, rel=0.1)
