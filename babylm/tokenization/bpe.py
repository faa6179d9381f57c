"""Trains the subword models: BPE, Unigram, WordPiece and characters."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from babylm.tokenization.segmenter import Segmenter
from babylm.tokenization.word_counts import by_frequency

# Byte-level BPE, trained from a table of word counts.

SPECIAL_TOKENS = {
    "unk_token": "<unk>",
    "bos_token": "<s>",
    "eos_token": "</s>",
    "pad_token": "<pad>",
    "mask_token": "<mask>",
}
MIN_VOCAB_SIZE = len(SPECIAL_TOKENS) + 256

# Merges stay inside these units: an English clitic, or a run of letters, digits, signs or odd white space.
# Every space opens a unit and nothing looks back, so a word's tokens never depend on its neighbours. At 60
# characters a unit has under 256 bytes, which the store's widths rely on.
_UNIT = (
    r" ?['’](?:s|t|re|ve|m|ll|d)(?![\p{L}\p{M}])"
    r"| ?[\p{L}\p{M}]{1,60}| ?\p{N}{1,60}| ?[^\s\p{L}\p{M}\p{N}]{1,60}| ?[^\S ]{1,60}| "
)
# The trainer takes text rather than counts, so its time follows the first and its memory the second.
_MAX_UNITS = 10_000_000
_MAX_DISTINCT_BYTES = 4_000_000


def unit_splitter() -> pre_tokenizers.PreTokenizer:
    """Splits text into units, spelt with one printable character a byte."""
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_UNIT), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )


def line_splitter() -> pre_tokenizers.PreTokenizer:
    """`unit_splitter`, and a space before the text, so that a first word gets the tokens of any other.

    The usual options add no space where there is one, which loses text, or add one after `<mask>` too.
    Here no real space is left when the first Metaspace adds one, and the second spells it as a byte.
    """
    return pre_tokenizers.Sequence(
        [
            unit_splitter(),
            pre_tokenizers.Metaspace(" ", prepend_scheme="first", split=False),
            pre_tokenizers.Metaspace("Ġ", prepend_scheme="never", split=False),
        ]
    )


def train_bpe(word_counts: Mapping[str, int], segmenter: Segmenter | None, vocab_size: int) -> Tokenizer:
    return train_on_units(models.BPE(), trainers.BpeTrainer, count_units(word_counts, segmenter), vocab_size)


def train_on_units(model: Any, trainer: Any, units: Counter[str], vocab_size: int, **options: Any) -> Tokenizer:
    """`trainer` is one of the library's classes, and `options` are its own."""
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.CharDelimiterSplit(" ")
    # The mask stands for a token and its space, so it takes the space before it.
    special = [AddedToken(token, special=True, lstrip=role == "mask_token") for role, token in SPECIAL_TOKENS.items()]
    options |= {"special_tokens": special, "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    tokenizer.train_from_iterator(_as_text(units), trainer(vocab_size=vocab_size, show_progress=False, **options))
    tokenizer.pre_tokenizer = line_splitter()
    tokenizer.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", left=1)])
    return tokenizer


def count_units(word_counts: Mapping[str, int], segmenter: Segmenter | None) -> Counter[str]:
    parts: Counter[str] = Counter()
    for word, count in word_counts.items():
        for part in segmenter.parts(f" {word}") if segmenter else [f" {word}"]:
            parts[part] += count
    split = unit_splitter().pre_tokenize_str
    units: Counter[str] = Counter()
    size = 0
    for part in by_frequency(parts):
        for unit, _ in split(part):
            size += 0 if unit in units else len(unit)
            units[unit] += parts[part]
        if size > _MAX_DISTINCT_BYTES:
            break
    return units


def _as_text(units: Counter[str]) -> Iterator[str]:
    """Each unit as often as it occurs, or proportionally less often in a large corpus."""
    totals = np.cumsum([0, *units.values()])
    if totals[-1] > _MAX_UNITS:
        totals = totals * _MAX_UNITS // totals[-1]
    for unit, count in zip(units, np.diff(totals).tolist(), strict=True):
        for done in range(0, count, 256):
            yield f"{unit} " * min(256, count - done)


# Unigram, WordPiece and characters. Like our BPE they work on bytes, so no text is unknown to them.

_UNKNOWN = SPECIAL_TOKENS["unk_token"]
# No byte is spelt with it.
_END = "\u2403"


def train_unigram(word_counts: Mapping[str, int], vocab_size: int) -> Tokenizer:
    units = count_units(word_counts, None)
    # The trainer only considers a piece that two distinct units continue in different ways, and so would never
    # learn "from". One more copy of each frequent unit, with an end mark, makes it a candidate.
    units.update(unit + _END for unit, count in units.most_common(2 * vocab_size) if count > 1)
    roomy = vocab_size + vocab_size // 20 + 20  # for the pieces with that mark
    # Its first scores weigh bytes by their counts, but not pieces. After the usual two rounds of EM it would
    # still prefer a space and an "a" to " a", and drop that.
    options = {"unk_token": _UNKNOWN, "n_sub_iterations": 10, "shrinking_factor": 0.6}
    tokenizer = train_on_units(models.Unigram(), trainers.UnigramTrainer, units, roomy, **options)
    trained = json.loads(tokenizer.to_str())["model"]["vocab"][len(SPECIAL_TOKENS) :]
    # The trainer adds in the order of a hash table, which moves its scores' last digits, and with them the ids.
    # The bytes that it has dropped come back with made-up scores, in that order too.
    lowest = min((score for piece, score in trained if len(piece) > 1), default=0.0)
    scores = {piece: round(score, 4) for piece, score in trained}
    scores |= {piece: round(lowest, 4) for piece, score in trained if score < lowest + 0.03}
    ranked = sorted((len(piece) > 1, -score, piece) for piece, score in scores.items() if _END not in piece)
    kept = sorted((piece, scores[piece]) for _, _, piece in ranked[: vocab_size - len(SPECIAL_TOKENS)])
    tokenizer.model = models.Unigram([(token, 0.0) for token in SPECIAL_TOKENS.values()] + kept, 0)
    return tokenizer


def train_wordpiece(word_counts: Mapping[str, int], vocab_size: int) -> Tokenizer:
    """A word's first piece has its space, as in BPE, so the later ones need no ##."""
    model = models.WordPiece(unk_token=_UNKNOWN, continuing_subword_prefix="", max_input_chars_per_word=256)
    units = count_units(word_counts, None)
    return train_on_units(model, trainers.WordPieceTrainer, units, vocab_size, continuing_subword_prefix="")


def train_char(word_counts: Mapping[str, int], vocab_size: int) -> Tokenizer:
    """BPE that merges only the bytes of one character. Those too rare for the vocabulary stay in bytes."""
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    counts: Counter[str] = Counter()
    for word, count in word_counts.items():
        for char in "" if word.isascii() else word:
            counts[char] += count
    units = Counter({spell(char)[0][0]: count for char, count in sorted(counts.items())})
    return train_on_units(models.BPE(), trainers.BpeTrainer, units, vocab_size)


TRAINERS: dict[str, Callable[[Mapping[str, int], int], Tokenizer]] = {
    "unigram": train_unigram,
    "wordpiece": train_wordpiece,
    "char": train_char,
}
