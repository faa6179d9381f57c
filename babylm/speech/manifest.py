"""Reads fairseq's speech manifests: tab-separated, with a header, and with no quoting."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from babylm.console import caution
from babylm.corpus.reading import ReadOptions, read_lines
from babylm.errors import UserError, require

TRAINING_COLUMNS = ("id", "audio", "n_frames", "tgt_text")
_QUOTED = re.compile(r'"([^"]*[,;][^"]*|.*"".*)"')
_ARCHIVE_SLICE = re.compile(r"(.+):(\d+):(\d+)")


@dataclass(frozen=True)
class Recording:
    """A file, or the bytes (offset, length) of an archive."""

    path: Path
    span: tuple[int, int] | None = None

    def __str__(self) -> str:
        return ":".join(map(str, [self.path, *(self.span or ())]))


@dataclass(frozen=True)
class Utterance:
    id: str
    recording: Recording
    place: str = ""  # manifest and line, for messages
    tgt_text: str | None = None
    src_text: str | None = None
    tgt_lang: str | None = None

    def described(self, problem: str) -> str:
        return f"{self.place}{': ' * bool(self.place)}{self.recording} {problem}"


def read_manifest(
    path: Path,
    audio_root: Path | None = None,
    required: Sequence[str] = TRAINING_COLUMNS,
    options: ReadOptions | None = None,
) -> list[Utterance]:
    require(path.is_file(), f"the manifest {path} is not a file.")
    lines = enumerate(read_lines(path, options or ReadOptions()), start=1)
    rows = ((number, [field.strip() for field in line.split("\t")]) for number, line in lines if line.strip())
    number, header = next(rows, (1, []))
    columns = _columns(header, required, f"{path}, line {number}")
    root = audio_root or path.parent
    utterances, malformed = [], []
    for number, fields in rows:
        place = f"{path}, line {number}"
        if len(fields) < len(columns) or any(fields[len(columns) :]):
            malformed.append(f"line {number}: {len(fields)} fields")
            continue
        if fields[: len(header)] == header[: len(fields)]:
            continue  # manifests that were joined with cat
        row = dict(zip(columns, fields, strict=False))
        utterances.append(
            Utterance(
                row["id"],
                _recording(row["audio"], root),
                place,
                row.get("tgt_text"),
                row.get("src_text") or None,
                row.get("tgt_lang") or None,
            )
        )
    require(
        not malformed,
        f"{path}, {'; '.join(malformed)}, but the header has {len(columns)}. "
        "Separate fields by one tab, and keep tabs and line breaks out of the text.",
    )
    require(utterances, f"{path} has a header but no rows.")
    if quoted := [u for u in utterances if any(_QUOTED.fullmatch(text or "") for text in (u.tgt_text, u.src_text))]:
        caution(
            f"{quoted[0].place}: a text is quoted as a spreadsheet would save it ({len(quoted):,} rows are), but "
            "a manifest's quotes are read as text. Remove them unless they belong to it."
        )
    return utterances


def _columns(header: list[str], required: Sequence[str], place: str) -> list[str]:
    columns = [name.lower() for name in header]
    while columns and not columns[-1]:
        columns.pop()
    if missing := [name for name in required if name not in columns]:
        found = ", ".join(repr(name[:60]) for name in header[:12]) or "nothing"
        raise UserError(
            f"{place}: the header lacks the column {', '.join(missing)}; it has {found}. "
            f"A manifest starts with the names {', '.join(required)}, separated by tabs and not quoted."
        )
    for name in filter(None, columns):
        require(columns.count(name) == 1, f"{place}: the column {name} is there twice. Remove one.")
    return columns


def _recording(field: str, root: Path) -> Recording:
    if match := _ARCHIVE_SLICE.fullmatch(field):
        return Recording(root / match[1], (int(match[2]), int(match[3])))
    return Recording(root / field)
