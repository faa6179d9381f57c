"""Several languages in one corpus. Their words are counted by bytes, as so many English words."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import ConfigDict, PositiveFloat

from babylm.cache import cached, fingerprint
from babylm.console import caution, note
from babylm.corpus.files import goes_by, named
from babylm.corpus.sampling import keep_budget
from babylm.corpus.scanning import Scan, pieces, text_batches
from babylm.corpus.unspaced import BYTES_PER_WORD, are_miscounted
from babylm.errors import require

_FORMAT_VERSION = 1
_RUN_BYTES = 5000


@dataclass(frozen=True)
class Language:
    """`premium` is the UTF-8 size of a text over that of the same content in English."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    premium: PositiveFloat = 1.0
    share: PositiveFloat = 1.0
    sources: str | list[str] | None = None

    def names(self, code: str) -> list[str]:
        if self.sources is None:
            return [code, f"*[-_.]{code}", f"{code}[-_]*"]
        return [self.sources] if isinstance(self.sources, str) else self.sources


class Mixture:
    """The languages that the training files `names` are in."""

    def __init__(self, languages: Mapping[str, Language | None], names: Sequence[str], cache_root: Path) -> None:
        self._languages = {code: language for code, language in languages.items() if language}
        self._cache_root = cache_root
        for code, language in self._languages.items():
            for name in language.names(code) if language.sources is not None else ():
                named(name, names, f"data.languages.{code}.sources")
        for name in names:
            if not self._codes(name) and re.fullmatch("[a-z]{2,3}", code := re.split("[/.]", name)[0]):
                caution(
                    f"{code} is counted with English's byte premium. Set its own: +data.languages.{code}.premium=1.1"
                )
                self._languages[code] = Language()
        found = {self.language_of(name, "data.train") for name in names}
        for code in sorted(self._languages.keys() - found):
            caution(f"data.train has no file or folder named {code}, so that language is left out.")
            del self._languages[code]

    def _codes(self, name: str) -> list[str]:
        return [code for code, language in self._languages.items() if goes_by(name, language.names(code))]

    def language_of(self, name: str, key: str) -> str:
        codes = self._codes(name)
        require(
            codes,
            f"{key}: {name} is in none of data.languages. Name the file or its folder after its language, or name it "
            f"among that language's sources, as in data.languages.{next(iter(self._languages), 'eng')}.sources=[NAME].",
        )
        require(len(codes) == 1, f"{key}: {name} matches both {' and '.join(codes[:2])} of data.languages.")
        return codes[0]

    def bytes_per_word(self, code: str) -> float:
        return BYTES_PER_WORD * self._languages[code].premium

    def recounted(self, scans: Sequence[Scan], names: Sequence[str], key: str) -> list[Scan]:
        """With English-equivalent words in place of those between spaces."""
        codes = [self.language_of(name, key) for name in names]
        return [
            replace(
                scan, words=sizes / self.bytes_per_word(code), language=code, bytes_per_word=self.bytes_per_word(code)
            )
            for scan, sizes, code in zip(scans, _bytes(scans, self._cache_root), codes, strict=True)
        ]

    def sample(self, scans: list[Scan], masks: list[np.ndarray], max_words: int | None, seed: int) -> list[np.ndarray]:
        """Each language's share of `max_words`, or as much of it as there is."""
        masks, shares = list(masks), {code: language.share for code, language in self._languages.items()}
        if max_words is None and len(set(shares.values())) > 1:
            caution("the shares of data.languages have no effect without data.max_words, of which they are shares.")
        taken, short = {}, []
        for code, share in shares.items():
            places = [place for place, scan in enumerate(scans) if scan.language == code]
            if max_words is not None:
                quota, size = max_words * share / sum(shares.values()), self.bytes_per_word(code)
                if sum(scans[place].words[masks[place]].sum() for place in places) < 0.99 * quota:
                    short.append(f"{code} ({quota:,.0f})")
                in_bytes = [
                    replace(scans[place], words=np.rint(scans[place].words * size).astype(int)) for place in places
                ]
                kept = keep_budget(in_bytes, [masks[place] for place in places], int(quota * size), seed, _RUN_BYTES)
                for place, mask in zip(places, kept, strict=True):
                    masks[place] = mask
            taken[code] = sum(scans[place].words[masks[place]].sum() for place in places)
        mix = ", ".join(f"{code} {words:,.0f} ({words / sum(taken.values()):.0%})" for code, words in taken.items())
        if short:
            caution(f"there is less text than the share of data.max_words for {', '.join(short)}. The mix is {mix}.")
        note(f"Words are English-equivalent, bytes / ({BYTES_PER_WORD} × premium): {mix}")
        return masks


def with_unspaced_by_bytes(scans: Sequence[Scan], cache_root: Path) -> list[Scan]:
    """A source with text in a script without spaces is counted in English-equivalent words."""

    def recounted(scan: Scan) -> Scan:
        # Whole numbers whose sums stay right.
        words = np.diff(np.rint(np.cumsum(_bytes([scan], cache_root)[0]) / BYTES_PER_WORD), prepend=0).astype(int)
        note(
            f"{scan.path} has a script without spaces, so its words are counted as bytes / {BYTES_PER_WORD}: "
            f"{words.sum():,}, where whitespace gives {scan.words.sum():,}."
        )
        return replace(scan, words=words, bytes_per_word=BYTES_PER_WORD)

    return [recounted(scan) if are_miscounted(scan.unspaced, int(scan.words.sum())) else scan for scan in scans]


def _bytes(scans: Sequence[Scan], cache_root: Path) -> list[np.ndarray]:
    """Of each piece. A line's first also has the line break, as in the token store."""

    def build(draft: Path) -> None:
        sizes = (
            len(piece.encode()) + (not place)
            for scan in scans
            for lines in text_batches(scan.path, scan.options)
            for line in lines
            for place, piece in enumerate(pieces(line, scan.piece_length))
        )
        np.save(draft / "bytes.npy", np.fromiter(sizes, np.int32))

    key = fingerprint(_FORMAT_VERSION, [scan.text_digest for scan in scans])
    sizes = np.load(cached(cache_root, "bytes", key, build) / "bytes.npy")
    return np.split(sizes, np.cumsum([len(scan.words) for scan in scans])[:-1])
