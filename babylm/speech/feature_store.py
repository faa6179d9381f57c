"""Features of many recordings in one memory-mapped file, computed once."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from babylm.cache import cached, fingerprint
from babylm.console import caution, note, progress_bar
from babylm.errors import UserError
from babylm.files import read_json, write_json
from babylm.speech.audio import BadAudio, count_frames, read_bytes, read_features
from babylm.speech.features import MEL_BINS
from babylm.speech.manifest import Recording, Utterance

_FORMAT_VERSION = 1


class FeatureStore:
    """Row i belongs to recording i; a bad one has no frames, and is in `problems`. Pickles as a path."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        facts = read_json(folder / "facts.json")
        self.highest_rate: int = facts["highest_rate"]
        self.problems: dict[int, str] = dict(facts["problems"])
        self.lengths: np.ndarray = np.load(folder / "lengths.npy")
        self._ends = np.cumsum(self.lengths)
        self._frames = np.empty((0, MEL_BINS), np.float16)
        if self.lengths.any():
            self._frames = np.memmap(folder / "frames.f16", np.float16, "r").reshape(-1, MEL_BINS)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return FeatureStore, (self.folder,)

    def __getitem__(self, row: int) -> np.ndarray:
        end = self._ends[row]
        return np.array(self._frames[end - self.lengths[row] : end], np.float32)


def write_features(folder: Path, recordings: Sequence[Recording], rate_limit: int) -> None:
    lengths, problems, highest_rate = np.zeros(len(recordings), np.int64), [], 0
    with (folder / "frames.f16").open("wb") as frames, progress_bar() as bar:
        for row in bar.track(range(len(recordings)), description="Features"):
            try:
                features, rate = read_features(recordings[row], rate_limit)
            except BadAudio as problem:
                problems.append((row, str(problem)))
                continue
            frames.write(features.astype(np.float16).tobytes())
            lengths[row], highest_rate = len(features), max(highest_rate, rate)
    np.save(folder / "lengths.npy", lengths)
    write_json(folder / "facts.json", {"highest_rate": highest_rate, "problems": problems})


def cached_features(
    recordings: Sequence[Recording], rate_limit: int, cache_root: Path, check: Callable[[], object] = lambda: None
) -> FeatureStore:
    """The store's folder is named by a fingerprint of the recordings' content. `check` runs before any is computed."""

    def build(folder: Path) -> None:
        check()
        note(f"Computing the features of {len(recordings):,} recordings")
        write_features(folder, recordings, rate_limit)

    key = fingerprint(_FORMAT_VERSION, rate_limit, [_digest(recording) for recording in recordings])
    return FeatureStore(cached(cache_root, "speech_features", key, build))


def _digest(recording: Recording) -> str:
    try:
        return hashlib.sha256(read_bytes(recording)).hexdigest()
    except BadAudio as problem:
        return str(problem)


# Finds the rows that cannot be used before any features are computed, and names them all at once.


def screen(utterances: Sequence[Utterance], max_frames: int | None = None) -> tuple[list[str], list[str]]:
    """A line for each row whose audio is bad, and one for each that has more than `max_frames`."""
    found: dict[Recording, int | str] = {}
    with progress_bar() as bar:
        for recording in bar.track(dict.fromkeys(row.recording for row in utterances), description="Checking audio"):
            try:
                found[recording] = count_frames(recording)
            except BadAudio as problem:
                found[recording] = str(problem)
    bad, long = [], []
    for row in utterances:
        if isinstance(result := found[row.recording], str):
            bad.append(row.described(result))
        elif max_frames and result > max_frames:
            long.append(row.described(f"has {result} frames of 10 ms, over max_source_positions={max_frames}"))
    return bad, long


def report_unusable(bad: Iterable[str], skip: bool, skip_key: str, others: Sequence[str] = (), fix: str = "") -> int:
    """Refuse `bad` audio and the `others`, which `fix` mends. With `skip`, bad audio is a warning. Return its count."""
    lines = list(dict.fromkeys(bad))
    refused = [*([] if skip else lines), *others]
    if refused:
        fixes = [f"Repair the paths or files, or set {skip_key}=true."] * (len(refused) > len(others))
        raise UserError(listed(f"{_recordings(refused)} cannot be used. {' '.join([*fixes, fix]).strip()}", refused))
    if lines:
        caution(listed(f"going on without {_recordings(lines)}:", lines))
    return len(lines)


def listed(heading: str, lines: Sequence[str]) -> str:
    return f"{heading} {lines[0]}" if len(lines) == 1 else "\n  ".join([heading, *lines])


def _recordings(lines: Sequence[str]) -> str:
    return f"{len(lines):,} recording{'s' * (len(lines) != 1)}"
