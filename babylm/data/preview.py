"""A look at prepared text before training: its sizes, its cuts, and what it shares with the evaluation."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import regex
from rich import box
from rich.table import Table
from tokenizers import Tokenizer

from babylm.console import console, note, printable
from babylm.corpus.sources import Source
from babylm.data.overview import MOST_ROWS
from babylm.data.preparation import Prepared
from babylm.data.store import SourceStats
from babylm.tokenization.blocks import blocks
from babylm.tokenization.folder import read_parts
from babylm.tokenization.segmenter import MAX_CORE_LEN, Segmenter

_SAMPLED_SOURCES = 8
_SAMPLED_LINES = 2
_SAMPLE_CHARS = 72


def _table(first: str, *numbers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 0, 0, 1))
    table.add_column(first, overflow="fold")
    for header in numbers:
        table.add_column(header, justify="right", no_wrap=True)
    return table


def show_sizes(prepared: Prepared, shares: Sequence[float]) -> None:
    """`shares` holds each training source's share of an epoch."""
    table = _table("Source", "Lines", "Words", "Tokens", "Tokens/word", "Share")

    def add(name: str, sources: Sequence[SourceStats], share: str = "") -> None:
        lines, words, tokens = (sum(getattr(s, key) for s in sources) for key in ("lines", "words", "tokens"))
        per_word = f"{tokens / max(words, 1):.2f}"
        table.add_row(printable(name), f"{lines:,}", f"{words:,}", f"{tokens:,}", per_word, share)

    groups: defaultdict[str, list[int]] = defaultdict(list)
    for place, source in enumerate(trained := prepared.train.sources):
        folder = source.name[: source.name.find("/") + 1]
        groups[source.name if len(trained) <= MOST_ROWS else f"{folder}*"].append(place)
    for name, places in groups.items():
        add(name, [trained[place] for place in places], f"{sum(shares[place] for place in places):.1%}")
    table.add_section()
    add("Training", prepared.train.sources, f"{sum(shares):.1%}")
    add("Validation", prepared.valid.sources)
    console.print(table)
    used = int((prepared.train.counts > 0).sum())
    note(f"\nShare is of an epoch, after mixing. Training uses {used:,} of {prepared.vocabulary.size:,} ids.")


def show_cuts(prepared: Prepared, sources: Sequence[Source]) -> None:
    backend, segmenter = read_parts(prepared.tokenizer_folder)
    if segmenter:
        segmenter.attach(backend)
    note(f"\nLines as they are cut ({'| between morphs, ' if segmenter else ''}· between tokens):")
    for source in sources[:_SAMPLED_SOURCES]:
        note(f"  {source.name}")
        for line in _samples(source):
            note(f"    {_marked(line, backend, segmenter)}")
    if segmenter:
        count = _count_too_long(sources, segmenter.letters)
        note(f"\nWords of over {MAX_CORE_LEN} letters, which skip Morfessor: {count:,}")


def _count_too_long(sources: Sequence[Source], letters: str) -> int:
    """Words that are one run of letters, as Morfessor wants them, and only too long."""
    letter = "A-Za-z" if letters == "ascii" else r"\p{L}\p{M}"
    too_long = regex.compile(f"[^{letter}]*+[{letter}]{{{MAX_CORE_LEN + 1},}}+[^{letter}]*+")
    lines = (line for source in sources for line in source.lines() if len(line) > MAX_CORE_LEN)
    words = (word for block in blocks(lines) for word in " ".join(block.lines).split() if len(word) > MAX_CORE_LEN)
    return sum(map(bool, map(too_long.fullmatch, words)))


def _samples(source: Source) -> list[str]:
    """Lines from near the start, though past the titles, and long enough to show something."""
    openings = [line[: _SAMPLE_CHARS + 1] for line in itertools.islice(source.lines(), 200)]
    lines = [line for line in openings if len(line) > _SAMPLE_CHARS // 2] or openings
    places = {len(lines) * (n + 1) // (_SAMPLED_LINES + 1) for n in range(_SAMPLED_LINES)}
    chosen = [lines[place] for place in sorted(places)]
    return [line.rsplit(" ", 1)[0] if len(line) > _SAMPLE_CHARS else line for line in chosen]


def _marked(line: str, backend: Tokenizer, segmenter: Segmenter | None) -> str:
    offsets = backend.encode(line, add_special_tokens=False).offsets
    signs = {start: "·" for start, _ in offsets if start and " " not in line[start - 1 : start + 1]}
    signs |= dict.fromkeys(segmenter.cuts(line) if segmenter else [], "|")
    return "".join(signs.get(place, "") + char for place, char in enumerate(line))


def show_overlap(tasks: Mapping[str, Sequence[Sequence[str]]], sources: Sequence[Source]) -> None:
    """`tasks` holds each task's items: their sentences, the right one first."""
    found = find_verbatim((sentence for items in tasks.values() for item in items for sentence in item), sources)
    note("\nEvaluation sentences that occur verbatim in the training text:")
    table = _table("Task", "Right sentences", "Wrong sentences")
    for name, items in tasks.items():
        kinds = [item[0] for item in items], [sentence for item in items for sentence in item[1:]]
        table.add_row(printable(name), *(f"{sum(s in found for s in kind):,} of {len(kind):,}" for kind in kinds))
    console.print(table)


# Finds given sentences in a corpus.

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_ITEM = re.compile(r"[^\W\u3040-\u9fff]+|\S")
_OPENING = 3


def find_verbatim(sentences: Iterable[str], sources: Sequence[Source]) -> set[str]:
    """Those that occur with the same words, case and punctuation. Spacing and line breaks may differ."""
    wanted: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for sentence in set(sentences):
        if key := tuple(_ITEM.findall(unicodedata.normalize("NFC", sentence))):
            wanted[key].append(sentence)
    lengths: defaultdict[tuple[str, ...], set[int]] = defaultdict(set)
    for key in wanted:
        lengths[key[:_OPENING]].add(len(key))
    opening_sizes, longest = set(map(len, lengths)), max(map(len, wanted), default=1)

    found: set[str] = set()
    for source in sources:
        items: list[str] = []
        for block in blocks(source.lines()):
            items = items[-longest:] + _ITEM.findall(" ".join(block.lines))
            for size in opening_sizes:
                openings = zip(*(items[shift:] for shift in range(size)), strict=False)
                for start in itertools.compress(itertools.count(), map(lengths.__contains__, openings)):
                    for length in lengths[tuple(items[start : start + size])]:
                        found.update(wanted.get(tuple(items[start : start + length]), ()))
    return found
