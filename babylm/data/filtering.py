"""Removes sentences from a token store and makes up for them, so that every condition has as many tokens."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, pairwise
from pathlib import Path
from typing import IO, Annotated, Any

import numpy as np
from pydantic import Field

from babylm.cache import cached, fingerprint
from babylm.console import caution, note
from babylm.corpus.filters import Filter
from babylm.corpus.sentences import Sentences
from babylm.corpus.sources import Corpus, Source
from babylm.data.preparation import Prepared, store_of
from babylm.data.store import LINE_START, WORD_COUNT, CorpusStore, DerivedStore, Encoded, write_store
from babylm.errors import UserError, require
from babylm.files import read_json, write_json
from babylm.seeds import generator
from babylm.tokenization.folder import read_parts

_FORMAT_VERSION = 1
REMOVED, _COUNTS = "removed.txt", "filter.json"
_MOST_REMOVED = 0.5
_EXAMPLES, _AT_ONCE = 8, 20_000
# Sentences are repeated in runs of this many, which keep some of their context.
_RUN = 20
# A sentence's flags. A join is unchecked where the text came in two batches.
_MATCHES, _OPEN, _UNCHECKED = 1, 2, 4


@dataclass(frozen=True)
class Filtering:
    """The section `filter`. `identity` stands for the rule's settings, code and file."""

    rule: Filter
    identity: str
    keep: Annotated[float, Field(ge=0, le=1)] = 0.0
    control: bool = False
    make_up: bool = True
    seed: int = 0

    def require_a_match(self, sources: Sequence[Source]) -> None:
        """Before the tokenizer is trained. It reads only as far as the first."""
        count = 0
        for lines in filter(None, (lines for source in sources for lines in source.batches())):
            if (found := self.rule.among(Sentences(lines))).any():
                return
            count += len(found)
        raise UserError(
            f"the filter matches 0 of the {count:,} training sentences. Check filter.pattern or filter.path."
        )


@dataclass
class _Table:
    """The sentences of some stores, numbered in order. Their tokens are numbered likewise."""

    rule: Filter
    stores: list[CorpusStore] = field(default_factory=list)
    edges: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    flags: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8))
    checked: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    def add(self, store: CorpusStore, copy: IO[str] | None = None) -> list[range]:
        """The numbers of the sentences of each of its sources. `copy` gets their texts, one a line."""
        edges, flags, counts = [self.edges], [self.flags], np.zeros(len(store.sources), np.int64)
        for source, own, sentences in store.sentences():
            edges.append(own[1:] + self.edges[-1])
            flags.append((self.rule.among(sentences) * _MATCHES + sentences.is_open * _OPEN).astype(np.uint8))
            flags[-1][0] |= _UNCHECKED
            counts[source] += len(own) - 1
            if copy:
                copy.write("\n".join(sentences.texts) + "\n")
        bounds = np.cumsum([len(self.flags), *counts]).tolist()
        self.edges, self.flags = np.concatenate(edges), np.concatenate(flags)
        self.stores.append(store)
        return [range(*pair) for pair in pairwise(bounds)]

    def lengths(self, numbers: np.ndarray) -> np.ndarray:
        return self.edges[numbers + 1] - self.edges[numbers]

    def matching(self, numbers: np.ndarray) -> np.ndarray:
        return self.flags[numbers] & _MATCHES > 0

    def read(self, name: str, numbers: np.ndarray) -> np.ndarray:
        """One of the stores' arrays at the tokens of these sentences."""
        lengths = self.lengths(numbers)
        places = np.repeat(self.edges[numbers] - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())
        values = getattr(self.stores[0], name).take(places, mode="clip")
        if (is_later := places >= len(self.stores[0].tokens)).any():
            values[is_later] = getattr(self.stores[1], name)[places[is_later] - len(self.stores[0].tokens)]
        return values

    def without_new_matches(self, numbers: np.ndarray, decoder: Any) -> np.ndarray:
        """Sentences that have become neighbours may match together. The second of two such goes."""
        while self.rule.across_lines and len(numbers) > 1:
            before, after = numbers[:-1], numbers[1:]
            is_new = (after != before + 1) | (self.flags[after] & _UNCHECKED > 0)
            joins = np.flatnonzero(is_new & (self.flags[before] & (_OPEN | _MATCHES) == _OPEN) & ~self.matching(after))
            codes = before[joins].astype(np.int64) << 32 | after[joins]
            joins, codes = (values[~np.isin(codes, self.checked)] for values in (joins, codes))
            hits = np.zeros(len(joins), bool)
            for start in range(0, len(joins), _AT_ONCE):
                both = numbers[joins[start : start + _AT_ONCE, None] + np.arange(2)].ravel()
                tokens, ends = self.read("tokens", both).tolist(), [0, *self.lengths(both).cumsum().tolist()]
                texts = decoder.decode_batch([tokens[first:end] for first, end in pairwise(ends)])
                pairs = [f"{one.strip()} {other.strip()}" for one, other in zip(texts[::2], texts[1::2], strict=True)]
                hits[start : start + _AT_ONCE] = self.rule.find(pairs)
            self.checked = np.append(self.checked, codes[~hits])
            if not hits.any():
                break
            numbers = np.delete(numbers, joins[hits] + 1)
        return numbers

    def up_to(self, numbers: np.ndarray, tokens: int) -> np.ndarray:
        """The first of `numbers` that have so many tokens. Near the end, those that are too long are passed over."""
        lengths = self.lengths(numbers)
        count = int(np.searchsorted(lengths.cumsum(), tokens, side="right"))
        left, more = tokens - int(lengths[:count].sum()), []
        for place, length in enumerate(lengths[count : count + 1000].tolist(), count):
            if 0 < length <= left:
                more.append(place)
                left -= length
        return np.append(numbers[:count], numbers[more])


def filtered(corpus: Corpus, prepared: Prepared, filtering: Filtering, cache_root: Path) -> DerivedStore:
    """`prepared.train` without what the filter removes. Tokenizer and validation text stay as they are."""
    options = [filtering.identity, filtering.keep, filtering.control, filtering.make_up, filtering.seed]
    files = [scan.text_digest for scan in corpus.train_files]
    key = fingerprint(_FORMAT_VERSION, prepared.train.folder.name, prepared.text_fingerprint, files, options)
    folder = cached(cache_root, "stores", key, lambda draft: _build(draft, corpus, prepared, filtering, cache_root))
    counts = read_json(folder / _COUNTS)
    for remark in counts["remarks"]:
        caution(remark)
    total = {
        name: sum(source[name] for source in counts["sources"]) for name in ("removed", "tokens", "unused", "repeated")
    }
    note(
        f"The filter removes {total['removed']:,} sentences{' at random' * filtering.control}, with "
        f"{total['tokens']:,} tokens. Unused text makes up {total['unused']:,}, repeated text {total['repeated']:,}."
    )
    spare = _spare_store(corpus, [source["spare_words"] for source in counts["sources"]], prepared, cache_root)
    parents = [prepared.train, *filter(None, [spare])]
    return DerivedStore(folder, corpus.train, prepared.tokenizer_folder, cache_root, parents)


def filter_counts(store: DerivedStore) -> dict[str, Any]:
    """What was removed and made up in each of the `sources`, and some `examples`."""
    return read_json(store.folder / _COUNTS)


def _spare_store(corpus: Corpus, words: Sequence[float], prepared: Prepared, cache_root: Path) -> CorpusStore | None:
    sources = [
        spare for source, own in zip(corpus.train, words, strict=True) if own and (spare := corpus.unused(source, own))
    ]
    return store_of(sources, "spare", prepared.tokenizer_folder, cache_root) if sources else None


def _build(draft: Path, corpus: Corpus, prepared: Prepared, filtering: Filtering, cache_root: Path) -> None:
    note("Filtering the training text")
    table, decoder, store = _Table(filtering.rule), read_parts(prepared.tokenizer_folder)[0], prepared.train
    # On disk, since cutting the text a second time would take longer.
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n", dir=draft) as texts:
        own = [np.arange(each.start, each.stop, dtype=np.int32) for each in table.add(store, texts)]
        gone = _removed(table, own, filtering, decoder)
        texts.seek(0)
        examples = _write_removed(draft / REMOVED, compress(texts, gone.tobytes()), int(gone.sum()))
    counts: list[dict[str, Any]] = []
    for source, stats, numbers in zip(corpus.train, store.sources, own, strict=True):
        tokens, matches = int(table.lengths(numbers[gone[numbers]]).sum()), table.matching(numbers)
        # The spare text has its share of matches too.
        clean = max(0.1, 1 - table.lengths(numbers[matches]).sum() / max(1, stats.tokens))
        spare = (
            int(1.3 * source.words * tokens / max(1, stats.tokens) / clean) + 200 if tokens and filtering.make_up else 0
        )
        counts.append(
            {"name": source.name, "sentences": len(numbers), "matches": int(matches.sum()), "spare_words": spare}
            | {"removed": int(gone[numbers].sum()), "tokens": tokens, "unused": 0, "repeated": 0}
        )
    remarks = list(filter(None, [filtering.rule.remark()]))
    chosen = [numbers[~gone[numbers]] for numbers in own]
    if filtering.make_up:
        spare_store = _spare_store(corpus, [each["spare_words"] for each in counts], prepared, cache_root)
        names = [source.name for source in spare_store.sources] if spare_store else []
        unused = dict(zip(names, table.add(spare_store), strict=True)) if spare_store else {}
        chosen = _made_up(
            table, chosen, [unused.get(each["name"], range(0)) for each in counts], counts, filtering, decoder
        )
    _write(draft, table, chosen, prepared)
    write_json(draft / _COUNTS, {"sources": counts, "examples": examples, "remarks": remarks})


def _removed(table: _Table, own: Sequence[np.ndarray], filtering: Filtering, decoder: Any) -> np.ndarray:
    """A mask of the sentences that go."""
    gone, rng = table.flags & _MATCHES > 0, generator("filter", filtering.seed)
    matches = np.flatnonzero(gone)
    tokens, total = int(table.lengths(matches).sum()), int(table.edges[-1])
    require(
        tokens <= _MOST_REMOVED * total,
        f"the filter matches most of the text: {len(matches):,} of {len(gone):,} sentences, with {tokens:,} of "
        f"{total:,} tokens. Too little would be left to make up for that. Narrow filter.pattern or filter.path.",
    )
    # From one order, so that a larger dose holds a smaller one.
    gone[rng.permutation(matches)[: round(filtering.keep * len(matches))]] = False
    kept = table.without_new_matches(np.flatnonzero(~gone), decoder)
    gone[:] = True
    gone[kept] = False
    if not filtering.control:
        return gone
    # Among the other sentences, so that the control keeps every instance of the construction.
    control, owed = np.zeros_like(gone), 0
    for numbers in sorted(own, key=len):
        owed += int(table.lengths(numbers[gone[numbers]]).sum())
        taken = table.up_to(rng.permutation(numbers[~table.matching(numbers)]), owed)
        control[taken], owed = True, owed - int(table.lengths(taken).sum())
    return control


def _made_up(
    table: _Table,
    kept: Sequence[np.ndarray],
    unused: Sequence[range],
    counts: Sequence[dict[str, Any]],
    filtering: Filtering,
    decoder: Any,
) -> list[np.ndarray]:
    """Each source's sentences, and then as many tokens without a match as it has lost."""
    chosen, owed, rng = list(kept), 0, generator("make up", filtering.seed)
    # What a source cannot make up falls to a larger one.
    for source in sorted(range(len(kept)), key=lambda source: len(kept[source])):
        if not (owed := owed + counts[source]["tokens"]):
            continue
        fresh = np.arange(unused[source].start, unused[source].stop, dtype=np.int32)
        fresh, clean = (numbers[~table.matching(numbers)] for numbers in (fresh, kept[source]))
        runs = np.argsort(rng.permutation(len(clean) // _RUN + 1)[np.arange(len(clean)) // _RUN], kind="stable")
        times = min(10, owed // max(1, int(table.lengths(clean).sum())) + 2)
        offered = np.concatenate([fresh, np.tile(clean[runs], times)])
        offered = offered[: np.searchsorted(table.lengths(offered).cumsum(), 1.2 * owed) + 1000]
        last = kept[source][-1:]
        offered = table.without_new_matches(np.append(last, offered), decoder)[len(last) :]
        added = table.without_new_matches(np.append(last, table.up_to(offered, owed)), decoder)[len(last) :]
        lengths, is_fresh = table.lengths(added), (added >= unused[source].start) & (added < unused[source].stop)
        counts[source].update(unused=int(lengths[is_fresh].sum()), repeated=int(lengths[~is_fresh].sum()))
        chosen[source], owed = np.append(kept[source], added), owed - int(lengths.sum())
    if not filtering.control:
        # A row may run from the end of one source into the next.
        last = np.zeros(0, np.int32)
        for source, numbers in enumerate(chosen):
            opening = table.without_new_matches(np.append(last, numbers[:_RUN]), decoder)[len(last) :]
            chosen[source] = np.append(opening, numbers[_RUN:])
            last = chosen[source][-1:] if len(chosen[source]) else last
    return chosen


def _write(folder: Path, table: _Table, chosen: Sequence[np.ndarray], prepared: Prepared) -> None:
    shifts = np.cumsum([0, *(len(store.tokens) for store in table.stores)])
    line_starts = np.concatenate(
        [store.line_starts[:-1] + shift for store, shift in zip(table.stores, shifts, strict=False)]
    )
    origins, lengths = [], []

    def stretches(numbers: np.ndarray) -> Iterator[Encoded]:
        numbers, line, number = numbers[table.lengths(numbers) > 0], -1, -1
        for start in range(0, len(numbers), _AT_ONCE):
            part = numbers[start : start + _AT_ONCE]
            lines, sizes = np.searchsorted(line_starts, table.edges[part], side="right") - 1, table.lengths(part)
            opens = (np.diff(lines, prepend=line) != 0) | (np.diff(part, prepend=number) <= 0)
            marks = table.read("marks", part) & WORD_COUNT
            marks[(sizes.cumsum() - sizes)[opens]] |= LINE_START
            origins.append(lines[opens].astype(np.int32))
            lengths.append(sizes.astype(np.int32))
            line, number = lines[-1], part[-1]
            yield Encoded(table.read("tokens", part), marks, table.read("widths", part))

    named = zip((source.name for source in prepared.train.sources), map(stretches, chosen), strict=True)
    write_store(folder, named, prepared.vocabulary.size)
    np.save(folder / "origins.npy", np.concatenate(origins))
    np.save(folder / "sentences.npy", np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int64))


def _write_removed(path: Path, lines: Iterable[str], count: int) -> list[str]:
    """Returns some from all over the text."""
    shown, examples = set(np.linspace(0, count - 1, _EXAMPLES).astype(int).tolist()), []
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, line in enumerate(lines):
            file.write(line)
            examples += [line[:-1]] * (number in shown)
    return examples
