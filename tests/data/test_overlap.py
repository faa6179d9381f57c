import pytest

from babylm.corpus.sources import CorpusSettings, load_corpus
from babylm.data.overview import find_verbatim
from babylm.tokenization import blocks
from tests.tokenization.sample import write_lines


@pytest.mark.parametrize("block_chars", [10, 1 << 18])
def test_a_sentence_is_found_only_with_its_words_case_and_punctuation(tmp_path, monkeypatch, block_chars):
    monkeypatch.setattr(blocks, "BLOCK_CHARS", block_chars)
    text = ['She said, "The cat sleeps." Then the old', "dog barked at her .", "Café! 我说猫在睡觉。", "It was"]
    files = [write_lines(tmp_path / "a.txt", text), write_lines(tmp_path / "b.txt", ["late."])]
    valid = write_lines(tmp_path / "valid.txt", ["Held out."])
    corpus = load_corpus(CorpusSettings(train=files, valid=valid), tmp_path / "cache")
    present = {"The cat sleeps.", "Then the old dog barked at her.", "Cafe\u0301!", "猫在睡觉。", "It was"}
    absent = {"the cat sleeps.", "The cat sleeps!", "he cat sleeps.", "It was late.", "Held out.", ""}
    assert find_verbatim(present | absent, corpus.train) == present
