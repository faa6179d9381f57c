import csv
import io
from html import unescape

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from babylm.reporting.tables import Table, as_csv, as_latex, as_markdown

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
