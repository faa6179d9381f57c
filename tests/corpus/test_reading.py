import bz2
import gzip
import io
import lzma
import random
import re
import tarfile
import tracemalloc
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babylm.corpus import reading
from babylm.corpus.reading import ReadOptions, read_lines
from babylm.errors import UserError

TEXT = "".join(f"line {number} of the text\n" for number in range(3000)).encode()


def _tar():
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))
    return out.getvalue()


REFUSED = {
    "empty.txt": (b"", "is empty"),
    "empty.gz": (gzip.compress(b""), "is empty"),
    "windows.txt": (b"one\r\ntwo\r\nit\x92s\r\n", "line 3: byte 0x92.*data.encoding=cp1252"),
    "late.txt": (TEXT * 20 + b"caf\xe9 au lait", "line 60001: byte 0xe9"),
    "half_character.txt": ("one\n你".encode()[:-1], "line 2: byte 0xe4"),
    "chinese.txt": ("你好，世界".encode("gb18030"), "line 1.*data.encoding"),
    "unmarked_le.txt": (TEXT.decode().encode("utf-16-le"), "data.encoding=utf-16-le"),
    "unmarked_be.txt": (TEXT.decode().encode("utf-16-be"), "data.encoding=utf-16-be"),
    "cut_utf16.txt": ("one\ntwo".encode("utf-16")[:-1], "line 2.*damaged"),
    "random.bin": (random.Random(0).randbytes(5000), "binary"),
    "zeros.bin": (bytes(5000), "binary"),
    "zeros_later.txt": (TEXT + bytes(10), "line 3001.*NUL"),
    "pointer.txt": (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\n", "git lfs pull"),
    "cut.gz": (gzip.compress(TEXT)[:-40], "cut off"),
    "cut.xz": (lzma.compress(TEXT)[:-40], "cut off"),
    "cut.bz2": (bz2.compress(TEXT)[:-40], "cut off"),
    "damaged.gz": (gzip.compress(TEXT)[:-8] + bytes(8), "damaged"),
    "folder.tar.gz": (_tar(), "tar archive"),
    "book.docx": (b"PK\x03\x04" + bytes(50), "Office"),
    "book.pdf": (b"%PDF-1.7\n", "PDF"),
    "book.rtf": (b"{\\rtf1\\ansi text}", "rich text"),
    "text.zst": (b"\x28\xb5\x2f\xfd" + bytes(9), "Zstandard"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_is_not_sound_text_is_named_with_the_cause(name, tmp_path):
    content, cause = REFUSED[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        list(read_lines(tmp_path / name))


@given(
    text=st.text("ae\u0301\u00e9 \n\r\u2028\x85\x0c你😀", min_size=1),
    encoding=st.sampled_from(["utf-8-sig", "utf-16", "utf-32"]),
    block=st.integers(10, 17),
)
def test_only_lf_crlf_and_cr_end_a_line_wherever_blocks_end(text, encoding, block, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "blocks.txt"
    path.write_bytes(text.encode(encoding))
    expected = re.split("\r\n|\r|\n", unicodedata.normalize("NFC", text))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "_BLOCK_SIZE", block)
        assert list(read_lines(path)) == (expected if expected[-1] else expected[:-1])


def test_latin_1_does_not_swallow_the_quotes_of_windows_1252(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"caf\xe9\nit\x92s")
    with pytest.raises(UserError, match=r"line 2.*0x92.*encoding=cp1252"):
        list(read_lines(tmp_path / "a.txt", ReadOptions("latin-1")))


@pytest.mark.parametrize("name", ["klingon", "hex"])
def test_an_unknown_encoding_is_refused_under_the_callers_key(name):
    with pytest.raises(UserError, match=f"^my.encoding={name}"):
        ReadOptions(name, encoding_key="my.encoding")


@pytest.mark.parametrize("ending", ["", "\n", "\nmore"])
def test_the_line_limit_counts_bytes_exactly(ending, tmp_path):
    (tmp_path / "a.txt").write_bytes(f"ok\n{'é' * 10}{ending}".encode())
    assert list(read_lines(tmp_path / "a.txt", ReadOptions(max_line_bytes=20)))[1] == "é" * 10
    with pytest.raises(UserError, match=r"line 2.*19 bytes.*data\.max_line_bytes"):
        list(read_lines(tmp_path / "a.txt", ReadOptions(max_line_bytes=19)))


def test_a_line_over_the_limit_is_never_held_whole(tmp_path):
    (tmp_path / "huge.gz").write_bytes(gzip.compress(b"word " * 200_000) * 1000)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="line 1"):
            list(read_lines(tmp_path / "huge.gz", ReadOptions(max_line_bytes=4 << 20)))
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
