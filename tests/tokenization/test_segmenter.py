import functools
import json
import random
import re
import string

import morfessor
import pytest

from babylm.tokenization.morfessor_model import train_morfessor
from babylm.tokenization.segmenter import Lexicon, Segmenter, Viterbi
from tests.tokenization.sample import package_model, plain_morphs, sentences, syllable_words

MORPHS = ["walk", "ing", "s", "ice", "cream", "do", "on", "über", "all", "i̇z", "mir", "ab", "कि", "ताब"]
LEXICON = Lexicon(dict.fromkeys(MORPHS, 50), compounds=100)


def cores(text):
    return list(dict.fromkeys(re.findall("[a-z]+", text.lower())))


@pytest.mark.parametrize(
    ("word", "parts"),
    [
        ('"Walking,"', ['"Walk', 'ing,"']),
        ("WALKING", ["WALK", "ING"]),
        ("12icecreaming!", ["12ice", "cream", "ing!"]),
        ("don't", ["don't"]),
        ("ice-cream", ["ice-cream"]),
        ("walking-walking", ["walking-walking"]),
        ("walks", ["walks"]),
        ("walk", ["walk"]),
        ("walking" * 8, ["walking" * 8]),
    ],
)
def test_only_one_run_of_letters_is_cut_and_case_and_punctuation_survive(word, parts):
    assert Segmenter(LEXICON).parts(word) == parts


def test_the_length_limits_take_effect():
    assert Segmenter(LEXICON, min_morph_len=1).parts("walks") == ["walk", "s"]
    assert Segmenter(LEXICON, min_morph_len=4).parts("walking") == ["walking"]
    assert Segmenter(LEXICON, min_word_len=7).parts("walking") == ["walk", "ing"]
    assert Segmenter(LEXICON, min_word_len=8).parts("walking") == ["walking"]


def test_unicode_letters_cut_words_that_ascii_leaves_whole():
    unicode = Segmenter(LEXICON, letters="unicode")
    assert Segmenter(LEXICON).parts("Walküber") == ["Walküber"]
    assert unicode.parts("»Walküber«") == ["»Walk", "über«"]
    assert unicode.parts("किताब") == ["कि", "ताब"]
    assert unicode.parts("über-all") == ["über-all"]


def test_a_letter_that_grows_when_lower_cased_does_not_shift_the_cuts():
    assert Segmenter(LEXICON, letters="unicode").parts("İZMIR") == ["İZ", "MIR"]


def test_a_lexicon_of_a_newer_format_is_refused(tmp_path):
    file = tmp_path / "morfessor.json"
    Segmenter(LEXICON).save(file)
    file.write_text(json.dumps(json.loads(file.read_bytes()) | {"format_version": 3}))
    with pytest.raises(ValueError, match="newer"):
        Segmenter.load(file)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("words", [syllable_words(), ["a"], ["abcdefgh"], ["aaaa", "aa", "abab", "ab", "ababab"]])
def test_training_learns_the_model_that_the_package_learns(words, seed):
    assert train_morfessor(words, seed).morphs == dict(package_model(words, seed).get_constructions())


def test_training_leaves_the_global_generator_alone_and_prints_nothing(capfd):
    morfessor.utils.show_progress_bar = True
    state = random.getstate()
    train_morfessor(cores(" ".join(sentences(50))), seed=3)
    assert random.getstate() == state
    assert capfd.readouterr() == ("", "")


def test_the_search_equals_the_packages_on_unseen_letters_and_long_words():
    words = cores(" ".join(sentences()))
    model, search = package_model(words), Viterbi(train_morfessor(words, 0))
    rng = random.Random(0)
    pieces = [*words, *string.ascii_lowercase * 4, "ß", "aaaaaaaaaaaaaaaaa"]
    for _ in range(500):
        word = "".join(rng.choices(pieces, k=rng.randint(1, 5)))
        morphs = model.viterbi_segment(word)[0]
        assert search.cuts(word) == list(model.segmentation_to_splitloc(morphs)), word


@pytest.mark.slow
def test_model_and_cuts_equal_the_packages_on_every_word_type_of_the_real_corpus(real_data):
    folder = real_data / "babylm/train"
    words = cores((folder / "switchboard.train").read_text(encoding="utf-8"))[:2500]
    model, lexicon = package_model(words), train_morfessor(words, 0)
    assert lexicon.morphs == dict(model.get_constructions())
    types = {word for file in folder.iterdir() for word in file.read_text(encoding="utf-8").split()}
    segmenter = Segmenter(lexicon)
    assert len(types) > 40_000
    # Many types differ only in case and punctuation, and ask the package the same question.
    model.viterbi_segment = functools.cache(model.viterbi_segment)
    assert [word for word in types if segmenter.parts(word) != plain_morphs(model, word)] == []
