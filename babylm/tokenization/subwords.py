"""Unigram, WordPiece and characters. Like our BPE they work on bytes, so no text is unknown to them."""

import json
from collections import Counter
from collections.abc import Callable, Mapping

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from babylm.tokenization.bpe import SPECIAL_TOKENS, count_units, train_on_units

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
