"""Where a vocabulary comes from: the user's fairseq files, or the training text."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from babylm.cache import cached, fingerprint
from babylm.errors import UserError, require
from babylm.speech.fairseq_files import read_dictionary
from babylm.speech.vocabulary import SPECIAL_SYMBOLS, Vocabulary
from babylm.tokenization.bpe import MIN_VOCAB_SIZE, train_bpe

_FORMAT_VERSION = 1


def given_vocabulary(dictionary: Path | None, sentencepiece: Path | None) -> Vocabulary | None:
    """A dictionary alone is of words between spaces. A SentencePiece model alone brings its own pieces."""
    if sentencepiece is None:
        return Vocabulary(read_dictionary(dictionary)) if dictionary else None
    require(sentencepiece.is_file(), f"the SentencePiece model {sentencepiece} is not a file.")
    content, model = sentencepiece.read_bytes(), SentencePieceProcessor()
    try:
        model.load_from_serialized_proto(content)
    except RuntimeError:
        raise UserError(f"{sentencepiece} is not a SentencePiece model. Name the .model file.") from None
    pieces = map(model.id_to_piece, range(model.get_piece_size()))
    symbols = read_dictionary(dictionary) if dictionary else _after_specials(pieces)
    return Vocabulary(symbols, "sentencepiece", content)


def trained_vocabulary(texts: Iterable[str], vocab_size: int, cache_root: Path) -> Vocabulary:
    """Byte-level BPE of at most `vocab_size` symbols, which can spell any text."""
    require(
        vocab_size >= MIN_VOCAB_SIZE,
        f"tokenizer.vocab_size={vocab_size}: the bytes and special symbols alone need {MIN_VOCAB_SIZE}.",
    )
    counts = Counter(word for text in texts for word in text.split())

    def build(folder: Path) -> None:
        tokenizer = train_bpe(counts, None, vocab_size)
        ids = tokenizer.get_vocab()
        tokens = sorted(ids, key=ids.__getitem__)
        Vocabulary(_after_specials(tokens), "bpe", tokenizer.to_str().encode()).save(folder)

    key = fingerprint(_FORMAT_VERSION, vocab_size, counts)
    return Vocabulary.load(cached(cache_root, "speech_vocabulary", key, build))


def _after_specials(symbols: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*SPECIAL_SYMBOLS, *symbols]))
