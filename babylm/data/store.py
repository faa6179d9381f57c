"""The token store: a corpus as flat arrays on disk, read by memory map."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import chain, compress, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from babylm.corpus.documents import Annotations, Column, annotate
from babylm.corpus.sentences import Sentences
from babylm.corpus.sources import Source
from babylm.errors import UserError, require
from babylm.files import read_json, write_json
from babylm.tokenization.folder import read_parts

FORMAT_VERSION = 1
LINE_START = 0x80
WORD_COUNT = 0x7F
_BATCH_LINES = 20_000


@dataclass(frozen=True)
class SourceStats:
    name: str
    lines: int
    words: int
    tokens: int


class Encoded(NamedTuple):
    """A stretch of the stream: one entry a token in each array, as in `TokenStore`."""

    tokens: np.ndarray
    marks: np.ndarray
    widths: np.ndarray


class TokenStore:
    """The lines of all sources, one after another, without special tokens or separators.

    tokens: uint16 or uint32 [n].
    line_starts: int64 [lines + 1], indices into `tokens`.
    marks: uint8 [n]. `LINE_START` flags a line's first token; `WORD_COUNT` holds the words that begin here.
    widths: uint8 [n], the UTF-8 bytes of raw text that a token stands for, line breaks included.
    counts: int64 [vocabulary], how often each id occurs.
    bytes_per_word: float64 [sources], if some count their words by bytes. Those with 0 count them by `marks`.
    """

    bytes_per_word: np.ndarray | None = None

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).absolute()
        index = self.folder / "store.json"
        require(index.is_file(), f"{folder} is not a token store: it has no store.json.")
        facts = read_json(index)
        try:
            require(
                facts["format_version"] <= FORMAT_VERSION,
                f"{folder} was written by a newer version of babylm. Upgrade, or prepare the text again.",
            )
            self.sources = [SourceStats(**source) for source in facts["sources"]]
            size = sum(source.tokens for source in self.sources)
            self.tokens = self._map("tokens", facts["dtype"], size)
            self.marks = self._map("marks", "u1", size)
            self.widths = self._map("widths", "u1", size)
            self.line_starts = self._map("line_starts", "<i8", sum(s.lines for s in self.sources) + 1)
            self.counts = np.array(self._map("counts", "<i8", facts["vocab_size"]))
        except (KeyError, TypeError):
            raise UserError(f"{index} is damaged. Prepare the text again.") from None

    def _map(self, name: str, dtype: str, size: int) -> np.ndarray:
        file = self.folder / f"{name}.bin"
        require(
            file.is_file() and file.stat().st_size == size * np.dtype(dtype).itemsize,
            f"{file} is missing or damaged. Prepare the text again.",
        )
        # A plain view, because indexing the memmap subclass is several times slower.
        return np.asarray(np.memmap(file, dtype, mode="r")) if size else np.empty(0, dtype)

    @cached_property
    def _source_ends(self) -> np.ndarray:
        return np.cumsum([source.tokens for source in self.sources])

    def source_at(self, places: np.ndarray) -> np.ndarray:
        """For each index into `tokens`, that of its source."""
        return np.searchsorted(self._source_ends, places, side="right")

    def document_lines(self, blank_lines: bool = False) -> np.ndarray:
        """The numbers of the lines that open a document. Without its text, a store knows only of its sources."""
        return np.unique(np.cumsum([0, *(source.lines for source in self.sources)]))[:-1]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder,)


def write_store(folder: Path, sources: Iterable[tuple[str, Iterable[Encoded]]], vocab_size: int) -> None:
    """Write named streams into an empty folder, a stretch at a time."""
    dtype = "<u2" if vocab_size <= 1 << 16 else "<u4"
    counts = np.zeros(vocab_size, "<i8")
    stats, size = [], 0
    with ExitStack() as stack:
        names = ("tokens", "marks", "widths", "line_starts")
        files = {name: stack.enter_context((folder / f"{name}.bin").open("wb")) for name in names}
        for name, stretches in sources:
            first, lines, words = size, 0, 0
            for tokens, marks, widths in stretches:
                starts = np.flatnonzero(marks & LINE_START) + size
                files["tokens"].write(tokens.astype(dtype).tobytes())
                files["marks"].write(marks.astype("u1").tobytes())
                files["widths"].write(widths.astype("u1").tobytes())
                files["line_starts"].write(starts.astype("<i8").tobytes())
                counts += np.bincount(tokens, minlength=vocab_size)
                size += len(tokens)
                lines += len(starts)
                words += int((marks & WORD_COUNT).sum())
            stats.append(asdict(SourceStats(name, lines, words, size - first)))
        files["line_starts"].write(np.array([size], "<i8").tobytes())
    (folder / "counts.bin").write_bytes(counts.tobytes())
    write_json(
        folder / "store.json",
        {"format_version": FORMAT_VERSION, "dtype": dtype, "vocab_size": vocab_size, "sources": stats},
    )


class Stretch(NamedTuple):
    source: int
    edges: np.ndarray  # int64 [sentences + 1], indices into the store's tokens
    sentences: Sentences


class CorpusStore(TokenStore):
    """Documents and columns are read when they are first asked for, so one store serves every packing."""

    def __init__(self, folder: Path, texts: Sequence[Source], tokenizer_folder: Path, cache_root: Path) -> None:
        super().__init__(folder)
        self.cache_root, self._texts, self._tokenizer_folder = cache_root, texts, tokenizer_folder
        if any(text.scan.bytes_per_word for text in texts):
            self.bytes_per_word = np.array([text.scan.bytes_per_word or 0.0 for text in texts])
            self.sources = [replace(own, words=text.words) for own, text in zip(self.sources, texts, strict=True)]

    def __reduce__(self) -> tuple[Any, ...]:
        """A loader's workers get it without its text, whose index grows with the corpus."""
        counting = (
            {} if self.bytes_per_word is None else {"bytes_per_word": self.bytes_per_word, "sources": self.sources}
        )
        return type(self), (self.folder, (), self._tokenizer_folder, self.cache_root), counting

    def lines(self) -> Iterator[str]:
        kept, lines = self._kept(self._annotations().documents.size), self._all_lines()
        return lines if kept is None else compress(lines, kept)

    def sentences(self) -> Iterator["Stretch"]:
        """The text, about a megabyte at a time, with the tokens at which its sentences begin."""
        line = 0
        for source, lines in self._batches():
            found, firsts = Sentences(lines), self.line_starts[line : line + len(lines) + 1]
            ends = np.cumsum(self.widths[firsts[0] : firsts[-1]], dtype=np.int64)
            own = np.searchsorted(found.line_starts, found.starts, side="right") - 1
            # From the start of its line, since a tokenizer from elsewhere may have lost count of some bytes.
            offsets = np.append(0, ends)[firsts[own] - firsts[0]] + found.starts - found.line_starts[own]
            starts = np.searchsorted(ends, offsets, side="right") + firsts[0]
            starts = np.where(
                found.starts == found.line_starts[own], firsts[own], starts.clip(firsts[own], firsts[own + 1])
            )
            yield Stretch(source, np.append(starts, firsts[-1]), found)
            line += len(lines)

    def sentence_edges(self) -> Iterator[tuple[int, np.ndarray]]:
        """The same without the text."""
        return (stretch[:2] for stretch in self.sentences())

    def _batches(self) -> Iterator[tuple[int, list[str]]]:
        # A tokenizer of bytes loses no line, and finding the lost ones takes a pass.
        backend = read_parts(self._tokenizer_folder)[0]
        if backend.normalizer is None and backend.token_to_id("Ġ") is not None:
            return ((number, lines) for number, text in enumerate(self._texts) for lines in text.batches() if lines)
        lines = self.lines()
        sizes = (
            (n, min(_BATCH_LINES, s.lines - done))
            for n, s in enumerate(self.sources)
            for done in range(0, s.lines, _BATCH_LINES)
        )
        return ((number, list(islice(lines, size))) for number, size in sizes)

    def document_lines(self, blank_lines: bool = False) -> np.ndarray:
        documents = self._of_kept_lines(self._annotations(blank_lines).documents)
        return np.flatnonzero(np.diff(documents, prepend=-1))

    def column(self, column: Column) -> np.ndarray:
        """For each line, the number in this column of its table's row."""
        return self._of_kept_lines(self._annotations(column=column).values)

    def _annotations(self, blank_lines: bool = False, column: Column | None = None) -> Annotations:
        assert self._texts, "a copy of a store has no text"
        return annotate(self._texts, self.cache_root, blank_lines, column)

    def _all_lines(self) -> Iterator[str]:
        return chain.from_iterable(text.lines() for text in self._texts)

    def _of_kept_lines(self, values: np.ndarray) -> np.ndarray:
        kept = self._kept(len(values))
        return values if kept is None else values[kept]

    def _kept(self, lines: int) -> np.ndarray | None:
        """A pretrained tokenizer may have no token for a line, which is then not in the store."""
        if lines == len(self.line_starts) - 1:
            return None
        backend = read_parts(self._tokenizer_folder)[0]
        return np.fromiter((len(backend.encode(line, add_special_tokens=False)) for line in self._all_lines()), bool)


class DerivedStore(CorpusStore):
    """What a filter or a transform has made of `parents`, whose lines are numbered one after another.

    With origins.npy, its lines are parts of theirs. Without, they are the first parent's with the tokens reordered.
    """

    def __init__(
        self,
        folder: Path,
        texts: Sequence[Source],
        tokenizer_folder: Path,
        cache_root: Path,
        parents: Sequence[CorpusStore] = (),
    ) -> None:
        super().__init__(folder, texts, tokenizer_folder, cache_root)
        self._parents = parents

    @property
    def further_texts(self) -> list[Source]:
        """The unused text from which a filter has made up for what it removed."""
        return [text for parent in self._parents[1:] for text in parent._texts]

    @cached_property
    def _origins(self) -> np.ndarray | None:
        return np.load(file) if (file := self.folder / "origins.npy").exists() else None

    def lines(self) -> Iterator[str]:
        if self._origins is None:
            return self._parents[0].lines()
        decode = read_parts(self._tokenizer_folder)[0].decode
        return (decode(self.tokens[start:end].tolist()).strip() for start, end in pairwise(self.line_starts))

    def sentence_edges(self) -> Iterator[tuple[int, np.ndarray]]:
        edges, ends = np.load(self.folder / "sentences.npy", mmap_mode="r"), self._source_ends
        firsts = np.searchsorted(edges, np.append(0, ends))
        for source, (first, last) in enumerate(pairwise(firsts)):
            for start in range(first, last, _BATCH_LINES):
                yield source, np.array(edges[start : min(start + _BATCH_LINES, last) + 1])

    def document_lines(self, blank_lines: bool = False) -> np.ndarray:
        opens = [np.isin(np.arange(len(p.line_starts) - 1), p.document_lines(blank_lines)) for p in self._parents]
        return np.flatnonzero(np.diff(self._of_parents(np.cumsum(np.concatenate(opens))), prepend=-1))

    def column(self, column: Column) -> np.ndarray:
        return self._of_parents(np.concatenate([parent.column(column) for parent in self._parents]))

    def _of_parents(self, values: np.ndarray) -> np.ndarray:
        return values if self._origins is None else values[self._origins]


class Reordered(TokenStore):
    """`store` with its lines in `order`, which keeps each among those of its source. No token is copied."""

    def __init__(self, store: TokenStore, order: np.ndarray) -> None:
        self._store, self._order = store, order
        self.folder, self.sources, self.counts = store.folder, store.sources, store.counts
        self.bytes_per_word = store.bytes_per_word
        self.line_starts = np.append(0, np.cumsum(np.diff(store.line_starts)[order]))
        shifts = store.line_starts[order] - self.line_starts[:-1]
        views: list[Any] = [
            _View(array, self.line_starts, shifts) for array in (store.tokens, store.marks, store.widths)
        ]
        self.tokens, self.marks, self.widths = views

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._store, self._order)

    def document_lines(self, blank_lines: bool = False) -> np.ndarray:
        """A line that no longer follows the one before it opens a document too."""
        opened = np.isin(self._order, self._store.document_lines(blank_lines))
        return np.flatnonzero(opened | (np.diff(self._order, prepend=-2) != 1))


class _View:
    def __init__(self, array: np.ndarray, line_starts: np.ndarray, shifts: np.ndarray) -> None:
        self._array, self._line_starts, self._shifts = array, line_starts, shifts

    def __len__(self) -> int:
        return len(self._array)

    def take(self, places: np.ndarray, **_: Any) -> np.ndarray:
        places = np.clip(places, 0, len(self) - 1)
        return self._array[places + self._shifts[np.searchsorted(self._line_starts, places, side="right") - 1]]

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return self.take(np.arange(len(self)))
