"""Lines of a text file, whatever its compression, encoding and line ends."""

import bz2
import codecs
import gzip
import lzma
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from babylm.errors import UserError, require

MAX_LINE_BYTES = 128 << 20
_BLOCK_BYTES = 1 << 20
_COMPRESSIONS: list[tuple[bytes, Callable[..., Any]]] = [
    (rb"\x1f\x8b", gzip.open),
    (rb"\xfd7zXZ\x00", lzma.open),
    (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", bz2.open),
]
# UTF-32 comes first, because one of its marks begins with one of UTF-16's.
_BYTE_ORDER_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
]
_NOT_TEXT = [
    (rb"version https://git-lfs", "a Git LFS pointer, not the data. Run `git lfs pull` in its repository"),
    (rb"PK\x03\x04", "a ZIP archive or an Office document. Unpack it, or save it as text or CSV"),
    (rb"\xd0\xcf\x11\xe0", "an Office document. Save it as text or CSV"),
    (rb"%PDF-\d", "a PDF document. Save it as text"),
    (rb"\{\\rtf1", "a rich text document. Save it as plain text"),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard. Unpack it, or use .gz, .xz or .bz2"),
    (rb"(?s).{257}ustar[ \x00]+00?", "a tar archive. Unpack it and name the folder"),
    (rb"PAR1[\x00-\x1f]", "a Parquet file. Give it the suffix .parquet, with no compression around it"),
]
_CONTROL_BYTES = re.compile(rb"[\x00-\x07\x0e-\x19\x1c-\x1f]")
_C1_CONTROLS = re.compile("[\x80-\x84\x86-\x9f]")
_LEADING_MARKS = re.compile("^\ufeff+", re.MULTILINE)


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. `encoding` is for files that are not Unicode; messages name it `encoding_key`."""

    encoding: str | None = None
    text_field: str = "text"
    max_line_bytes: int = MAX_LINE_BYTES
    encoding_key: str = "data.encoding"
    normalize: bool = True

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise UserError(
                f"{self.encoding_key}={self.encoding} is not a known encoding. "
                "Examples: cp1252, latin-1, gb18030, utf-16-le."
            ) from None
        require(self.max_line_bytes > 0, f"data.max_line_bytes={self.max_line_bytes} must be positive.")


DEFAULT_OPTIONS = ReadOptions()


def read_lines(path: str | Path, options: ReadOptions = DEFAULT_OPTIONS) -> Iterator[str]:
    """Every physical line, blank ones too, in NFC and without its end. Only LF, CRLF and CR end a line."""
    return chain.from_iterable(read_line_batches(path, options))


def read_line_batches(path: str | Path, options: ReadOptions = DEFAULT_OPTIONS) -> Iterator[list[str]]:
    """The lines of `read_lines`, about a megabyte at a time."""
    path, limit = Path(path), options.max_line_bytes
    unfinished: list[str] = []
    unfinished_bytes = lines_done = 0
    for block in _text_blocks(path, options):
        whole, line_end, rest = block.rpartition("\n")
        if line_end:
            if unfinished_bytes + 4 * len(whole) > limit:
                for index, line in enumerate(whole.split("\n")):
                    if len(line.encode()) + (0 if index else unfinished_bytes) > limit:
                        raise _too_long(path, lines_done + index + 1, limit)
            whole = "".join([*unfinished, whole])
            unfinished, unfinished_bytes = [], 0
            lines = _split(whole, options)
            lines_done += len(lines)
            yield lines
        unfinished.append(rest)
        unfinished_bytes += len(rest.encode())
        if unfinished_bytes > limit:
            raise _too_long(path, lines_done + 1, limit)
    # DOS programs end a file with Ctrl-Z.
    last = "".join(unfinished).removesuffix("\x1a")
    unfinished.clear()
    if last.strip("\ufeff"):
        yield _split(last, options)


def require_file(path: Path) -> None:
    require(not path.is_dir(), f"{path} is a folder, where a file is needed.")
    require(path.exists(), f"{path} does not exist.")
    require(path.is_file(), f"{path} is not a regular file. It is read more than once, so save it first.")
    require(path.stat().st_size, f"{path} is empty.")


def _split(text: str, options: ReadOptions) -> list[str]:
    # Files joined with `cat` have a byte order mark at each seam.
    if "\ufeff" in text:
        text = _LEADING_MARKS.sub("", text)
    return (unicodedata.normalize("NFC", text) if options.normalize else text).split("\n")


def _too_long(path: Path, line: int, limit: int) -> UserError:
    return UserError(
        f"{path}, line {line}: the line is longer than {limit:,} bytes. "
        "Break it up or, for training text, raise data.max_line_bytes."
    )


def _byte_blocks(path: Path) -> Iterator[bytes]:
    require_file(path)
    with path.open("rb") as file:
        head = file.read(10)
    opener = next((opener for magic, opener in _COMPRESSIONS if re.match(magic, head)), open)
    try:
        with opener(path, "rb") as file:
            while block := file.read(_BLOCK_BYTES):
                yield block
    except EOFError:
        raise UserError(f"{path} is cut off: the archive ends early. Copy or download it again.") from None
    except (OSError, lzma.LZMAError, zlib.error) as error:
        if opener is open:
            raise
        raise UserError(f"{path} is a damaged archive ({error}). Copy or download it again.") from None


def _text_blocks(path: Path, options: ReadOptions) -> Iterator[str]:
    """Decoded blocks in which every line end is LF."""
    blocks = _byte_blocks(path)
    head = next(blocks, b"")
    require(head, f"{path} is empty.")
    encoding = _choose_encoding(path, head, options)
    decoder = codecs.getincrementaldecoder(encoding)()
    line, held = 1, ""
    for block in chain([head], blocks, [b""]):
        try:
            text = held + decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            before = held + error.object[: error.start].decode(encoding, "replace")
            line += _with_line_feeds(before).count("\n")
            raise UserError(f"{path}, line {line}: {_explain(error, encoding, options)}") from None
        except UnicodeError as error:
            raise UserError(f"{path} is not {encoding} ({error}). Check {options.encoding_key}.") from None
        # The LF of a CRLF may be in the next block.
        text, held = (text[:-1], "\r") if block and text.endswith("\r") else (text, "")
        text = _with_line_feeds(text)
        if "\0" in text:
            line += text.count("\n", 0, text.index("\0"))
            raise UserError(f"{path}, line {line}: a NUL byte, so the file is binary or damaged.")
        if encoding.startswith("iso8859") and (control := _C1_CONTROLS.search(text)):
            line += text.count("\n", 0, control.start())
            raise UserError(
                f"{path}, line {line}: byte {ord(control[0]):#04x} is not a printable character in "
                f"{options.encoding}. If the file is Windows-1252, set {options.encoding_key}=cp1252."
            )
        line += text.count("\n")
        yield text


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _choose_encoding(path: Path, head: bytes, options: ReadOptions) -> str:
    for magic, what in _NOT_TEXT:
        require(not re.match(magic, head), f"{path} is {what}.")
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    named = codecs.lookup(options.encoding or "utf-8").name.removesuffix("-sig")
    sample = head[:4096]
    if named.startswith(("utf-16", "utf-32")):
        return named if b"\0" in head or not _is_utf8(path, plain_ascii_counts=True) else "utf-8"
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) / 4 and min(even, odd) <= max(even, odd) / 20:
        raise UserError(
            f"{path}, line 1: this looks like UTF-16 without a byte order mark. "
            f"If it is, set {options.encoding_key}=utf-16-{'be' if even > odd else 'le'}."
        )
    require(len(_CONTROL_BYTES.findall(sample)) <= 1 + len(sample) / 20, f"{path} is binary, not text.")
    # One setting serves a whole folder, and must not garble the UTF-8 files in it.
    return "utf-8" if named == "utf-8" or _is_utf8(path, plain_ascii_counts=False) else named


def _is_utf8(path: Path, *, plain_ascii_counts: bool) -> bool:
    try:
        beyond_ascii = [not text.isascii() for text in codecs.iterdecode(_byte_blocks(path), "utf-8")]
    except UnicodeDecodeError:
        return False
    return plain_ascii_counts or any(beyond_ascii)


def _explain(error: UnicodeDecodeError, encoding: str, options: ReadOptions) -> str:
    found = f"byte {error.object[error.start]:#04x} is not {encoding.upper()}"
    if encoding == "utf-8" and not options.encoding:
        return f"{found}. If the file is Windows-1252, set {options.encoding_key}=cp1252."
    return f"{found}. The file is damaged, or {options.encoding_key} must name another encoding."
