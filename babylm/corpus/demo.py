"""The synthetic demo corpus, and minimal pairs that it does not contain."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

from babylm.corpus.demo_grammar import AUXILIARIES, DETERMINERS, Grammar, Sentence, is_plural, spell
from babylm.files import write_text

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
