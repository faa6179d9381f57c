"""The synthetic demo corpus, and minimal pairs that it does not contain."""

import functools
import itertools
import json
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from babylm.files import write_text

# A small English-like grammar with inflection, derivation and agreement over a distance.
#
# A sentence is a dictionary from role to word, in order, so that a minimal pair can change or swap roles.

T = TypeVar("T")
Sentence = dict[str, str]


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_AGENTS = tuple(verb + "er" for verb in _words("help paint farm walk teach climb play work clean hunt"))
_BEINGS = (
    *_words("dog girl cat boy bird friend king rabbit horse doctor queen duck frog lion goat pilot"),
    *_AGENTS,
)
_THINGS = _words("door boat ball cup table window basket wagon chair lamp kettle drum")
_FOODS = _words("apple egg carrot bean onion lemon pear turnip")
_PLACES = _words("river garden hill farm road tower forest market bridge lake")
# Each verb is regular, and takes objects of one kind.
_TRANSITIVE = (
    *((verb, _BEINGS) for verb in _words("help follow call")),
    *((verb, _THINGS) for verb in _words("paint clean open")),
    *((verb, _FOODS) for verb in _words("cook pick")),
    *((verb, _BEINGS) for verb in _words("visit greet hunt thank")),
    *((verb, _THINGS) for verb in _words("lift pull repair")),
    *((verb, _FOODS) for verb in _words("peel boil roast")),
)
_INTRANSITIVE = _words("walk play work jump wait talk sail climb laugh rest shout listen")
_MANNERS = (
    *_words("quiet kind quick calm slow proud brave polite bold"),
    *(noun + "ful" for noun in _words("care cheer help play")),
    *("un" + adjective for adjective in _words("kind helpful")),
)
_LOOKS = _words("small big old red green heavy round clean unclean")
_PREPOSITIONS = _words("near behind beside from beyond")

# Indexed by whether the noun is plural.
DETERMINERS = (("this", "these"), ("that", "those"), ("one", "two"), ("each", "many"))
# With the ending of the verb that follows.
AUXILIARIES = ((("is", "are"), "ing"), (("has", "have"), "ed"), (("was", "were"), "ing"))


@functools.cache
def _zipf(count: int) -> list[float]:
    return list(itertools.accumulate(1 / (rank + 3) for rank in range(count)))


class Grammar:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def _pick(self, options: Sequence[T]) -> T:
        return self._random.choices(options, cum_weights=_zipf(len(options)))[0]

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _noun_phrase(self, role: str, nouns: Sequence[str], plural: bool) -> Sentence:
        phrase = {f"{role}_determiner": "the" if self._chance(0.1) else self._pick(DETERMINERS)[plural]}
        if self._chance(0.35):
            phrase[f"{role}_adjective"] = self._pick(_MANNERS if nouns is _BEINGS else _LOOKS)
        return phrase | {role: self._pick(nouns) + "s" * plural}

    def sentence(self, transitive: bool) -> Sentence:
        plural = self._chance(0.5)
        words = self._noun_phrase("subject", _BEINGS, plural)
        if self._chance(0.35):
            place = self._pick(_PLACES) + "s" * self._chance(0.5)
            words |= {"preposition": self._pick(_PREPOSITIONS), "place_determiner": "the", "place": place}
        ending = "" if plural else "s"
        if self._chance(0.75):
            forms, ending = self._pick(AUXILIARIES)
            words["auxiliary"] = forms[plural]
        if self._chance(0.2):
            words["early_adverb"] = self._pick(_MANNERS) + "ly"
        verb, objects = self._pick(_TRANSITIVE) if transitive else (self._pick(_INTRANSITIVE), None)
        words["verb"] = verb + ending
        if objects is _BEINGS and self._chance(0.2):
            words["reflexive"] = "themselves" if plural else "itself"
        elif objects:
            words |= self._noun_phrase("object", objects, self._chance(0.5))
        if "early_adverb" not in words and self._chance(0.3):
            words["late_adverb"] = self._pick(_MANNERS) + "ly"
        return words


def is_plural(noun: str) -> bool:
    return noun.endswith("s")


def spell(sentence: Sentence) -> str:
    return " ".join(sentence.values()).capitalize() + "."


# Part of the cache key: raise it with any change to the text or the pairs.
DEMO_VERSION = 2

# For each source: whether its verbs take objects, and its lines of training and of validation text.
_SOURCES = {"actions": (True, 18_000, 900), "scenes": (False, 9_000, 450)}
_PAIRS_PER_SUBTASK = 64

_OTHER_NUMBER = {
    word: other
    for forms in (*DETERMINERS, *(forms for forms, _ in AUXILIARIES))
    for word, other in (forms, forms[::-1])
}
_OTHER_ASPECT = {"is": "has", "has": "is", "are": "have", "have": "are"}


def _replaced(good: Sentence, role: str, replacements: dict[str, str]) -> Sentence | None:
    return good | {role: replacements[good[role]]} if good.get(role) in replacements else None


def _swapped(one: str, other: str, good: Sentence) -> Sentence | None:
    """Only neighbours: moving related words apart would be noticed even without any knowledge of order."""
    # The first word carries the capital and the last the full stop, which would give a swap away.
    inner = list(good)[1:-1]
    return good | {one: good[other], other: good[one]} if (one, other) in pairwise(inner) else None


def _wrong_distant_verb(good: Sentence) -> Sentence | None:
    return _replaced(good, "auxiliary", _OTHER_NUMBER) if "place" in good else None


# UID: the linguistic term, and what makes a sentence wrong (None where that does not apply to it).
_SUBTASKS: dict[str, tuple[str, Callable[[Sentence], Sentence | None]]] = {
    "determiner_noun": ("agreement", lambda good: _replaced(good, "subject_determiner", _OTHER_NUMBER)),
    "distant_subject_verb": ("agreement", _wrong_distant_verb),
    "auxiliary_participle": ("inflection", lambda good: _replaced(good, "auxiliary", _OTHER_ASPECT)),
    "order_adjective_noun": ("word_order", partial(_swapped, "subject_adjective", "subject")),
    "order_auxiliary_verb": ("word_order", partial(_swapped, "auxiliary", "verb")),
    "order_preposition_determiner": ("word_order", partial(_swapped, "preposition", "place_determiner")),
    "order_verb_determiner": ("word_order", partial(_swapped, "verb", "object_determiner")),
    "order_determiner_noun": ("word_order", partial(_swapped, "object_determiner", "object")),
}


def _pairs(grammar: Grammar, spoil: Callable[[Sentence], Sentence | None]) -> Iterator[tuple[str, str]]:
    """Subjects are singular and plural in turn, so that a liking for one form earns a model nothing."""
    seen: set[str] = set()
    while len(seen) < _PAIRS_PER_SUBTASK:
        good = grammar.sentence(transitive=True)
        if is_plural(good["subject"]) == len(seen) % 2 and spell(good) not in seen and (bad := spoil(good)):
            seen.add(spell(good))
            yield spell(good), spell(bad)


def write_demo(folder: Path) -> None:
    """Write train/*.txt, valid/*.txt and, in BLiMP's format, pairs/demo/*.jsonl."""
    grammar = Grammar(seed=0)
    held_out: set[str] = set()
    for uid, (term, spoil) in _SUBTASKS.items():
        lines = []
        for index, (good, bad) in enumerate(_pairs(grammar, spoil)):
            held_out.update((good, bad))
            field = "syntax" if term == "word_order" else "morphology"
            labels = {"field": field, "linguistics_term": term, "UID": uid, "pair_id": index}
            lines.append(json.dumps({"sentence_good": good, "sentence_bad": bad, **labels}))
        write_text(folder / "pairs" / "demo" / f"{uid}.jsonl", "\n".join(lines) + "\n")

    for source, (transitive, train_lines, valid_lines) in _SOURCES.items():
        for split, count in (("valid", valid_lines), ("train", train_lines)):
            lines = []
            while len(lines) < count:
                if (line := spell(grammar.sentence(transitive))) not in held_out:
                    lines.append(line)
            held_out.update(lines)
            write_text(folder / split / f"{source}.txt", "\n".join(lines) + "\n")
