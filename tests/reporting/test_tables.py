import csv
import io
from html import unescape

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from babylm.reporting.tables import Table, as_latex, as_markdown, show
from babylm.spreadsheets import as_csv

PIECES = [*"\\`*_|~$[]()<>!#&a1", "&amp;", "<b>", "[x](y)", "__"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join))
def test_a_markdown_cell_renders_as_its_text(text):
    rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(as_markdown(Table(["h"], [[text]])))
    cell = rendered.partition("<td>")[2].rpartition("</td>")[0]
    assert "<" not in cell and unescape(cell) == text


def test_latex_specials_are_escaped_and_comments_stay_on_their_line():
    lines = as_latex(Table(["a", "b"], [[r"[x]\input{y}_&%$#^~", "-1"]], right=[1]), ["one\ntwo"]).split("\n")
    escaped = r"{[}x{]}\textbackslash{}input\{y\}\_\&\%\$\#\textasciicircum{}\textasciitilde{} & $-$1 \\"
    assert escaped in lines and "% one two" in lines and r"\begin{tabular}{lr}" in lines


def test_a_spreadsheet_gets_no_formula_but_keeps_its_numbers():
    text = as_csv(["=h"], [["=cmd()", "@a", "+b", " -c", "\t=d", 'x,"y"', "-1.5", -2.5, None]])
    assert list(csv.reader(io.StringIO(text))) == [
        ["'=h"],
        ["'=cmd()", "'@a", "'+b", "' -c", "' =d", 'x,"y"', "-1.5", "-2.5", ""],
    ]


@pytest.mark.parametrize(("is_terminal", "lines"), [(True, 2), (False, 1)])
def test_an_interval_is_never_broken_to_fit_the_width(monkeypatch, is_terminal, lines):
    console = Console(width=30, force_terminal=is_terminal, file=io.StringIO())
    monkeypatch.setattr("babylm.reporting.tables.console", console)
    show(Table(["a", "b"], [["lr=0.1", "+1.2345 [+1.1111, +1.3579]"]], right=[1]))
    body = console.file.getvalue().splitlines()[2:]
    assert len(body) == lines and "[+1.1111, +1.3579]" in body[-1]
