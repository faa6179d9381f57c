"""Finds the rows that cannot be used before any features are computed, and names them all at once."""

from collections.abc import Iterable, Sequence

from babylm.console import caution, progress_bar
from babylm.errors import UserError
from babylm.speech.audio import BadAudio, count_frames
from babylm.speech.manifest import Recording, Utterance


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
