"""The training and validation text that the `data.*` settings stand for."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, groupby
from operator import itemgetter
from pathlib import Path
from typing import Literal

import numpy as np

from babylm.cache import cached, fingerprint
from babylm.console import caution, note, warn
from babylm.corpus.files import Paths, entries_of, find_files, listed, without_copies
from babylm.corpus.hub import download_dataset, downloaded_commit
from babylm.corpus.languages import Language, Mixture, with_unspaced_by_bytes
from babylm.corpus.reading import MAX_LINE_BYTES, require_file
from babylm.corpus.sampling import further_text, hold_out, keep_budget, spread_evenly
from babylm.corpus.scanning import Scan, SourceOptions, pieces, require_unchanged, scan, text_batches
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
    rules: Literal[1, 2, 3, 4] = 4
    revision: str | int | None = None
    speakers: str | list[str] | None = None
    tsv_quotes: Literal["csv", "text"] | None = None
    languages: dict[str, Language | None] | None = None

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

    @property
    def validates_on_passages(self) -> bool:
        """A run of an earlier release goes on with its sample of rows, unscreened, or its curve would jump."""
        return self.rules > 2

    @property
    def knows_tokenizer_with_dropout(self) -> bool:
        """Stored runs of format 1 took the fingerprint of their tokenizer before its BPE dropout was turned off."""
        return self.rules == 1

    def read_options(self) -> SourceOptions:
        codes = self.speakers.split(",") if isinstance(self.speakers, str) else self.speakers or ()
        speakers = tuple(sorted(code.strip(" *:").upper() for code in codes))
        return SourceOptions(
            self.encoding,
            self.text_field,
            self.max_line_bytes,
            rules=self.rules,
            tsv_quotes=self.tsv_quotes,
            speakers=speakers,
        )


class Source:
    """A file's text, or the chosen part of it. The fingerprint is of that text, however it is saved."""

    def __init__(self, name: str, scanned: Scan, chosen: np.ndarray | None = None) -> None:
        self.name = name
        self.words = int((scanned.words if chosen is None else scanned.words[chosen]).sum())
        self.characters = int((scanned.characters if chosen is None else scanned.characters[chosen]).sum())
        self.scan = scanned
        self._chosen = None if chosen is None or chosen.all() else chosen
        choice = None if self._chosen is None else hashlib.sha256(self._chosen.tobytes()).hexdigest()
        self.fingerprint = fingerprint(scanned.text_digest, choice)

    def lines(self) -> Iterator[str]:
        """The stripped, non-empty lines, read anew at each call."""
        return chain.from_iterable(self.batches())

    def batches(self) -> Iterator[list[str]]:
        """The same lines, about a megabyte at a time."""
        scanned, length, done = self.scan, self.scan.piece_length, 0
        for lines in text_batches(scanned.path, scanned.options):
            if self._chosen is None:
                yield lines
            elif max(map(len, lines)) <= length:
                yield list(compress(lines, self._chosen[done : done + len(lines)].tolist()))
                done += len(lines)
            else:
                kept: list[str] = []
                for line in lines:
                    if len(line) <= length:
                        kept += [line] if self._chosen[done] else []
                        done += 1
                        continue
                    parts = list(pieces(line, length))
                    kept += _joined(parts, self._chosen[done : done + len(parts)].tolist())
                    done += len(parts)
                yield kept
        require_unchanged(scanned.path, scanned.file_digest)

    def copies(self, lines: Iterable[str]) -> Iterator[int]:
        """For each line of the whole file, how many of `lines()` come from it."""
        done = 0
        for line in lines:
            if self._chosen is None:
                yield 1
            elif len(line) <= self.scan.piece_length:
                yield int(self._chosen[done])
                done += 1
            else:
                parts = list(pieces(line, self.scan.piece_length))
                yield len(_joined(parts, self._chosen[done : done + len(parts)].tolist()))
                done += len(parts)
        require_unchanged(self.scan.path, self.scan.file_digest)


def _joined(parts: list[str], chosen: list[bool]) -> list[str]:
    """Each unbroken stretch of chosen parts as a line."""
    stretches = groupby(zip(parts, chosen, strict=False), key=itemgetter(1))
    lines = ("".join(part for part, _ in stretch).strip() for taken, stretch in stretches if taken)
    return list(filter(None, lines))


@dataclass(frozen=True)
class Corpus:
    """`train_files` and `valid_files` are whole, before text is held out or sampled. `commit` is the Hub's."""

    train: list[Source]
    valid: list[Source]
    eval_data: Path | None = None
    train_files: Sequence[Scan] = ()
    valid_files: Sequence[Scan] = ()
    commit: str | None = None

    @property
    def valid_languages(self) -> list[str]:
        return languages_of(self.valid)

    def unused(self, source: Source, words: float) -> Source | None:
        """About so many words of a training source's file that are neither trained on nor held out."""
        used = [each._chosen for each in (source, *self.valid) if each.scan is source.scan]
        if any(mask is None for mask in used) or (free := ~np.logical_or.reduce(np.array(used))).sum() == 0:
            return None
        return Source(source.name, source.scan, further_text(source.scan, free, words))


def languages_of(sources: Sequence[Source]) -> list[str]:
    return sorted({source.scan.language for source in sources if source.scan.language})


def sample_of(sources: Sequence[Source], characters: int) -> list[Source]:
    """Passages from all over the text, with at most so many characters. They follow from the text alone."""
    places = [np.arange(len(s.scan.words)) if s._chosen is None else np.flatnonzero(s._chosen) for s in sources]
    sizes = np.concatenate([source.scan.characters[own] for source, own in zip(sources, places, strict=True)])
    taken = np.split(spread_evenly(sizes, characters), np.cumsum(list(map(len, places)))[:-1])
    masks = [np.isin(np.arange(len(s.scan.words)), p[t]) for s, p, t in zip(sources, places, taken, strict=True)]
    return [Source(source.name, source.scan, mask) for source, mask in zip(sources, masks, strict=True) if mask.any()]


def load_corpus(settings: CorpusSettings, cache_root: Path) -> Corpus:
    """Find and check every file, hold out validation text if none is named, and apply the word budget."""
    rules = settings.rules
    valid_files = [] if settings.valid is None else find_files(settings.valid, "data.valid", rules)
    eval_data = commit = None
    if settings.revision is not None and (settings.train is not None or settings.name == "demo"):
        caution("data.revision has no effect, as the text does not come from the Hub.")
    if settings.train is not None:
        train_files = find_files(settings.train, "data.train", rules)
        if rules > 1:
            train_files = _without_validation(train_files, valid_files, settings.train)
    elif settings.name == "demo":
        demo = _demo(cache_root)
        train_files, eval_data = find_files(demo / "train", "data.train"), demo / "pairs"
        valid_files = valid_files or find_files(demo / "valid", "data.valid")
    else:
        train_files, commit = _download(settings, cache_root)
    for path in train_files + valid_files:
        require_file(path)

    options = settings.read_options()
    scans, valid_scans = ([scan(path, options, cache_root) for path in files] for files in (train_files, valid_files))
    _check_speakers(scans + valid_scans, options.speakers)
    scans = _usable(scans, settings.train, "data.train", rules)
    mixture = Mixture(settings.languages, _names(scans), cache_root) if settings.languages else None
    if mixture:
        scans = mixture.recounted(scans, _names(scans), "data.train")
    elif rules > 2:
        scans, valid_scans = (with_unspaced_by_bytes(part, cache_root) for part in (scans, valid_scans))
    if valid_scans:
        valid_scans = _usable(valid_scans, settings.valid, "data.valid", rules)
        if mixture:
            valid_scans = mixture.recounted(valid_scans, _names(valid_scans), "data.valid")
        trained_on = {scanned.text_digest for scanned in scans}
        if same := [scanned.path for scanned in valid_scans if scanned.text_digest in trained_on]:
            warn(f"the text of {listed(same, 5)} is also in data.train.")
        valid = list(map(Source, _names(valid_scans), valid_scans))
        chosen = [np.ones(len(scanned.words), dtype=bool) for scanned in scans]
    else:
        held_out = hold_out(scans, settings.valid_share, rules)
        valid, chosen = _sources(scans, held_out), [~mask for mask in held_out]
    if mixture:
        chosen = mixture.sample(scans, chosen, settings.max_words, settings.sample_seed)
    elif settings.max_words is not None:
        before = sum(bool(mask.any()) for mask in chosen)
        chosen = keep_budget(scans, chosen, settings.max_words, settings.sample_seed)
        if left_out := before - sum(bool(mask.any()) for mask in chosen):
            note(f"data.max_words={settings.max_words} leaves no line of {left_out} of {len(scans)} sources.")
    return Corpus(_sources(scans, chosen), valid, eval_data, scans, valid_scans, commit)


def _download(settings: CorpusSettings, cache_root: Path) -> tuple[list[Path], str | None]:
    revision = None if settings.revision is None else str(settings.revision)
    patterns = ["*.train.txt", "*.train"]
    folder = download_dataset(settings.name, patterns, cache_root, "data.train", revision, "data.revision")
    commit = downloaded_commit(folder)
    note(f"{settings.name} is at {f'commit {commit}' if commit else f'an unrecorded commit in {folder}'}")
    return sorted(path for path in folder.rglob("*.train*") if path.is_file()), commit


def _without_validation(train: list[Path], valid: list[Path], named: Paths) -> list[Path]:
    """The validation files may lie in the training folder."""
    held = {path.resolve() for path in valid} - {path.resolve() for path in entries_of(named)}
    rest = [path for path in train if path.resolve() not in held] if held else train
    if 0 < len(rest) < len(train):
        note(f"data.train: skipped the files of data.valid, {listed(sorted(set(train) - set(rest)), 5)}")
    return rest or train


def _check_speakers(scans: list[Scan], speakers: Sequence[str]) -> None:
    heard = dict.fromkeys(code for scanned in scans for code in scanned.heard)
    if speakers and not heard:
        caution("data.speakers has no effect, as no source is a CHAT transcript (.cha).")
    for code in speakers if heard else ():
        require(code.removeprefix("-") in heard, f"data.speakers: no transcript has {code}. They have {listed(heard)}.")


def _usable(scans: list[Scan], named: Paths | None, key: str, rules: int) -> list[Scan]:
    """Without copies, and without transcripts that give no line."""
    heard = sum((Counter(scanned.heard) for scanned in scans if scanned.heard), Counter[str]())
    if heard:
        chosen = ", ".join(scans[0].options.speakers) or "all"
        note(
            f"{key}: the utterances are of {listed(f'{code} ({n:,})' for code, n in heard.most_common())}. "
            f"data.speakers takes {chosen}; {sum(s.wordless for s in scans):,} have no word and are left out."
        )
    if silent := [scanned.path for scanned in scans if not len(scanned.words)]:
        require(len(silent) < len(scans), f"{key}: no word is left of {listed(silent, 5)}. Check data.speakers.")
        note(f"{key}: skipped {len(silent):,} transcripts that give no word: {listed(silent, 5)}")
    scans = [scanned for scanned in scans if len(scanned.words)]
    if raw := [scanned.path for scanned in scans if scanned.is_raw_chat()]:
        caution(
            f"{key}: {listed(raw, 5)} begins as a CHAT transcript but is read as plain text, headers and tiers "
            "included. Only a file that ends in .cha gives its utterances, unless data.rules=1."
        )
    return without_copies(scans, set(entries_of(named or ())), key, rules)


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
