"""Unigram, WordPiece and characters. Like our BPE they work on bytes, so no text is unknown to them."""

import json
from collections import Counter
from collections.abc import Callable, Mapping

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from babylm.tokenization.bpe import SPECIAL_TOKENS, count_units, train_on_units

_UNKNOWN = SPECIAL_TOKENS["unk_token"]


def train_unigram(word_counts: Mapping[str, int], vocab_size: int) -> Tokenizer:
    units = count_units(word_counts, None)
    tokenizer = train_on_units(models.Unigram(), trainers.UnigramTrainer, units, vocab_size, unk_token=_UNKNOWN)
    trained = json.loads(tokenizer.to_str())["model"]["vocab"][len(SPECIAL_TOKENS) :]
    # The trainer adds in the order of a hash table, which moves its scores' last digits, and with them the ids.
    # The bytes that it has dropped come back with made-up scores, in that order too.
    lowest = min((score for piece, score in trained if len(piece) > 1), default=0.0)
    scores = {piece: round(score, 4) for piece, score in trained}
    scores |= {piece: round(lowest, 4) for piece, score in trained if score < lowest + 0.03}
    tokenizer.model = models.Unigram([(token, 0.0) for token in SPECIAL_TOKENS.values()] + sorted(scores.items()), 0)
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
