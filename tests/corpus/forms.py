"""The ways in which people save the same lines or rows. A form is (file name, bytes, encoding to set)."""

import bz2
import csv
import gzip
import io
import json
import lzma
import unicodedata

import pandas as pd


def _nfd(text):
    return unicodedata.normalize("NFD", text)


def _encodings(text, suffix):
    crlf = text.replace("\n", "\r\n")
    plain = {
        "utf8": text.encode(),
        "bom": text.encode("utf-8-sig"),
        "utf16le": ("\ufeff" + crlf).encode("utf-16-le"),
        "utf16be": ("\ufeff" + text).encode("utf-16-be"),
        "utf32": text.encode("utf-32"),
        "crlf": crlf.encode(),
        "cr": text.replace("\n", "\r").encode(),
        "no_final_newline": text.rstrip("\n").encode(),
        "ctrl_z": crlf.encode() + b"\x1a",
        "blank_lines_around": f"\n{text}\n \n".encode(),
        "nfd": _nfd(text).encode(),
    }
    for name, content in plain.items():
        yield name + suffix, content, None
    yield f"upper{suffix.upper()}", text.encode(), None
    yield f"packed{suffix}.gz", gzip.compress(text.encode()), None
    yield f"packed{suffix}.xz", lzma.compress(crlf.encode("utf-16")), None
    yield f"packed{suffix}.bz2", bz2.compress(text.encode("utf-8-sig")), None
    yield f"windows{suffix}", crlf.encode("cp1252"), "cp1252"
    yield f"utf8_among_windows{suffix}", text.encode(), "cp1252"
    yield f"utf16_unmarked{suffix}", text.encode("utf-16-le"), "utf-16-le"


def _delimited(rows, **dialect):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(rows[0]), lineterminator="\n", **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def table_forms(rows):
    comma = _delimited(rows)
    header, _, body = comma.partition("\n")
    jsonl = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    escaped = "".join(json.dumps({k: v and _nfd(v) for k, v in row.items()}) + "\n" for row in rows)
    frame = pd.DataFrame(rows)
    yield from _encodings(comma, ".csv")
    yield from _encodings(jsonl, ".jsonl")
    texts = {
        "semicolons.csv": _delimited(rows, delimiter=";"),
        "tabs.csv": _delimited(rows, delimiter="\t"),
        "sep_line.csv": "sep=;\n" + _delimited(rows, delimiter=";"),
        "all_quoted.csv": _delimited(rows, quoting=csv.QUOTE_ALL),
        "title.csv": f"Exported table,,\n\n{comma}",
        "empty_rows.csv": f"{header}\n,,\n\n{body},,\n",
        "upper_header.csv": f"{header.upper().replace('_', ' ')}\n{body}",
        "padded_header.csv": f" {header} \n{body}",
        "index_column.csv": frame.to_csv(),
        "reversed_columns.csv": frame[frame.columns[::-1]].to_csv(index=False),
        "from_pandas.tsv": frame.to_csv(sep="\t", index=False),
        "all_quoted.tsv": _delimited(rows, delimiter="\t", quoting=csv.QUOTE_ALL),
        "escaped_nfd.jsonl": escaped,
        "from_pandas.json": frame.to_json(orient="records", lines=True),
        "absent_keys.jsonl": "".join(json.dumps({k: v for k, v in r.items() if v}) + "\n" for r in rows),
    }
    for name, text in texts.items():
        yield name, text.encode(), None
    yield "snappy.parquet", frame.to_parquet(), None
    yield "zstd_groups.parquet", frame.to_parquet(compression="zstd", row_group_size=7), None
    yield "categories.parquet", frame.astype("category").to_parquet(), None


def text_forms(lines):
    text = "".join(line + "\n" for line in lines)
    half = text.index("\n", len(text) // 2) + 1
    yield from _encodings(text, ".txt")
    for name in ("a.train", "a.dev", "a.test", "no_suffix"):
        yield name, text.encode(), None
    yield "double_spaced.txt", text.replace("\n", "\n\n").encode(), None
    yield "padded.txt", text.replace("\n", " \t\n  ").encode(), None
    yield "concatenated.txt", text[:half].encode("utf-8-sig") + text[half:].encode("utf-8-sig"), None
    yield "two_members.gz", gzip.compress(text[:half].encode()) + gzip.compress(text[half:].encode()), None
    yield "gzip_unnamed.txt", gzip.compress(text.encode()), None
    yield "one_document.jsonl", json.dumps({"text": text.replace("\n", "\r\n")}).encode(), None
    yield "one_column.csv", _delimited([{"text": line} for line in lines]).encode(), None
    yield "unquoted.tsv", "".join(f"x\t{line}\n" for line in ["text", *lines]).encode(), None
    yield from table_forms([{"number": f"n{n}", "text": line} for n, line in enumerate(lines)])


def save(form, folder):
    path = folder / form[0]
    path.write_bytes(form[1])
    return path
