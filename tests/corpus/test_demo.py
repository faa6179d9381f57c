import json
import re
from collections import Counter

import pytest

from babylm.cache import file_digest, fingerprint
from babylm.corpus.demo import DEMO_VERSION, write_demo

SINGULAR = {"this", "that", "one", "each", "is", "was", "has", "itself"}
PLURAL = {"these", "those", "two", "many", "are", "were", "have", "themselves"}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo(folder)
    return folder


def lines(folder, pattern):
    return [line for file in sorted(folder.glob(pattern)) for line in file.read_text().splitlines()]


def pairs(folder, prefix=""):
    return [json.loads(line) for line in lines(folder, f"pairs/demo/{prefix}*.jsonl")]


def is_grammatical(sentence):
    """The grammar's rules once more, as a recogniser."""
    adjective = r"(?:(?:\w+ful|\w*kind|\w*clean|quiet|quick|calm|slow|proud|brave|polite|bold|small|big|old|"
    adjective += r"red|green|heavy|round) )"
    noun = rf"(?!{adjective})\w+"
    one = rf"(?:the|this|that|one|each) {adjective}?{noun}(?<!s)"
    several = rf"(?:the|these|those|two|many) {adjective}?{noun}s"
    place, adverb = r"(?: (?:near|behind|beside|from|beyond) the \w+)?", r"(?: \w+ly)?"
    verb = r" (?!(?:is|was|has|are|were|have)\b)\w+"
    singular = rf"{one}{place}(?: (?:is|was){adverb}{verb}ing| has{adverb}{verb}ed|{adverb}{verb}s)"
    plural = rf"{several}{place}(?: (?:are|were){adverb}{verb}ing| have{adverb}{verb}ed|{adverb}{verb}(?<!s))"
    clause = rf"{singular}(?: (?:itself|{one}|{several}))?|{plural}(?: (?:themselves|{one}|{several}))?"
    return bool(re.fullmatch(rf"(?:{clause}){adverb}\.", sentence.lower()))


def test_the_text_is_small_and_has_a_few_hundred_types(demo):
    words = " ".join(lines(demo, "train/*.txt")).split()
    assert 150_000 < len(words) < 250_000
    assert 200 < len({word.lower().rstrip(".") for word in words}) < 500


def test_pairs_and_validation_lines_are_held_out_but_use_known_words(demo):
    train, valid = set(lines(demo, "train/*.txt")), set(lines(demo, "valid/*.txt"))
    tested = {pair[key] for pair in pairs(demo) for key in ("sentence_good", "sentence_bad")}
    assert not tested & (train | valid) and not train & valid
    assert set(" ".join(tested).split()) <= set(" ".join(train).split())


def test_the_text_and_good_sentences_obey_the_grammar_and_bad_ones_do_not(demo):
    assert [line for line in lines(demo, "valid/*.txt") if not is_grammatical(line)] == []
    for pair in pairs(demo):
        assert is_grammatical(pair["sentence_good"]) and not is_grammatical(pair["sentence_bad"]), pair


def test_the_pairs_on_order_differ_by_a_swap_of_neighbours_alone(demo):
    ordered = pairs(demo, "order_")
    assert (len(ordered), len(pairs(demo))) == (320, 512)
    for pair in ordered:
        good, bad = pair["sentence_good"].split(), pair["sentence_bad"].split()
        first, second = (place for place, word in enumerate(good) if word != bad[place])
        assert Counter(good) == Counter(bad) and second == first + 1


def test_neither_length_nor_a_liking_for_plurals_beats_chance(demo):
    def credit(score):
        margins = [score(pair["sentence_good"]) - score(pair["sentence_bad"]) for pair in pairs(demo)]
        return sum(0.5 if margin == 0 else margin > 0 for margin in margins) / len(margins)

    assert credit(len) == pytest.approx(0.5, abs=0.04)
    assert credit(lambda text: sum((w in PLURAL) - (w in SINGULAR) for w in text.lower().split())) == 0.5


def test_the_corpus_changes_only_with_its_version(demo):
    """Caches are keyed by the version. This shows drift, not correctness."""
    digest = fingerprint([file_digest(file) for file in sorted(demo.rglob("*.*"))])
    assert (DEMO_VERSION, digest) == (2, "e1d6ff91d76fde4d1cce")
