"""One pass over a source: a digest of its text, and the size of each piece that a sample may take."""

import hashlib
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from babylm.cache import cached, file_digest, fingerprint
from babylm.console import caution
from babylm.corpus.chat import is_chat, read_utterances
from babylm.corpus.reading import ReadOptions, read_line_batches, require_file
from babylm.corpus.tables import read_records, record_form
from babylm.corpus.unspaced import unspaced_characters
from babylm.errors import UserError, require

_FORMAT_VERSION = 1
# Smaller files are scanned in less time than a cache entry takes.
_CACHED_FROM_BYTES = 16 << 10
_LONGEST_PIECE = 4000
_FEW_LINES = 10
_CHAT_OPENINGS = ("@UTF8", "@Begin")
_LAST_BREAKS = [re.compile(r"(?s).*[.!?]\s"), re.compile(r"(?s).*\s"), re.compile(r"(?s).*[。！？]")]


@dataclass(frozen=True)
class SourceOptions(ReadOptions):
    """`speakers` chooses among those of a CHAT transcript."""

    speakers: tuple[str, ...] = ()

    def form(self, path: Path) -> str | None:
        return "chat" if self.rules > 1 and is_chat(path) else record_form(path)


@dataclass(frozen=True, eq=False)
class Scan:
    """A piece is a line or, of a line with more than `piece_length` characters, a part.

    A transcript may have none. `heard` counts its utterances by speaker, and `wordless` those that give no line.
    With a `language`, `words` are English-equivalent ones of `bytes_per_word` each, and not whole numbers.
    """

    path: Path
    options: SourceOptions
    file_digest: str
    text_digest: str
    piece_length: int
    words: np.ndarray
    characters: np.ndarray
    heard: dict[str, int] = field(default_factory=dict)
    wordless: int = 0
    language: str | None = None
    bytes_per_word: float | None = None
    unspaced: int = 0  # characters of scripts without spaces
    checksums: np.ndarray | None = None  # of each piece; None under the rules that sample by position

    def first_line(self) -> str:
        return next(text_batches(self.path, self.options))[0]

    def is_raw_chat(self) -> bool:
        """Whether it opens with CHAT's first header. The length of that line spares most files another look."""
        return self.characters[0] in map(len, _CHAT_OPENINGS) and self.first_line() in _CHAT_OPENINGS


def text_batches(
    path: Path, options: SourceOptions, textless: list[int] | None = None, heard: Counter[str] | None = None
) -> Iterator[list[str]]:
    """The stripped, non-empty lines of a source in any form. `textless` collects rows whose text is null."""
    if (form := options.form(path)) == "chat":
        utterances = read_utterances(path, options, options.speakers, Counter() if heard is None else heard)
        if textless is not None:
            textless += [number for number, line in enumerate(utterances, 1) if not line]
        batches = iter([utterances])
    else:
        batches = _column(path, options, textless) if form else read_line_batches(path, options)
    for batch in batches:
        if lines := list(filter(None, map(str.strip, batch))):
            yield lines


def _column(path: Path, options: ReadOptions, textless: list[int] | None) -> Iterator[list[str]]:
    lines: list[str] = []
    size, field, limit = 0, options.text_field, options.max_line_bytes
    for number, row in read_records(path, [field], options, sparse=True):
        text = row[field]
        if text is None or text != text:
            if textless is not None:
                textless.append(number)
            continue
        if not isinstance(text, str | int | float):
            raise UserError(
                f"{path}, line {number}: {field!r} holds a {type(text).__name__}, not text. "
                "Set data.text_field to a column of text."
            )
        text, parts = str(text), cell_lines(text)
        if 4 * len(text) > limit and any(len(part.encode()) > limit for part in parts):
            raise UserError(f"{path}, line {number}: the text is over data.max_line_bytes={limit}.")
        lines += parts
        if (size := size + len(text)) > 1 << 20:
            yield lines
            lines, size = [], 0
    yield lines


def cell_lines(cell: object) -> list[str]:
    return str(cell).removeprefix("\ufeff").replace("\r", "\n").split("\n")


def pieces(line: str, length: int) -> Iterator[str]:
    """Parts of at most `length` characters that join to `line`, cut after a sentence or word if any."""
    start = 0
    while len(line) - start > length:
        end = start + length
        matches = (pattern.match(line, start + length // 4, end) for pattern in _LAST_BREAKS)
        end = next((match.end() for match in matches if match), end)
        yield line[start:end]
        start = end
    yield line[start:]


def scan(path: Path, options: SourceOptions, cache_root: Path) -> Scan:
    """Read and check a whole source, unless the cache knows its bytes."""
    require_file(path)
    digest = file_digest(path)
    if path.stat().st_size < _CACHED_FROM_BYTES:
        found = _measure(path, options)
    else:
        key = fingerprint(_FORMAT_VERSION, digest, options.form(path), astuple(options))

        def build(folder: Path) -> None:
            np.savez(folder / "scan.npz", **_measure(path, options))  # type: ignore[arg-type]
            require_unchanged(path, digest)

        with np.load(cached(cache_root, "scans", key, build) / "scan.npz") as stored:
            found = dict(stored)
    heard = dict(zip(map(str, found.get("speakers", ())), map(int, found.get("utterances", ())), strict=True))
    if len(textless := found["textless"]) and options.form(path) != "chat":
        caution(f"{path}: {len(textless):,} rows have no text and are left out, the first at line {textless[0]}.")
    sizes = int(found["length"]), found["words"], found["characters"]
    wordless, unspaced = len(textless) if heard else 0, int(found.get("unspaced", 0))
    return Scan(
        path,
        options,
        digest,
        str(found["digest"]),
        *sizes,
        heard,
        wordless,
        unspaced=unspaced,
        checksums=found.get("checksums"),
    )


def require_unchanged(path: Path, digest: str) -> None:
    require(file_digest(path) == digest, f"{path} changed while it was being read. Run the command again.")


def _piece_length(path: Path, options: SourceOptions) -> int:
    """Shorter for a source of a few lines, of which no whole line is a small share."""
    lengths = (len(line) for lines in text_batches(path, options) for line in lines)
    first = list(islice(lengths, _FEW_LINES))
    require(first or options.form(path) == "chat", f"{path} is empty: it has no text.")
    return _LONGEST_PIECE if len(first) == _FEW_LINES else min(max(sum(first) // 100, 100), _LONGEST_PIECE)


def _measure(path: Path, options: SourceOptions) -> dict[str, np.ndarray]:
    length, digest = _piece_length(path, options), hashlib.sha256()
    words, characters = [np.empty(0, np.uint16)], [np.empty(0, np.uint16)]
    checksums = [np.empty(0, np.uint32)]
    heard: Counter[str] = Counter()
    textless: list[int] = []
    unspaced = 0
    for lines in text_batches(path, options, textless, heard):
        unspaced += unspaced_characters(lines)
        digest.update("\n".join(lines).encode())
        digest.update(b"\n")
        if max(map(len, lines)) > length:
            lines = [piece for line in lines for piece in pieces(line, length)]
        words.append(np.fromiter(map(len, map(str.split, lines)), np.uint16, len(lines)))
        characters.append(np.fromiter(map(len, lines), np.uint16, len(lines)))
        checksums.append(np.fromiter(map(zlib.crc32, map(str.encode, lines)), np.uint32, len(lines)))
    return {
        **({"checksums": np.concatenate(checksums)} if options.rules > 3 else {}),
        "digest": np.array(digest.hexdigest()),
        "length": np.array(length),
        "words": np.concatenate(words),
        "characters": np.concatenate(characters),
        "unspaced": np.array(unspaced),
        "textless": np.array(textless, dtype=np.int64),
        "speakers": np.array(list(heard), dtype=str),
        "utterances": np.array(list(heard.values()), dtype=np.int64),
    }
