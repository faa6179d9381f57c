"""What a user is told of a corpus: its files, its sizes and cuts, and what is wrong with it."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import regex
from rich import box
from rich.table import Table
from tokenizers import Tokenizer

from babylm.console import caution, console, note, printable
from babylm.corpus.files import listed
from babylm.corpus.scanning import Scan
from babylm.corpus.sources import Corpus, Source
from babylm.corpus.survey import Survey
from babylm.data.preparation import Prepared
from babylm.data.store import SourceStats, TokenStore
from babylm.tokenization.blocks import blocks
from babylm.tokenization.folder import read_parts
from babylm.tokenization.segmenter import MAX_CORE_LEN, Segmenter

# What is said of a corpus before any long work: its files, and what makes its metrics mean less.

MOST_ROWS = 20
FEW_WORDS = 500
_LINE_CHARS = 60
# Talk repeats its short lines by nature, but hardly ever a whole passage.
_HIGH_LINE_OVERLAP = 0.2
_HIGH_PASSAGE_OVERLAP = 0.05


def words_of(sources: Sequence[Source]) -> int:
    return sum(source.words for source in sources)


def list_files(corpus: Corpus) -> None:
    total, trained = _words(corpus.train_files), words_of(corpus.train)
    use = f", of which {trained:,} are trained on" if trained < total else ""
    held_out = "" if corpus.valid_files else f" and {words_of(corpus.valid):,} held out"
    note(f"data.train: {total:,} words in {_files(corpus.train_files)}{use}{held_out}")
    _list(corpus.train_files)
    if corpus.valid_files:
        note(f"data.valid: {_words(corpus.valid_files):,} words in {_files(corpus.valid_files)}")
        _list(corpus.valid_files)


def _words(scans: Sequence[Scan]) -> int:
    return sum(int(scan.words.sum()) for scan in scans)


def _files(scans: Sequence[Scan]) -> str:
    return f"{len(scans):,} file{'s' * (len(scans) != 1)}"


def _list(scans: Sequence[Scan]) -> None:
    # By suffix too, so that an odd file does not hide among thousands.
    groups: defaultdict[Path, list[Scan]] = defaultdict(list)
    for scan in scans:
        suffix = scan.path.suffix if scan.path.suffix[1:].isalpha() else ""
        groups[scan.path if len(scans) <= MOST_ROWS else scan.path.with_name(f"*{suffix}")].append(scan)
    rows = [(f"{name} ({_files(group)})" if group[1:] else str(group[0].path), group) for name, group in groups.items()]
    if len(rows) > MOST_ROWS:
        rows.sort(key=lambda row: -_words(row[1]))
        rest = [scan for _, group in rows[MOST_ROWS - 1 :] for scan in group]
        rows[MOST_ROWS - 1 :] = [(f"{_files(rest)} elsewhere", rest)]
    width = max(len(name) for name, _ in rows)
    for name, group in rows:
        line = group[0].first_line()
        opening = line[:_LINE_CHARS].expandtabs(1) + "…" * (len(line) > _LINE_CHARS)
        options = group[0].options
        column = "" if options.form(group[0].path) in (None, "chat") else f"column {options.text_field}: "
        note(f"{_words(group):>13,}  {name:<{width}}  {column}{opening}")


def judge_validation(corpus: Corpus, found: Survey) -> None:
    shared = (
        f"{found.shared_lines / found.valid_lines:.1%} of the validation lines are also in data.train "
        f"({found.shared_lines:,} of {found.valid_lines:,}: {found.line_overlap:.1%} of the text), "
        f"as are {found.passage_overlap:.1%} of its longer passages"
    )
    if found.line_overlap >= _HIGH_LINE_OVERLAP or found.passage_overlap >= _HIGH_PASSAGE_OVERLAP:
        caution(f"{shared}. Validation will look too good. Remove the repeats, or set data.valid to other text.")
    else:
        note(f"{shared}.")
    if (words := words_of(corpus.valid)) < FEW_WORDS:
        fix = "Add text to data.valid" if corpus.valid_files else "Raise data.valid_share, or set data.valid"
        caution(f"the validation text has only {words:,} words, so its metrics are mostly chance. {fix}.")


def judge_training(corpus: Corpus, found: Survey) -> None:
    if found.repeated:
        names = listed((corpus.train[place].name for place in found.repeated), 8)
        caution(f"most of each of these sources is also in another, and so is trained on more than once: {names}.")
    if unmeasured := sorted({s.scan.language for s in corpus.train if s.scan.language} - {*corpus.valid_languages}):
        caution(f"the validation text has nothing in {', '.join(unmeasured)}, which so has no metrics of its own.")


# A look at prepared text before training: its sizes, its cuts, and what it shares with the evaluation.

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


def show_removed(counts: Mapping[str, Any], file: Path) -> None:
    keys = ("sentences", "matches", "removed", "tokens", "unused", "repeated")
    table = _table("Source", "Sentences", "Matches", "Removed", "Tokens", "Unused", "Repeated")
    for source in sorted(counts["sources"], key=lambda source: -source["tokens"])[:MOST_ROWS]:
        table.add_row(printable(source["name"]), *(f"{source[key]:,}" for key in keys))
    table.add_section()
    table.add_row("All", *(f"{sum(source[key] for source in counts['sources']):,}" for key in keys))
    console.print("", table, sep="\n")
    note("The removed tokens are made up from unused text, and then by repeating text.")
    note("\n".join([f"\nSome of what goes (all is in {file}):", *(f"  {text[:150]}" for text in counts["examples"])]))


def show_language(before: TokenStore, prepared: Prepared) -> None:
    backend, lines = read_parts(prepared.tokenizer_folder)[0], len(before.line_starts) - 1
    note("\nSome lines before and after the transform:")
    for line in sorted({lines // 4, lines // 2, 3 * lines // 4}):
        for store in (before, prepared.train):
            tokens = store.tokens[store.line_starts[line] : store.line_starts[line + 1]][:40].tolist()
            note("  " + "|".join(backend.decode([token], skip_special_tokens=False).strip() for token in tokens))
