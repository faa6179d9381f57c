import json
import string
from collections import Counter

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from babylm.errors import UserError
from babylm.tokenization import blocks, bpe, word_counts
from babylm.tokenization.folder import read_parts
from babylm.tokenization.loading import load_tokenizer
from babylm.tokenization.recipes import Bpe, MorfessorBpe, Pretrained
from tests.tokenization.sample import WALKING, prepare_lines, sentences, syllable_words

LINES = sentences()


def lexicon(prepared):
    return read_parts(prepared.tokenizer_folder)[1].lexicon


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        (Bpe, {"vocab_size": 260}),
        (MorfessorBpe, {"vocab_size": 10**9}),
        (MorfessorBpe, {"boundary": "dash"}),
        (MorfessorBpe, {"letters": "latin"}),
        (MorfessorBpe, {"min_word_len": 0}),
        (MorfessorBpe, {"min_morph_len": 0}),
        (MorfessorBpe, {"morfessor_max_types": 0}),
        (MorfessorBpe, {"morfessor_model_path": "absent.bin"}),
        (Pretrained, {"path": "./absent/folder"}),
    ],
)
def test_a_bad_setting_is_refused_by_name_before_any_work(recipe, settings):
    [(key, value)] = settings.items()
    with pytest.raises(UserError, match=f"tokenizer.{key}={value}"):
        recipe(**settings)


def test_bpe_from_word_counts_has_the_merges_of_the_library_on_the_running_text():
    plain = Tokenizer(models.BPE())
    plain.pre_tokenizer = bpe.line_splitter()
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "show_progress": False}
    plain.train_from_iterator(LINES, trainers.BpeTrainer(vocab_size=395, **options))
    ours = bpe.train_bpe(word_counts.count_words(LINES), None, 400)
    assert ours.get_vocab_size() == 400
    assert json.loads(ours.to_str())["model"]["merges"] == json.loads(plain.to_str())["model"]["merges"]


def test_a_large_corpus_is_scaled_down_for_bpe_and_keeps_its_order_of_merges(monkeypatch):
    monkeypatch.setattr(bpe, "_MAX_UNITS", 1000)
    trained = bpe.train_bpe({"xy": 10**9, "ab": 6 * 10**9, "cd": 3 * 10**9}, None, 267)
    assert trained.token_to_id("Ġab") < trained.token_to_id("Ġcd") < trained.token_to_id("Ġxy")


def test_a_full_word_table_forgets_rare_words_and_keeps_exact_counts_of_frequent_ones(monkeypatch):
    monkeypatch.setattr(word_counts, "_MAX_WEIGHT", 4000)
    monkeypatch.setattr(blocks, "BLOCK_CHARS", 200)
    counts = word_counts.count_words(f"the rare{n}" for n in range(5000))
    assert counts["the"] == 5000 and len(counts) < 120


def test_a_small_corpus_gives_a_smaller_vocabulary_and_says_so(tmp_path, capsys):
    assert prepare_lines(tmp_path, ["ab ab"], Bpe(vocab_size=1000)).vocabulary.size == 5 + 256 + 2
    assert "263 tokens only" in capsys.readouterr().out


def test_morfessor_learns_from_the_most_frequent_types_only(tmp_path):
    lines = ["Zebra zebra, ZEBRA yak yak quail"]
    assert lexicon(prepare_lines(tmp_path, lines, MorfessorBpe())).compounds == 3
    capped = lexicon(prepare_lines(tmp_path, lines, MorfessorBpe(morfessor_max_types=2)))
    assert capped.compounds == 2
    assert sum((Counter(morph * n) for morph, n in capped.morphs.items()), Counter()) == Counter("zebrayak")


def test_morfessors_seed_decides_its_model(tmp_path):
    lines = [" ".join(syllable_words())]

    def morphs(folder, seed):
        return lexicon(prepare_lines(tmp_path / folder, lines, MorfessorBpe(morfessor_seed=seed))).morphs

    assert morphs("one", 0) == morphs("two", 0)
    assert morphs("one", 1) != morphs("one", 0)


def test_unicode_letters_reach_morfessors_training(tmp_path, capsys):
    cyrillic = str.maketrans(string.ascii_lowercase, "абвгдежзийклмнопрстуфхцчшщ")
    lines = [line.lower().translate(cyrillic) for line in LINES]
    assert not lexicon(prepare_lines(tmp_path, lines, MorfessorBpe())).morphs
    assert "tokenizer.letters" in capsys.readouterr().err
    folder = prepare_lines(tmp_path, lines, MorfessorBpe(letters="unicode")).tokenizer_folder
    assert read_parts(folder)[1].cuts("walking".translate(cyrillic)) == [4]


def test_a_given_model_replaces_training_and_is_followed_when_it_changes(tmp_path):
    model = tmp_path / "model.segm"
    for content, expected in [(WALKING, "walk ing"), ("9 wal + king\n9 tal + king\n", "wal king")]:
        model.write_text(content)
        recipe = MorfessorBpe(morfessor_model_path=str(model), boundary="space")
        tokenizer = load_tokenizer(prepare_lines(tmp_path, LINES, recipe).tokenizer_folder)
        assert tokenizer.decode(tokenizer("walking").input_ids[1:]) == expected
    assert not (tmp_path / "cache/morfessor").exists()
