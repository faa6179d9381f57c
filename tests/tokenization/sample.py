"""A small made-up language with prefixes and suffixes, and the plain way to segment it with the package."""

import itertools
import random
import re
import string

import morfessor

from babylm.corpus.sources import CorpusSettings, load_corpus
from babylm.data.preparation import prepare

STEMS = ["walk", "talk", "jump", "play", "look", "work", "help", "call", "cook", "paint", "print", "kick", "fold"]
PREFIXES = ["", "", "", "re", "un"]
SUFFIXES = ["", "", "s", "ed", "ing", "er", "ers", "able"]
WALKING = "5 walk + ing\n5 talk + ing\n5 walk + ed\n5 talk + ed\n5 walk + s\n5 un + talk + ed\n"


def sentences(count=400, seed=0):
    rng = random.Random(seed)

    def word():
        if rng.random() < 0.3:
            return rng.choice(["the", "a", "don't", "ice-cream", "1984", "café", "(it)"])
        return rng.choice(PREFIXES) + rng.choice(STEMS) + rng.choice(SUFFIXES)

    return [" ".join(word() for _ in range(rng.randint(3, 12))).capitalize() + "." for _ in range(count)]


def syllable_words():
    """Words with many analyses that are about as good, so that order and rounding decide between them."""
    rng = random.Random(0)
    syllables = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(1, 3))) for _ in range(60)]
    return sorted({"".join(rng.choices(syllables, k=rng.randint(1, 4))) for _ in range(400)})


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def prepare_lines(folder, lines, recipe, valid=("The end.",), cache=None):
    cache = cache or folder / "cache"
    settings = CorpusSettings(
        train=write_lines(folder / "train.txt", lines), valid=write_lines(folder / "valid.txt", valid)
    )
    return prepare(load_corpus(settings, cache), recipe, cache)


def stored_lines(store):
    starts = store.line_starts.tolist()
    return [store.tokens[start:end].tolist() for start, end in itertools.pairwise(starts)]


def package_model(words, seed=0, **options):
    morfessor.utils.show_progress_bar = False
    random.seed(seed)
    model = morfessor.BaselineModel(**options)
    model.load_data([(1, word) for word in words])
    model.train_batch()
    return model


def plain_morphs(model, word):
    """The rules for one word, with the default settings, on the package's own search."""
    match = re.fullmatch(r"([^A-Za-z]*)([A-Za-z]{3,})([^A-Za-z]*)", word)
    if not match:
        return [word]
    before, core, after = match.groups()
    morphs = model.viterbi_segment(core.lower())[0]
    if len(morphs) < 2 or min(map(len, morphs)) < 2:
        return [word]
    pieces = []
    for morph in morphs:
        pieces.append(core[: len(morph)])
        core = core[len(morph) :]
    return [before + pieces[0], *pieces[1:-1], pieces[-1] + after]
