"""The training and validation text that the `data.*` settings stand for."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, compress, groupby
from operator import itemgetter
from pathlib import Path
from typing import Literal

import numpy as np

from babylm.cache import cached, fingerprint
from babylm.console import note, warn
from babylm.corpus.finding import find_files
from babylm.corpus.hub import download_dataset
from babylm.corpus.reading import MAX_LINE_BYTES, ReadOptions, require_file
from babylm.corpus.sampling import hold_out, keep_budget
from babylm.corpus.scanning import Scan, pieces, require_unchanged, scan, text_batches
from babylm.errors import require
from babylm.hub import is_hub_id


@dataclass(frozen=True)
class CorpusSettings:
    """The `data.*` keys that choose text. `name` is "demo" or a Hub data set, and yields to `train`."""

    name: str = "demo"
    train: str | Path | list[str | Path] | None = None
    valid: str | Path | list[str | Path] | None = None
    encoding: str | None = None
    text_field: str = "text"
    max_line_bytes: int = MAX_LINE_BYTES
    max_words: int | None = None
    sample_seed: int = 0
    valid_share: float = 0.02
    rules: Literal[1, 2] = 2

    def __post_init__(self) -> None:
        self.read_options()
        require(
            self.name == "demo" or is_hub_id(self.name, needs_owner=True),
            f"data.name={self.name} is neither demo nor a Hub data set (owner/name). Files go in data.train.",
        )
        require(
            self.max_words is None or self.max_words > 0,
            f"data.max_words={self.max_words} must be positive, or null for all the text.",
        )
        require(0 < self.valid_share <= 0.5, f"data.valid_share={self.valid_share} must be in (0, 0.5].")

    def read_options(self) -> ReadOptions:
        return ReadOptions(self.encoding, self.text_field, self.max_line_bytes)


class Source:
    """A file's text, or the chosen part of it. The fingerprint is of that text, however it is saved."""

    def __init__(self, name: str, scanned: Scan, chosen: np.ndarray | None = None) -> None:
        self.name = name
        self.words = int((scanned.words if chosen is None else scanned.words[chosen]).sum())
        self._scan = scanned
        self._chosen = None if chosen is None or chosen.all() else chosen
        choice = None if self._chosen is None else hashlib.sha256(self._chosen.tobytes()).hexdigest()
        self.fingerprint = fingerprint(scanned.text_digest, choice)

    def lines(self) -> Iterator[str]:
        """The stripped, non-empty lines, read anew at each call."""
        return chain.from_iterable(self._batches())

    def _batches(self) -> Iterator[list[str]]:
        scanned, length, done = self._scan, self._scan.piece_length, 0
        for lines in text_batches(scanned.path, scanned.options):
            if self._chosen is None:
                yield lines
            elif max(map(len, lines)) <= length:
                yield list(compress(lines, self._chosen[done : done + len(lines)].tolist()))
                done += len(lines)
            else:
                for line in lines:
                    parts = list(pieces(line, length))
                    yield _joined(parts, self._chosen[done : done + len(parts)].tolist())
                    done += len(parts)
        require_unchanged(scanned.path, scanned.file_digest)


def _joined(parts: list[str], chosen: list[bool]) -> list[str]:
    """Each unbroken stretch of chosen parts as a line."""
    stretches = groupby(zip(parts, chosen, strict=False), key=itemgetter(1))
    lines = ("".join(part for part, _ in stretch).strip() for taken, stretch in stretches if taken)
    return list(filter(None, lines))


@dataclass(frozen=True)
class Corpus:
    train: list[Source]
    valid: list[Source]
    eval_data: Path | None = None


def load_corpus(settings: CorpusSettings, cache_root: Path) -> Corpus:
    """Find and check every file, hold out validation text if none is named, and apply the word budget."""
    valid_files = [] if settings.valid is None else find_files(settings.valid, "data.valid")
    eval_data = None
    if settings.train is not None:
        train_files = find_files(settings.train, "data.train")
    elif settings.name == "demo":
        demo = _demo(cache_root)
        train_files, eval_data = find_files(demo / "train", "data.train"), demo / "pairs"
        valid_files = valid_files or find_files(demo / "valid", "data.valid")
    else:
        folder = download_dataset(settings.name, ["*.train.txt", "*.train"], cache_root, "data.train")
        train_files = sorted(path for path in folder.rglob("*.train*") if path.is_file())
    for path in train_files + valid_files:
        require_file(path)

    options = settings.read_options()
    scans = [scan(path, options, cache_root) for path in train_files]
    if valid_files:
        valid_scans = [scan(path, options, cache_root) for path in valid_files]
        _warn_of_overlap(scans, valid_scans)
        valid = list(map(Source, _names(valid_scans), valid_scans))
        chosen = [np.ones(len(scanned.words), dtype=bool) for scanned in scans]
    else:
        held_out = hold_out(scans, settings.valid_share)
        valid, chosen = _sources(scans, held_out), [~mask for mask in held_out]
    if settings.max_words is not None:
        chosen = keep_budget(scans, chosen, settings.max_words, settings.sample_seed)
        if left_out := sum(not mask.any() for mask in chosen):
            note(f"data.max_words={settings.max_words} leaves no line of {left_out} of {len(scans)} sources.")
    return Corpus(_sources(scans, chosen), valid, eval_data)


def _demo(cache_root: Path) -> Path:
    from babylm.corpus.demo import DEMO_VERSION, write_demo

    return cached(cache_root, "demo", fingerprint(DEMO_VERSION), write_demo)


def _names(scans: list[Scan]) -> list[str]:
    """The paths below the folder that they share, which stay the same when it moves."""
    paths = [Path(os.path.abspath(scanned.path)) for scanned in scans]
    shared = os.path.commonpath([path.parent for path in paths])
    return [os.fsencode(path.relative_to(shared).as_posix()).decode(errors="replace") for path in paths]


def _sources(scans: list[Scan], masks: list[np.ndarray]) -> list[Source]:
    named = zip(_names(scans), scans, masks, strict=True)
    return [Source(name, scanned, mask) for name, scanned, mask in named if mask.any()]


def _warn_of_overlap(train: list[Scan], valid: list[Scan]) -> None:
    trained_on = {scanned.text_digest for scanned in train}
    for scanned in valid:
        if scanned.text_digest in trained_on:
            warn(f"the text of {scanned.path} is also in data.train, so validation will look too good.")
