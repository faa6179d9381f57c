import pandas as pd
import pytest

from babylm.corpus.reading import ReadOptions
from babylm.corpus.sources import CorpusSettings, load_corpus
from babylm.corpus.tables import read_records
from babylm.errors import UserError
from babylm.speech.manifest import read_manifest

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


def _excel(mark):
    return f'id\ttext\n1\t"Yes{mark} it is."\n2\tIt is.\n'


@pytest.mark.parametrize("mark", ",;")
def test_quotes_that_may_be_excels_are_not_guessed_at(mark, tmp_path):
    with pytest.raises(UserError, match=r"a\.tsv.*Yes.*data\.tsv_quotes=csv.*data\.tsv_quotes=text"):
        rows(tmp_path / "a.tsv", _excel(mark))


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"tsv_quotes": "csv"}, "Yes, it is."),
        ({"tsv_quotes": "text"}, '"Yes, it is."'),
        ({"rules": 1}, '"Yes, it is."'),
    ],
)
def test_the_key_or_the_first_releases_rules_settle_excels_quotes(options, text, tmp_path):
    assert rows(tmp_path / "a.tsv", _excel(","), options=ReadOptions(**options))[0][1]["text"] == text


def test_quotes_stay_text_beside_a_comma_that_excel_would_have_quoted(tmp_path):
    assert rows(tmp_path / "a.tsv", _excel(",") + "3\tNo, it is not.\n")[0][1]["text"] == '"Yes, it is."'


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "id,text\n1,a,b\n2,a\n3\n4,a,b\n", "line 2 has 3 cells.*line 5.*line 4 has 1 cells.*3 rows"),
        ("a.jsonl", '{"text": "a"}\n{"text"\n7\n{"id": 1}\n', "line 2 is not valid.*line 3.*line 4 has no.*3 rows"),
        ("a.csv", "id,text\n" + "1,a,b\n" * 61, "line 2 has.*lines 3, 4, .*52 and 10 more.*61 rows"),
    ],
)
def test_one_message_names_every_bad_row(name, text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        rows(tmp_path / name, text)


def test_a_speech_manifest_keeps_excels_quotes_with_a_warning(tmp_path, capsys):
    (tmp_path / "a.tsv").write_text('audio\tid\ttgt_text\na.wav\ta\t"No," he said, "no"\nb.wav\tb\t"Yes, it is."\n')
    assert read_manifest(tmp_path / "a.tsv", required=["id"])[1].tgt_text == '"Yes, it is."'
    assert "line 3: a text is quoted as a spreadsheet" in capsys.readouterr().err


def test_a_warm_cache_does_not_hide_excels_quotes_and_an_old_run_keeps_its_text(tmp_path):
    (tmp_path / "a.tsv").write_text("id\ttext\n" + "".join(f'1\t"Yes, it is {n}."\n' for n in range(2000)))
    (tmp_path / "a.txt").write_text("".join(f'"Yes, it is {n}."\n' for n in range(2000)))

    def text(name, **settings):
        return load_corpus(CorpusSettings(train=tmp_path / name, **settings), tmp_path / "cache").train[0].fingerprint

    assert text("a.tsv", rules=1) == text("a.txt", rules=1) != text("a.tsv", rules=1, tsv_quotes="csv")
    with pytest.raises(UserError, match=r"data\.tsv_quotes"):
        text("a.tsv")
