"""Byte-level BPE, trained from a table of word counts."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from babylm.tokenization.segmenter import Segmenter
from babylm.tokenization.word_counts import by_frequency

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
