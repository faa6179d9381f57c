import pandas as pd
import pytest

from babylm.corpus.records import read_records
from babylm.errors import UserError

PARQUET = pd.DataFrame({"text": ["a", "b"]}).to_parquet()
REFUSED = {
    "columns.csv": (b"id;body\n1;a\n", "no column 'text'.*'id', 'body'.*data.text_field"),
    "columns.jsonl": (b'{"id": 1, "body": "a"}', "no column 'text'.*'id', 'body'"),
    "columns.parquet": (pd.DataFrame({"body": ["a"]}).to_parquet(), "no column 'text'.*'body'"),
    "name_as_cell.csv": (b"body,kind\nhello,text\nhi,image\n", "no column 'text'.*'body', 'kind'"),
    "twice.csv": (b"text,text\na,b\n", "'text' twice"),
    "bare_comma.csv": (b"id,text\n1,a\n2,well, no\n", "line 3 has 3 cells"),
    "short_row.csv": (b"id,text\n1,a\n2\n", "line 3 has 1 cells"),
    "open_quote.csv": (b'id,text\n1,"a\n2,b\n', "line 2: the quotes"),
    "bare_quote.csv": (b'id,text\n1,"No" he said\n', "line 2: the quotes"),
    "blank.csv": (b"\n\n", "no header"),
    "array.json": (b'[{"text": "a"}]', "line 1 begins a JSON array"),
    "indented.json": (b'{\n "text": "a"\n}', "line 1 is not valid JSON"),
    "cut.jsonl": (b'{"text": "a"}\n\n{"text": "b', "line 3 is not valid JSON"),
    "strings.jsonl": (b'"a"\n', "line 1 is not a JSON object"),
    "half_emoji.jsonl": (b'{"text": "\\ud83d"}', "line 1.*half of a character"),
    "cut.parquet": (PARQUET[:-20], "cut off"),
    "pointer.parquet": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "renamed.parquet": (b"text\na\n", "not a Parquet file"),
    "sheet.xlsx": (b"PK\x03\x04", "must end in"),
}


def rows(path, text, required=("text",), **options):
    path.write_text(text, encoding="utf-8")
    return list(read_records(path, required, **options))


@pytest.mark.parametrize("name", REFUSED)
def test_an_ambiguous_or_broken_table_is_named_with_the_cause(name, tmp_path):
    content, cause = REFUSED[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        list(read_records(tmp_path / name, ["text"]))


def test_a_row_has_the_number_of_its_first_line(tmp_path):
    found = rows(tmp_path / "a.csv", 'A title\ntext,n\n"two\nlines",1\n\nlast,2\n')
    assert found == [(3, {"text": "two\nlines", "n": "1"}), (6, {"text": "last", "n": "2"})]


@pytest.mark.parametrize(
    "cells", [["null", "NA", "007"], ['"Yes."'], ['"Open', 'and shut."'], ['"No," she said.', '""']]
)
def test_quotes_and_null_in_a_plain_tsv_stay_text(cells, tmp_path):
    found = rows(tmp_path / "a.tsv", "id\ttext\n" + "".join(f"1\t{cell}\n" for cell in cells))
    assert [row["text"] for _, row in found] == cells


@pytest.mark.parametrize("cell", ['say "no"', "a\tb", "two\nlines"])
def test_a_tsv_from_pandas_loses_the_quotes_that_pandas_added(cell, tmp_path):
    text = pd.DataFrame({"id": ["1"], "text": [cell]}).to_csv(sep="\t", index=False)
    assert rows(tmp_path / "a.tsv", text) == [(2, {"id": "1", "text": cell})]


def test_a_csv_cell_may_be_longer_than_pythons_default_limit(tmp_path):
    assert rows(tmp_path / "a.csv", "text\n" + "a" * 200_000)[0][1]["text"] == "a" * 200_000


def test_only_sparse_json_may_leave_a_key_out(tmp_path):
    text = '{"id": 1}\n{"text": "a"}\n'
    assert [row["text"] for _, row in rows(tmp_path / "a.jsonl", text, sparse=True)] == [None, "a"]
    with pytest.raises(UserError, match="line 1 has no column 'text'"):
        rows(tmp_path / "a.jsonl", text)
