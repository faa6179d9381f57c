import functools

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from babylm.errors import UserError
from babylm.tokenization import blocks
from babylm.tokenization.loading import load_tokenizer
from babylm.tokenization.recipes import MorfessorBpe, Pretrained
from tests.tokenization.sample import WALKING, prepare_lines, sentences, stored_lines

GPT2, BERT, T5 = "openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"
LINES = [*sentences(40), "走路 and  Ünïcode\ttabs", "x" * 300 + " is unknown to some"]
LITERALS = "a <mask> b </s> c [MASK] d <|endoftext|> e <pad> <extra_id_0> [CLS]"


@functools.cache
def original(name):
    try:
        return AutoTokenizer.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Shared, so that each tokenizer is adapted once. Stores are not, since each test has its own text."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def walking(tmp_path):
    (tmp_path / "model.segm").write_text(WALKING)
    return str(tmp_path / "model.segm")


@pytest.mark.parametrize("name", [GPT2, BERT, T5])
def test_the_store_has_the_ids_of_the_original_tokenizer(tmp_path, cache, name):
    expected = original(name)(LINES, add_special_tokens=False).input_ids
    prepared = prepare_lines(tmp_path, LINES, Pretrained(path=name), valid=[LITERALS], cache=cache)
    store, vocabulary, loaded = prepared.train, prepared.vocabulary, load_tokenizer(prepared.tokenizer_folder)
    assert stored_lines(store) == expected
    assert loaded(LINES).input_ids == [[vocabulary.bos_id, *ids] for ids in expected]

    starts = store.line_starts[:-1]
    assert np.add.reduceat(store.widths, starts, dtype=int).tolist() == [len(x.encode()) + 1 for x in LINES]
    assert np.add.reduceat(store.marks & 127, starts, dtype=int).tolist() == [len(x.split()) for x in LINES]

    named = [loaded.bos_token_id, loaded.eos_token_id, loaded.pad_token_id, loaded.mask_token_id]
    assert named == [vocabulary.bos_id, vocabulary.eos_id, vocabulary.pad_id, vocabulary.mask_id]
    assert vocabulary.size == len(loaded) and set(original(name).all_special_ids) <= set(vocabulary.special_ids)
    assert vocabulary.mask_id in loaded(f"a {loaded.mask_token} b").input_ids

    literals = prepared.valid.tokens.tolist()
    unknown = {loaded.unk_token_id} if name == T5 else set()  # T5 has no "<"
    assert set(literals) & set(vocabulary.special_ids) <= unknown
    assert loaded(LITERALS, split_special_tokens=True).input_ids[1:] == literals


def test_missing_special_tokens_are_added_and_present_ones_are_used(tmp_path, cache):
    original(GPT2), original(BERT)
    gpt2, bert = (
        prepare_lines(tmp_path, ["x"], Pretrained(path=name), cache=cache).vocabulary for name in (GPT2, BERT)
    )
    assert (gpt2.size, gpt2.bos_id, gpt2.pad_id, gpt2.mask_id) == (50259, 50256, 50257, 50258)
    assert (bert.size, bert.bos_id, bert.eos_id, bert.pad_id, bert.mask_id) == (30522, 101, 102, 0, 103)


@pytest.mark.parametrize("name", [GPT2, BERT, T5])
def test_boundary_space_gives_the_ids_of_the_text_with_spaces_at_its_cuts(tmp_path, walking, name):
    expected = original(name)('"Walk ing," they un talk ed', add_special_tokens=False).input_ids
    line = '"Walking," they untalked'
    recipe = Pretrained(path=name, morfessor_model_path=walking, boundary="space")
    prepared = prepare_lines(tmp_path, [line], recipe)
    assert prepared.train.tokens.tolist() == expected
    assert prepared.train.widths.sum() == len(line) + 1
    assert load_tokenizer(prepared.tokenizer_folder)(line).input_ids[1:] == expected


def test_boundary_split_cuts_a_word_that_the_original_keeps_whole(tmp_path, walking):
    assert original(GPT2).tokenize("they walked") == ["they", "Ġwalked"]
    prepared = prepare_lines(tmp_path, ["they walked"], Pretrained(path=GPT2, morfessor_model_path=walking))
    assert original(GPT2).convert_ids_to_tokens(prepared.train.tokens.tolist()) == ["they", "Ġwalk", "ed"]


@pytest.mark.parametrize("name", [GPT2, BERT, T5])
def test_a_line_longer_than_a_block_is_encoded_as_if_whole(tmp_path, cache, monkeypatch, name):
    line = " ".join(LINES[:-1] * 3)
    expected = original(name)(line, add_special_tokens=False).input_ids
    monkeypatch.setattr(blocks, "BLOCK_CHARS", 700)
    store = prepare_lines(tmp_path, ["a", line, "b"], Pretrained(path=name), cache=cache).train
    assert stored_lines(store)[1] == expected and len(store.line_starts) == 4
    assert store.sources[0].words == len(line.split()) + 2
    assert store.widths.sum() == len(line.encode()) + 5


def test_a_line_without_any_token_is_left_out_and_counted(tmp_path, cache, capsys):
    original(BERT)
    store = prepare_lines(tmp_path, ["one", "\u200b", "two"], Pretrained(path=BERT), cache=cache).train
    assert store.sources[0].lines == 2 and "1 lines are left out" in capsys.readouterr().err


def test_ids_above_65535_survive(tmp_path):
    backend = Tokenizer(models.WordLevel({f"w{n}": n for n in range(70_000)}, unk_token="w0"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(tmp_path / "large")
    store = prepare_lines(tmp_path, ["w69999 w7 w65536"], Pretrained(path=str(tmp_path / "large"))).train
    assert store.tokens.tolist() == [69999, 7, 65536] and store.counts[69999] == 1


def test_one_of_our_own_tokenizers_keeps_its_segmentation(tmp_path):
    first = prepare_lines(tmp_path, LINES, MorfessorBpe(vocab_size=330))
    load_tokenizer(first.tokenizer_folder).save_pretrained(tmp_path / "export")
    second = prepare_lines(tmp_path / "other", LINES, Pretrained(path=str(tmp_path / "export")))
    assert stored_lines(second.train) == stored_lines(first.train)
    assert second.tokenizer_fingerprint == first.tokenizer_fingerprint


def test_a_broken_tokenizer_is_refused_by_name(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(UserError, match=r"tokenizer\.path=.* cannot be loaded"):
        prepare_lines(tmp_path, LINES, Pretrained(path=str(tmp_path)))


def test_morfessor_settings_without_a_model_are_said_to_have_no_effect(tmp_path, capsys):
    original(BERT)
    prepare_lines(tmp_path, LINES, Pretrained(path=BERT, boundary="space"))
    assert "no effect" in capsys.readouterr().err
