"""The group `transform`: Kallini et al.'s (2024) impossible languages, as orders of each sentence's tokens."""

import shutil
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import NonNegativeInt, PositiveInt
from tokenizers import AddedToken, Tokenizer

from babylm.cache import cached, fingerprint
from babylm.console import note
from babylm.corpus.sentences import sentence_starts
from babylm.corpus.sources import Source
from babylm.data.store import LINE_START, WORD_COUNT, CorpusStore, DerivedStore, Encoded, write_store
from babylm.errors import require
from babylm.seeds import generator
from babylm.tokenization.folder import FOLDER_VERSION, read_vocabulary, tokenizer_fingerprint, write_vocabulary

_FORMAT_VERSION = 1
# In an order, the place of a new token, which the vocabulary gains under this name.
MARKER, MARKER_TOKEN = -1, "<rev>"


class Transform:
    """A subclass gives `order`, or `orders` to treat many sentences at once."""

    uses_marker: ClassVar[bool] = False

    def order(self, tokens: np.ndarray, rng: np.random.Generator) -> Sequence[int] | np.ndarray:
        """The indices of a sentence's `tokens` in their new order: each once, and MARKER wherever one is to stand."""
        raise NotImplementedError

    def orders(self, sentences: np.ndarray, rng: np.random.Generator) -> Sequence[Any] | np.ndarray:
        """`order` for each row of `sentences`, [count, length]."""
        return [self.order(tokens, rng) for tokens in sentences]


class _ByLength(Transform):
    """Sentences of equal length get the same order."""

    def orders(self, sentences: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.tile(self.order(sentences[0], rng), (len(sentences), 1))


class ShuffleRandom(Transform):
    def orders(self, sentences: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.random(sentences.shape).argsort(axis=1)


class ShuffleFixed(_ByLength):
    def __init__(self, seed: NonNegativeInt = 21) -> None:
        self.seed = seed

    def order(self, tokens: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.random.default_rng(self.seed).permutation(len(tokens))


class ShuffleLocal(_ByLength):
    def __init__(self, window: PositiveInt = 3, seed: NonNegativeInt = 0) -> None:
        self.window, self.seed = window, seed

    def order(self, tokens: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        whole, rest = divmod(len(tokens), self.window)
        block, last = (np.random.default_rng(self.seed).permutation(size) for size in (self.window, rest))
        return np.append((self.window * np.arange(whole)[:, None] + block).ravel(), self.window * whole + last)


class EvenOdd(_ByLength):
    def order(self, tokens: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.append(np.arange(0, len(tokens), 2), np.arange(1, len(tokens), 2))


class Marker(Transform):
    """The control of the two reversals. All three put the marker into the same gaps."""

    uses_marker = True

    def orders(self, sentences: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        count, length = sentences.shape
        gaps, places = (rng.random((count, 1)) * (length + 1)).astype(np.int64), np.arange(length + 1)
        return np.where(places == gaps, MARKER, places - (places > gaps))


class ReversePartial(Marker):
    def orders(self, sentences: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        marked = super().orders(sentences, rng)
        gaps, places = marked.argmin(axis=1)[:, None], np.arange(marked.shape[1])
        return np.where(places > gaps, sentences.shape[1] + gaps - places, marked)


class ReverseFull(Marker):
    def orders(self, sentences: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return super().orders(sentences, rng)[:, ::-1]


def _checked_orders(
    transform: Transform, sentences: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The orders one after another, and the length of each."""
    found, (count, length) = transform.orders(sentences, rng), sentences.shape
    name = type(transform).__name__
    require(len(found) == count and not any(own is None for own in found[:1]), f"{name}.order should return indices.")
    flat = found.ravel() if isinstance(found, np.ndarray) else np.concatenate(found)
    sizes = np.full(count, len(found[0])) if isinstance(found, np.ndarray) else np.array([len(own) for own in found])
    is_valid = (
        flat.dtype.kind in "iu" and flat.min(initial=0) >= -transform.uses_marker and flat.max(initial=0) < length
    )
    places = (np.repeat(np.arange(count) * length, sizes) + flat)[flat >= 0] if is_valid else np.zeros(0, int)
    require(
        is_valid and (np.bincount(places, minlength=count * length) == 1).all(),
        f"{name}.order should return each index of a sentence's {length} tokens once. To put in MARKER, set "
        "uses_marker = True.",
    )
    return flat, sizes


def _reordered(
    transform: Transform, tokens: np.ndarray, edges: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For sentences between `edges`: the new stream as indices into `tokens` or MARKER, and its edges."""
    lengths, sizes, groups = np.diff(edges), np.zeros(len(edges) - 1, np.int64), []
    by_length = np.argsort(lengths, kind="stable")
    for members in np.split(by_length, np.flatnonzero(np.diff(lengths[by_length])) + 1):
        if length := lengths[members[0]]:
            flat, sizes[members] = _checked_orders(transform, tokens[edges[members, None] + np.arange(length)], rng)
            groups.append((members, flat))
    new_edges = np.append(0, sizes.cumsum())
    order = np.empty(new_edges[-1], np.int64)
    for members, flat in groups:
        own = sizes[members]
        places = np.repeat(new_edges[members] - own.cumsum() + own, own) + np.arange(len(flat))
        order[places] = np.where(flat < 0, MARKER, flat + np.repeat(edges[members], own))
    return order, new_edges


@dataclass(frozen=True)
class Language:
    """A transform, with the `record` from which an export builds it again: its class, arguments and code."""

    transform: Transform
    record: dict[str, Any]

    def order_of(self, text: str, ids: Sequence[int], starts: Sequence[int]) -> list[int]:
        """For a test item whose tokens begin at the characters `starts`."""
        edges, order = [*(bisect_left(starts, start) for start in sentence_starts(text)), len(ids)], []
        for first, end in pairwise(edges):
            if first < end:
                # The sentences of a minimal pair mostly share these two tokens, and then their luck too.
                rng = generator("item", ids[first], ids[end - 1])
                flat = _checked_orders(self.transform, np.array([ids[first:end]]), rng)[0].tolist()
                order += [MARKER if index < 0 else index + first for index in flat]
        return order

    def tokenizer(self, folder: Path, cache_root: Path) -> Path:
        """The tokenizer's cache entry or, if a marker is needed, a copy that has one."""
        if not self.transform.uses_marker or _marker_id(folder) is not None:
            return folder

        def build(draft: Path) -> None:
            shutil.copytree(folder, draft, dirs_exist_ok=True)
            backend, before = Tokenizer.from_file(str(folder / "tokenizer.json")), read_vocabulary(folder)
            backend.add_special_tokens([AddedToken(MARKER_TOKEN, special=True)])
            backend.save(str(draft / "tokenizer.json"))
            marker = _marker_id(draft) or 0
            after = replace(before, size=max(before.size, marker + 1), special_ids=(*before.special_ids, marker))
            write_vocabulary(draft, after)

        key = fingerprint(FOLDER_VERSION, "with a marker", folder.name, tokenizer_fingerprint(folder))
        return cached(cache_root, "tokenizers", key, build).absolute()

    def applied(self, store: CorpusStore, texts: Sequence[Source], label: str, tokenizer: Path) -> DerivedStore:
        """Each token takes its words and bytes along, so they count as in the original text. A marker has none."""

        def stretches(every: Iterator[np.ndarray]) -> Iterator[Encoded]:
            for edges in every:
                part, own = slice(edges[0], edges[-1]), edges - edges[0]
                tokens, marks, widths = store.tokens[part], store.marks[part], store.widths[part]
                order, new_edges = _reordered(self.transform, tokens, own, generator(label, int(edges[0])))
                new_marks = np.where(order < 0, 0, marks[order] & WORD_COUNT).astype(np.uint8)
                is_filled = own[:-1] < own[1:]
                new_marks[new_edges[:-1][is_filled]] |= marks[own[:-1][is_filled]] & LINE_START
                ids = np.where(order < 0, marker, tokens[order].astype(np.int64))
                yield Encoded(ids, new_marks, np.where(order < 0, 0, widths[order]))

        def build(draft: Path) -> None:
            note(f"Transforming the {label} text")
            write_store(draft, by_source(), read_vocabulary(tokenizer).size)

        def by_source() -> Iterator[tuple[str, Iterator[Encoded]]]:
            groups = groupby(store.sentence_edges(), key=itemgetter(0))
            number, group = next(groups)
            for place, source in enumerate(store.sources):
                # A filter may have left nothing of a source.
                yield source.name, stretches(edges for _, edges in (group if number == place else ()))
                number, group = next(groups, (number, group)) if number == place else (number, group)

        marker = _marker_id(tokenizer) or 0
        key = fingerprint(_FORMAT_VERSION, store.folder.name, label, self.record, tokenizer_fingerprint(tokenizer))
        folder = cached(store.cache_root, "stores", key, build)
        return DerivedStore(folder, texts, tokenizer, store.cache_root, [store])


def _marker_id(folder: Path) -> int | None:
    return Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id(MARKER_TOKEN)
