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
from typing import Any, Literal

from babylm.errors import UserError, require

MAX_LINE_BYTES = 128 << 20
_BLOCK_SIZE = 1 << 20
_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
}
# UTF-32 comes first, because one of its marks begins with one of UTF-16's.
_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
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


def _keep_bad_byte(error: Any) -> tuple[str, int]:
    """As U+DC00 plus its value, so that a message can name its line. surrogateescape fails on UTF-16."""
    return chr(0xDC00 + error.object[error.start]), error.end


codecs.register_error("babylm.keep", _keep_bad_byte)


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. `encoding` is for files that are not Unicode; messages name it `encoding_key`."""

    encoding: str | None = None
    text_field: str = "text"
    max_line_bytes: int = MAX_LINE_BYTES
    encoding_key: str = "data.encoding"
    normalize: bool = True
    rules: int = 2
    tsv_quotes: Literal["csv", "text"] | None = None

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, UnicodeError):
            examples = "cp1252, latin-1, gb18030, utf-16-le"
            raise UserError(f"{self.encoding_key}={self.encoding} is not a known encoding, like {examples}.") from None
        require(self.max_line_bytes > 0, f"data.max_line_bytes={self.max_line_bytes} must be positive.")


DEFAULT_OPTIONS = ReadOptions()


def read_lines(path: str | Path, options: ReadOptions = DEFAULT_OPTIONS) -> Iterator[str]:
    """Every physical line, blank ones too, in NFC and without its end. Only LF, CRLF and CR end a line."""
    return chain.from_iterable(read_line_batches(path, options))


def read_line_batches(path: str | Path, options: ReadOptions = DEFAULT_OPTIONS) -> Iterator[list[str]]:
    """The lines of `read_lines`, about a megabyte at a time."""
    path, number = Path(path), 1
    require_file(path)
    with path.open("rb") as file:
        head = file.read(10)
    opener = next((opener for magic, opener in _COMPRESSIONS.items() if re.match(magic, head)), open)
    try:
        encoding = _encoding_of(path, opener, options)
        with opener(path, "rt", encoding=encoding, errors="babylm.keep") as file:
            while text := file.read(_BLOCK_SIZE) + file.readline(options.max_line_bytes + 1):
                _check(text, path, number, encoding, options)
                # DOS programs end a file with Ctrl-Z, and `cat` leaves a byte order mark at each seam.
                text = re.sub("(?m)^\ufeff+", "", text) if "\ufeff" in text else text
                text = text.removesuffix("\x1a")
                lines = (unicodedata.normalize("NFC", text) if options.normalize else text).split("\n")
                yield lines if lines[-1] else lines[:-1]
                number += len(lines) - 1
    except UnicodeError as error:
        raise UserError(f"{path} is not {options.encoding} ({error}). Check {options.encoding_key}.") from None
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        if opener is open:
            raise
        raise UserError(f"{path} is cut off or damaged ({error}). Copy or download it again.") from None


def require_file(path: Path) -> None:
    require(not path.is_dir(), f"{path} is a folder, where a file is needed.")
    require(path.exists(), f"{path} does not exist.")
    require(path.is_file(), f"{path} is not a regular file. It is read more than once, so save it first.")
    require(path.stat().st_size, f"{path} is empty.")


def _encoding_of(path: Path, opener: Callable[..., Any], options: ReadOptions) -> str:
    with opener(path, "rb") as file:
        head = file.read(_BLOCK_SIZE)
        require(head, f"{path} is empty.")
        for magic, what in _NOT_TEXT:
            require(not re.match(magic, head), f"{path} is {what}.")
        marked = next((name for name in _MARKED if head.startswith("\ufeff".encode(name))), None)
        named = marked or codecs.lookup(options.encoding or "utf-8").name.removesuffix("-sig")
        if marked or named == "utf-8" or b"\0" in head:
            return named
        # One setting serves a whole folder, and does not apply to the UTF-8 files in it.
        blocks = chain([head], iter(lambda: file.read(_BLOCK_SIZE), b""))
        try:
            is_ascii = {text.isascii() for text in codecs.iterdecode(blocks, "utf-8")} == {True}
        except UnicodeDecodeError:
            return named
    return named if is_ascii and not named.startswith(("utf-16", "utf-32")) else "utf-8"


def _check(text: str, path: Path, first_line: int, encoding: str, options: ReadOptions) -> None:
    def refusal(index: int, problem: str) -> UserError:
        line = first_line + text.count("\n", 0, index)
        return UserError(f"{path}, line {line}: {problem}.")

    key, limit = options.encoding_key, options.max_line_bytes
    if "\0" in text:
        fix = f"For UTF-16 without a byte order mark, set {key}=utf-16-le or {key}=utf-16-be"
        raise refusal(text.index("\0"), f"a NUL byte, so the file is binary or damaged. {fix}")
    # ISO 8859 has control codes where Windows-1252 has its quotes.
    unfit = "[\udc00-\udcff\x80-\x84\x86-\x9f]" if encoding.startswith("iso8859") else "[\udc00-\udcff]"
    if not text.isascii() and (bad := re.search(unfit, text)):
        fix = f"Unless the file is damaged, name its encoding, such as {key}=cp1252 for Windows-1252"
        raise refusal(bad.start(), f"byte {ord(bad[0]) & 0xFF:#04x} is not {encoding.upper()}. {fix}")
    for line in re.finditer(f"(?m)^.{{{limit // 4},}}", text) if 4 * len(text) > limit else ():
        if len(line[0].encode()) > limit:
            fix = "Break it up or, for training text, raise data.max_line_bytes"
            raise refusal(line.start(), f"the line is longer than {limit:,} bytes. {fix}")
