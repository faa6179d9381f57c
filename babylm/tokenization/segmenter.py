"""Cuts words into morphs with a Morfessor lexicon, also inside a `tokenizers` pipeline.

Exports carry this file, so it imports neither `babylm` nor `morfessor`.
"""

import functools
import itertools
import json
import math
import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tokenizers import NormalizedString, PreTokenizedString, Tokenizer, normalizers, pre_tokenizers

SEGMENTER_FILE = "morfessor.json"
# Morfessor's cost grows with the cube of a word's length, and longer runs are hardly words.
MAX_CORE_LEN = 50

# Only a lexicon with a table of words needs 2.
_FORMAT_VERSION = 2
_MAX_MORPH_LEN = 30  # the default of the package's viterbi_segment
_WORD = re.compile(r"\S+")
_ASCII_WORD = re.compile(rf"(?<!\S)[^A-Za-z\s]*([A-Za-z]{{1,{MAX_CORE_LEN}}})[^A-Za-z\s]*(?!\S)")


@dataclass(frozen=True)
class Lexicon:
    """All that Viterbi search needs of a Morfessor Baseline model, or else the cuts of each word that has any."""

    morphs: dict[str, int]
    compounds: int
    corpus_weight: float = 1.0
    nosplit: str | None = None
    words: dict[str, list[int]] | None = None


def _is_letter(char: str) -> bool:
    return unicodedata.category(char)[0] in "LM"


def find_cores(text: str, letters: str) -> Iterator[tuple[int, int]]:
    """Start and end of the letters in each word that has one run of them, unless that is very long."""
    if letters == "ascii":
        return (match.span(1) for match in _ASCII_WORD.finditer(text))
    return filter(None, map(_unicode_core, _WORD.finditer(text)))


def _unicode_core(word: re.Match[str]) -> tuple[int, int] | None:
    if word[0].isalpha():
        start, end = word.span()
    else:
        found = (place for place, char in enumerate(word[0], word.start()) if _is_letter(char))
        places = list(itertools.islice(found, MAX_CORE_LEN + 1))
        if not places or places[-1] - places[0] >= len(places):
            return None
        start, end = places[0], places[-1] + 1
    return (start, end) if end - start <= MAX_CORE_LEN else None


class Viterbi:
    """`BaselineModel.viterbi_segment` with its default arguments.

    Rounding decides between equally good paths, so every sum keeps the package's order of operations.
    """

    def __init__(self, lexicon: Lexicon) -> None:
        atoms = Counter("".join(lexicon.morphs))
        types = len(lexicon.morphs)
        self._weight = lexicon.corpus_weight
        self._nosplit = re.compile(lexicon.nosplit) if lexicon.nosplit else None
        self._log_tokens = math.log(sum(lexicon.morphs.values()) + lexicon.compounds + 1.0)
        self._known = {morph: self._log_tokens - math.log(n + 1.0) for morph, n in lexicon.morphs.items()}
        self._log_atoms = {atom: math.log(count) for atom, count in atoms.items()}
        self._new_type = (types + 1.0) * math.log(types + 1.0) - types * math.log(max(types, 1))
        self._spelling = [
            size * math.log(atoms.total() + size) - math.log(types + 1) for size in range(1, _MAX_MORPH_LEN + 2)
        ]
        # Just under the price of an unseen morph of each length, were it spelt with the commonest letter.
        commonest = max(self._log_atoms.values(), default=0.0)
        self._least_unseen = [
            self._log_tokens + (self._new_type + spelling - length * commonest) / self._weight - 1e-6
            for length, spelling in enumerate(self._spelling)
        ]

    def cuts(self, word: str) -> list[int]:
        """The places at which the morphs after the first begin."""
        known, log_tokens, least = self._known, self._log_tokens, self._least_unseen
        costs, previous = [0.0], [0]
        for end in range(1, len(word) + 1):
            if self._nosplit and end < len(word) and self._nosplit.match(word[end - 1 : end + 1]):
                costs.append(len(word) * (len(word) * log_tokens + 1.0))
                previous.append(end - 1)
                continue
            best, best_start = math.inf, 0
            # From the right, where known morphs are likelier, so that few unseen ones need a price.
            for start in range(end - 1, max(0, end - _MAX_MORPH_LEN) - 1, -1):
                cost = known.get(word[start:end])
                if cost is None:
                    if costs[start] + least[end - start] > best:
                        continue
                    spelling = self._spelling[end - start]
                    for atom in word[start:end]:
                        spelling -= self._log_atoms.get(atom, 0.0)
                    cost = log_tokens + (self._new_type + spelling) / self._weight
                cost += costs[start]
                if cost <= best:
                    best, best_start = cost, start
            costs.append(best)
            previous.append(best_start)
        cuts = [len(word)]
        while previous[cuts[-1]]:
            cuts.append(previous[cuts[-1]])
        return cuts[:0:-1]


class Segmenter:
    """Finds the cuts in raw text. The arguments after the lexicon are the `tokenizer.*` settings."""

    def __init__(
        self,
        lexicon: Lexicon,
        boundary: str = "split",
        letters: str = "ascii",
        min_word_len: int = 3,
        min_morph_len: int = 2,
    ) -> None:
        self.lexicon, self.boundary, self.letters = lexicon, boundary, letters
        self.min_word_len, self.min_morph_len = min_word_len, min_morph_len
        self._search = functools.lru_cache(maxsize=1 << 17)(Viterbi(lexicon).cuts)
        self._core_cuts = functools.lru_cache(maxsize=1 << 17)(self._find_core_cuts)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.lexicon, self.boundary, self.letters, self.min_word_len, self.min_morph_len)

    @classmethod
    def load(cls, path: str | Path) -> "Segmenter":
        content = json.loads(Path(path).read_text(encoding="utf-8-sig"))
        if content.pop("format_version") > _FORMAT_VERSION:
            raise ValueError(f"it was written by a newer version of babylm than this one ({path})")
        return cls(Lexicon(**content.pop("lexicon")), **content)

    def save(self, path: str | Path) -> None:
        names = ("boundary", "letters", "min_word_len", "min_morph_len")
        settings = {name: getattr(self, name) for name in names}
        lexicon = {key: value for key, value in asdict(self.lexicon).items() if key != "words" or value}
        content = {"format_version": _FORMAT_VERSION, **settings, "lexicon": lexicon}
        Path(path).write_text(json.dumps(content, ensure_ascii=False) + "\n", encoding="utf-8")

    def cuts(self, text: str) -> list[int]:
        """The places in `text` at which a morph begins inside a word."""
        return [
            start + cut for start, end in find_cores(text, self.letters) for cut in self._core_cuts(text[start:end])
        ]

    def parts(self, text: str) -> list[str]:
        """`text` in pieces that no token may span. With `boundary=space`, a space opens each new one."""
        cuts = self.cuts(text)
        if not cuts:
            return [text]
        gap = " " if self.boundary == "space" else ""
        return [text[: cuts[0]], *(gap + text[a:b] for a, b in itertools.pairwise([*cuts, len(text)]))]

    def _find_core_cuts(self, core: str) -> tuple[int, ...]:
        table = self.lexicon.words
        if not (self.lexicon.morphs or table) or len(core) < max(self.min_word_len, 2 * self.min_morph_len):
            return ()
        lowered = core.lower()
        cuts = table.get(lowered, []) if table else self._search(lowered)
        if len(lowered) != len(core):
            # "İ" lower-cases to two characters, and the original cannot be cut between them.
            ends = list(itertools.accumulate(len(char.lower()) for char in core))
            cuts = [ends.index(cut) + 1 for cut in cuts if cut in ends]
        shortest = min(map(operator.sub, [*cuts, len(core)], [0, *cuts]))
        return tuple(cuts) if shortest >= self.min_morph_len else ()

    def attach(self, tokenizer: Tokenizer) -> None:
        """Make `tokenizer` segment what it encodes. It can then no longer be serialised."""
        steps: list[Any]
        if self.boundary == "space":
            steps = [normalizers.Normalizer.custom(_SpaceAtCuts(self)), tokenizer.normalizer]
            tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
        else:
            splitter = _SplitAtCuts(self, normalized=tokenizer.normalizer is not None)
            steps = [pre_tokenizers.PreTokenizer.custom(splitter), tokenizer.pre_tokenizer]
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence([step for step in steps if step is not None])


@dataclass(frozen=True)
class _SplitAtCuts:
    segmenter: Segmenter
    normalized: bool

    def pre_tokenize(self, text: PreTokenizedString) -> None:
        text.split(self._split)

    def _split(self, _: int, section: NormalizedString) -> list[NormalizedString]:
        # SentencePiece's normalizers have turned spaces into "▁" by now.
        text = section.normalized.replace("▁", " ") if self.normalized else section.normalized
        return list(_slices(section, self.segmenter.cuts(text), len(text)))


def _slices(text: Any, cuts: list[int], length: int) -> Iterator[NormalizedString]:
    """Halves first, because each slice walks its string from the start."""
    if not cuts:
        yield text
        return
    middle = len(cuts) // 2
    cut = cuts[middle]
    yield from _slices(text[0:cut], cuts[:middle], cut)
    yield from _slices(text[cut:length], [later - cut for later in cuts[middle + 1 :]], length - cut)


@dataclass(frozen=True)
class _SpaceAtCuts:
    segmenter: Segmenter

    def normalize(self, section: NormalizedString) -> None:
        # Nothing can be inserted by position without losing the offsets. So the letter after each cut
        # becomes a character that the text lacks, and that is replaced by a space and the letter.
        chars = list(section.normalized)
        present = set(chars)
        unused = (chr(code) for code in range(0x10FFFD, 0xFFFF, -1) if chr(code) not in present)
        stand_ins: dict[str, str] = {}
        for cut in self.segmenter.cuts(section.normalized):
            if chars[cut] not in stand_ins:
                stand_ins[chars[cut]] = next(unused)
            chars[cut] = stand_ins[chars[cut]]
        if stand_ins:
            marked = iter(chars)
            section.map(lambda _: next(marked))
            for letter, stand_in in stand_ins.items():
                section.replace(stand_in, f" {letter}")
