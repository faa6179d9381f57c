"""The ids that every vocabulary starts with, as in fairseq, and the spelling of language tags."""

import re

SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
BOS, PAD, EOS, UNK = range(4)

_TAG = re.compile(r"<lang:(.+)>")


def tag_of(language: str) -> str:
    return f"<lang:{language}>"


def language_of(symbol: str) -> str | None:
    """The language that a tag names; None for any other symbol."""
    return match[1] if (match := _TAG.fullmatch(symbol)) else None


def join_symbols(symbols: list[str], pieces: bool) -> str:
    """Text from SentencePiece's pieces, or else from words whose parts end in `@@`."""
    if pieces:
        return "".join(symbols).replace("▁", " ").strip()
    return " ".join(symbols).replace("@@ ", "").removesuffix("@@")
