"""The tokenizer that users load."""

import copy
import json
import os
import pickle
import shutil
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from babylm.errors import UserError
from babylm.tokenization.loading import load_tokenizer
from babylm.tokenization.recipes import Bpe, MorfessorBpe
from tests.tokenization.sample import prepare_lines, sentences, stored_lines, write_lines

LINES = sentences()
TEXTS = st.lists(
    st.text(max_size=5) | st.sampled_from([" ", "\t", "\n", "Walking", "'s", "<mask>", "</s>", "Ġ", "▁", "İ"])
).map("".join)
RECIPES = {
    "split": MorfessorBpe(vocab_size=600),
    "space": MorfessorBpe(vocab_size=600, boundary="space"),
    "unicode": MorfessorBpe(vocab_size=600, letters="unicode"),
    "bpe": Bpe(vocab_size=600),
}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizers")
    return {name: prepare_lines(folder, LINES, recipe) for name, recipe in RECIPES.items()}


@pytest.fixture(scope="module")
def tokenizers(prepared):
    return {name: load_tokenizer(prepared[name].tokenizer_folder) for name in prepared}


def test_the_first_five_ids_are_the_special_tokens(prepared, tokenizers):
    assert tokenizers["split"].convert_ids_to_tokens(range(5)) == ["<unk>", "<s>", "</s>", "<pad>", "<mask>"]
    vocabulary = prepared["split"].vocabulary
    assert (vocabulary.bos_id, vocabulary.eos_id, vocabulary.pad_id, vocabulary.mask_id) == (1, 2, 3, 4)
    assert vocabulary.special_ids == (0, 1, 2, 3, 4) and vocabulary.size == len(tokenizers["split"])


@pytest.mark.parametrize("name", RECIPES)
def test_raw_lines_get_the_start_token_and_the_ids_of_the_store(prepared, tokenizers, name):
    assert tokenizers[name](LINES).input_ids == [[1, *ids] for ids in stored_lines(prepared[name].train)]


@pytest.mark.parametrize("name", ["split", "unicode", "bpe"])
@settings(max_examples=200)
@given(text=TEXTS)
@example(text=" a")
@example(text="a , b n't")
def test_decoding_gives_any_text_back(tokenizers, name, text):
    ids = tokenizers[name](text, split_special_tokens=True).input_ids
    assert min(ids[1:], default=5) >= 5
    assert tokenizers[name].decode(ids, skip_special_tokens=True) == text


@pytest.mark.parametrize("name", RECIPES)
@given(first=TEXTS.filter(bool), second=TEXTS.filter(bool))
def test_two_texts_joined_by_a_space_get_the_tokens_of_each(tokenizers, name, first, second):
    def encode(text):
        return tokenizers[name](text, add_special_tokens=False, split_special_tokens=True).input_ids

    assert encode(f"{first} {second}") == encode(first) + encode(second)


def test_bpe_merges_across_a_morph_boundary_only_without_morfessor(tokenizers):
    words = [f"{stem}ing" for stem in ("walk", "talk", "jump", "play", "look", "work", "help", "call")]
    assert all(tokenizers["split"].tokenize(word) == [f"Ġ{word[:4]}", "ing"] for word in words)
    assert any(tokenizers["bpe"].tokenize(word) == [f"Ġ{word}"] for word in words)


@pytest.mark.parametrize("name", ["split", "space"])
def test_offsets_refer_to_the_raw_text(tokenizers, name):
    text = "walking café jumped"
    offsets = tokenizers[name](text, return_offsets_mapping=True).offset_mapping
    assert [text[start:end] for start, end in offsets] == ["", "walk", "ing", " café", " jump", "ed"]


@pytest.mark.parametrize("name", ["split", "space"])
def test_the_morphs_of_a_word_share_its_number_in_every_kind_of_call(tokenizers, name):
    tokenizer, text = tokenizers[name], "walking café jumped"
    single = tokenizer(text)
    assert single.word_ids() == [None, 0, 0, 1, 2, 2] == tokenizer(text.split(), is_split_into_words=True).word_ids()
    assert (tuple(single.word_to_chars(0)), tuple(single.word_to_tokens(2))) == ((0, 7), (4, 6))
    assert tokenizer("walking <mask> jumped").word_ids() == [None, 0, 0, 1, 2, 2]
    pairs = tokenizer(["jumped", text], [text, "walking"], padding="max_length", max_length=10, padding_side="left")
    assert pickle.loads(pickle.dumps(pairs)).word_ids(0) == [None, None, 0, 0, None, 0, 0, 1, 2, 2]
    assert pairs.word_ids(1) == [None, None, 0, 0, 1, 2, 2, None, 0, 0]
    windows = tokenizer(["jumped", text], truncation=True, max_length=4, return_overflowing_tokens=True)
    assert [each.word_ids for each in windows.encodings] == [[None, 0, 0], [None, 0, 0, 1], [None, 2, 2]]


@pytest.mark.parametrize("name", ["split", "space"])
@given(text=TEXTS)
def test_morfessor_changes_no_word_of_plain_bpe(tokenizers, name, text):
    ours, plain = (set(tokenizers[each](text).word_ids()) for each in (name, "bpe"))
    assert ours == plain


def test_boundary_space_puts_a_space_at_each_cut(tokenizers):
    tokenizer = tokenizers["space"]
    assert tokenizer.decode(tokenizer('"Walking," jumped').input_ids[1:]) == '"Walk ing," jump ed'


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("template", ["the {} walked", "{} walked", "jumping the {}.", "({})"])
def test_a_mask_leaves_the_tokens_around_it_as_they_are_in_training(tokenizers, name, template):
    tokenizer = tokenizers[name]
    filled, masked = (tokenizer(template.format(word)).input_ids for word in ("a", "<mask>"))
    place = masked.index(tokenizer.mask_token_id)
    assert masked[:place] + masked[place + 1 :] == filled[:place] + filled[place + 1 :]


@pytest.mark.parametrize("name", RECIPES)
def test_copies_and_saved_folders_encode_like_the_original(tokenizers, name, tmp_path):
    original = tokenizers[name]
    texts = [*LINES[:50], "the <mask> walked"]
    expected = dict(original(texts, return_offsets_mapping=True))
    original.save_pretrained(tmp_path)
    copies = [copy.deepcopy(original), pickle.loads(pickle.dumps(original)), load_tokenizer(tmp_path)]
    for tokenizer in [*copies, original]:
        assert dict(tokenizer(texts, return_offsets_mapping=True)) == expected


def test_a_folder_that_lost_its_lexicon_is_refused(prepared, tmp_path):
    folder = shutil.copytree(prepared["split"].tokenizer_folder, tmp_path / "copy")
    (folder / "morfessor.json").unlink()
    with pytest.raises(UserError, match=r"morfessor\.json is missing"):
        load_tokenizer(folder)


STRANGER = """
import copy, json, pickle, sys
sys.modules["babylm"] = sys.modules["morfessor"] = None
from transformers import AutoProcessor, AutoTokenizer

results = {}
for name in sys.argv[1:]:
    first = AutoTokenizer.from_pretrained(name, trust_remote_code=True)
    first.save_pretrained(f"{name}_again")
    loaded = [AutoProcessor.from_pretrained(path, trust_remote_code=True) for path in (name, f"{name}_again")]
    loaded += [first, copy.deepcopy(first), pickle.loads(pickle.dumps(first))]
    texts = json.load(open("texts.json"))
    results[name] = [dict(tokenizer(texts, return_offsets_mapping=True)) for tokenizer in loaded]
json.dump(results, open("results.json", "w"))
"""


@pytest.mark.parametrize(
    "python", [sys.executable, os.environ.get("BABYLM_COMPAT_PYTHON")], ids=["installed", "compat"]
)
@pytest.mark.slow
def test_a_process_without_babylm_or_morfessor_gets_the_same_ids_and_offsets(tokenizers, tmp_path, python):
    if not python:
        pytest.skip("BABYLM_COMPAT_PYTHON is not set")
    texts = [*LINES[:50], " İt's  the <mask>.", "走路 walking"]
    (tmp_path / "texts.json").write_text(json.dumps(texts))
    for name, tokenizer in tokenizers.items():
        tokenizer.save_pretrained(tmp_path / name)
        # AutoProcessor of transformers 4 first reads the model's config.
        for folder in (name, f"{name}_again"):
            write_lines(tmp_path / folder / "config.json", ['{"model_type": "gpt2"}'])
    environment = os.environ | {"HF_MODULES_CACHE": str(tmp_path / "modules")}
    subprocess.run([python, "-c", STRANGER, *tokenizers], cwd=tmp_path, env=environment, check=True)
    results = json.loads((tmp_path / "results.json").read_text())
    for name, tokenizer in tokenizers.items():
        expected = json.loads(json.dumps(dict(tokenizer(texts, return_offsets_mapping=True))))
        assert results[name] == [expected] * 5
        assert load_tokenizer(tmp_path / f"{name}_again")(texts).input_ids == expected["input_ids"]
