"""A small English-like grammar with inflection, derivation and agreement over a distance.

A sentence is a dictionary from role to word, in order, so that a minimal pair can change or swap roles.
"""

import functools
import itertools
import random
from collections.abc import Sequence
from typing import TypeVar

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
