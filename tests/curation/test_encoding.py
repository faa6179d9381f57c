import functools

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from babylm.curation import encoding
from babylm.curation.encoding import Encoder
from tests.curation.samples import WORDS, make_tokenizer

PIECES = [*WORDS, *[" "] * 15, *["\n"] * 5, "\t", "\r", "\xa0", "é", "\u0301", "▁", "'s", "<s>", "</s>", "你"]
TEXTS = st.lists(st.lists(st.sampled_from(PIECES), max_size=20).map("".join), max_size=8)
BY_WORDS = ["llama", "llama_legacy", "gpt2", "gpt2_framed"]
cached_tokenizer = functools.cache(make_tokenizer)


@pytest.mark.parametrize("kind", [*BY_WORDS, "merges_across_spaces", "merges_across_lines"])
@given(texts=TEXTS, then=st.sampled_from([None, 7]))
def test_a_batch_has_the_ids_of_its_texts_tokenized_one_by_one(kind, texts, then):
    tokenizer = cached_tokenizer(kind)
    encoder = Encoder(tokenizer)
    expected = [tokenizer(text)["input_ids"] + ([then] if then else []) for text in texts]
    array = pa.array(["sliced off", *texts], pa.string())[1:]
    assert encoder.encode(array, then).to_pylist() == expected
    assert encoder.encode(array[1:], then).to_pylist() == expected[1:]
    assert encoder.by_words == (kind in BY_WORDS)


def test_a_full_word_cache_starts_again(monkeypatch):
    monkeypatch.setattr(encoding, "_MAX_CACHED_WORDS", 1)
    tokenizer = cached_tokenizer("llama")
    encoder = Encoder(tokenizer)
    for text in ["the cat sat", "the cat on a mat"]:
        assert encoder.encode(pa.array([text])).to_pylist() == [tokenizer(text)["input_ids"]]


def test_a_tokenizer_that_changes_text_in_python_is_followed():
    tokenizer = make_tokenizer("gpt2")

    class Lowering(type(tokenizer)):
        def __call__(self, text, **options):
            lowered = text.lower() if isinstance(text, str) else [each.lower() for each in text]
            return super().__call__(lowered, **options)

    expected = tokenizer("the cat")["input_ids"]
    tokenizer.__class__ = Lowering
    assert Encoder(tokenizer).encode(pa.array(["The CAT"])).to_pylist() == [expected]
