"""A table of text, for the terminal, Markdown and LaTeX. In each of them, a cell stays text."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import starmap

from rich import box
from rich.table import Table as RichTable
from rich.text import Text

from babylm.console import console, one_line

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"±": r"$\pm$", "†": r"$^\dagger$", "Δ": r"$\Delta$"}
    # After a line break, these would be read as its options.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)
_BEYOND_LATEX = re.compile("[^ -~Δ±†×–—‘’“”…À-ÏÑ-Ýß-ïñ-ýÿ]")
_MARKDOWN_SPECIAL = re.compile(r"[\\`*|~$]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])|(?<=\])\(|^#")


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    # The columns that hold numbers.
    right: Sequence[int] = ()
    # Cells, by row and column.
    bold: Collection[tuple[int, int]] = ()


def show(table: Table) -> None:
    """Print it. In a narrow terminal intervals go under their values; in a log file nothing is wrapped."""

    def laid_out(before_interval: str) -> RichTable:
        shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        header, *rows = (
            [
                Text(one_line(cell).replace(" [", before_interval + "[" if index in table.right else " ["))
                for index, cell in enumerate(row)
            ]
            for row in (table.header, *table.rows)
        )
        for index, name in enumerate(header):
            is_number = index in table.right
            shown.add_column(name, justify="right" if is_number else "left", no_wrap=is_number, overflow="fold")
        for row_number, column in table.bold:
            rows[row_number][column].stylize("bold")
        for row in rows:
            shown.add_row(*row)
        return shown

    wide = laid_out(" ")
    wide.width = console.measure(wide, options=console.options.update_width(10_000)).maximum
    console.print(laid_out("\n") if console.is_terminal and wide.width > console.width else wide, crop=False)


def markdown_text(text: str) -> str:
    escaped = _MARKDOWN_SPECIAL.sub(lambda match: f"\\{match[0]}", one_line(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;")


def as_markdown(table: Table) -> str:
    header, *rows = ([markdown_text(cell) for cell in row] for row in (table.header, *table.rows))
    for row_number, column in table.bold:
        rows[row_number][column] = f"**{rows[row_number][column]}**"
    rule = ["---:" if index in table.right else "---" for index in range(len(header))]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def _for_pdflatex(text: str) -> str:
    """Without further packages it stops at a character that it does not know, so those are named instead."""
    return _BEYOND_LATEX.sub(lambda match: f"<U+{ord(match[0]):04X}>", text)


def as_latex(table: Table, comments: Iterable[str] = (), footnotes: Iterable[str] = ()) -> str:
    """Comments are for the author, and footnotes for the reader."""

    def line(number: int, row: Sequence[str]) -> str:
        cells = [_for_pdflatex(one_line(cell)).translate(_LATEX) for cell in row]
        cells = [cell.replace("-", "$-$") if i in table.right else cell for i, cell in enumerate(cells)]
        cells = [rf"\textbf{{{cell}}}" if (number, i) in table.bold else cell for i, cell in enumerate(cells)]
        return " & ".join(cells) + r" \\"

    columns = "".join("r" if index in table.right else "l" for index in range(len(table.header)))
    lines = [f"% {one_line(comment)}" for comment in (r"Needs \usepackage{booktabs}.", *comments)]
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(-1, table.header), r"\midrule"]
    lines += [*starmap(line, enumerate(table.rows)), r"\bottomrule"]
    for text in (_for_pdflatex(one_line(note)).translate(_LATEX) for note in footnotes):
        lines.append(rf"\multicolumn{{{len(columns)}}}{{p{{0.9\linewidth}}}}{{\footnotesize {text}}} \\")
    return "\n".join([*lines, r"\end{tabular}", ""])
