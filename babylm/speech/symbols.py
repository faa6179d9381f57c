"""The ids that every vocabulary starts with, as in fairseq, and the spelling of language tags."""

import re
from collections.abc import Sequence

SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
BOS, PAD, EOS, UNK = range(4)

_TAG = re.compile(r"<lang:(.+)>")


def tag_of(language: str) -> str:
    return f"<lang:{language}>"


def language_of(symbol: str) -> str | None:
    """The language that a tag names; None for any other symbol."""
    return match[1] if (match := _TAG.fullmatch(symbol)) else None


def spelt_as_in(known: Sequence[str], language: str) -> str:
    """The one of `known` that is `language`, or else `language`. Case means nothing in a language code (BCP 47)."""

    def folded(code: str) -> str:
        return code.lower().replace("_", "-")

    return language if language in known else next((x for x in known if folded(x) == folded(language)), language)


def join_symbols(symbols: list[str], pieces: bool) -> str:
    """Text from SentencePiece's pieces, or else from words whose parts end in `@@`."""
    if pieces:
        return "".join(symbols).replace("▁", " ").strip()
    return " ".join(symbols).replace("@@ ", "").removesuffix("@@")
