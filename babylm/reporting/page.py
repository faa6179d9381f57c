"""The parts of a self-contained HTML page. Every function here escapes the text it is given."""

import base64
from collections.abc import Iterable
from html import escape
from typing import NewType

from babylm.console import one_line
from babylm.reporting.tables import Table

Html = NewType("Html", str)

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 72rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h1 { font-size: 1.5rem; } h2 { font-size: 1.15rem; margin: 2.2rem 0 .5rem; }
.scroll { overflow-x: auto; margin: .5rem 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: .25rem .7rem; border-bottom: 1px solid #dde2e8; }
th { border-bottom-color: #7b8694; } .right { text-align: right; white-space: nowrap; }
.headline { font-size: 1.1rem; font-weight: 600; padding-left: 1.2rem; }
.verdict, .warning { margin: .8rem 0; padding: .6rem 1rem .6rem 2rem; border-left: 4px solid; }
.verdict { background: #eef4fb; border-color: #2b6cb0; }
.warning { background: #fff7e6; border-color: #c77700; }
.alert { margin: 1rem 0; padding: .7rem 1rem; background: #fff1e6; border: 2px solid #c2410c; border-radius: 4px; }
.alert h2 { margin: 0; color: #9a3412; } .causes { margin: .4rem 0 0; padding-left: 1.2rem; }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(21rem, 100%), 1fr)); gap: 1rem; }
figure { margin: .5rem 0 0; } figcaption { font-size: .9rem; font-weight: 600; } img { width: 100%; }
.key { margin-right: 1.2rem; display: inline-block; } summary { cursor: pointer; margin: .4rem 0; }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def _text(text: str) -> str:
    return escape(one_line(text))


def heading(text: str) -> Html:
    return Html(f"<h2>{_text(text)}</h2>")


def paragraph(text: str) -> Html:
    return Html(f"<p>{_text(text)}</p>")


def box(kind: str, lines: Iterable[str]) -> Html:
    items = "".join(f"<li>{_text(line)}</li>" for line in lines)
    return Html(f'<ul class="{_text(kind)}">{items}</ul>' if items else "")


def alert(title: str, lines: Iterable[str]) -> Html:
    return Html(f'<section class="alert" role="alert">{heading(title)}{box("causes", lines)}</section>')


def table(content: Table) -> Html:
    def row(cells: Iterable[str], tag: str, number: int = -1) -> str:
        kinds = [' class="right"' if index in content.right else "" for index in range(len(content.header))]
        texts = [f"<b>{_text(c)}</b>" if (number, i) in content.bold else _text(c) for i, c in enumerate(cells)]
        return "".join(f"<{tag}{kind}>{text}</{tag}>" for kind, text in zip(kinds, texts, strict=True))

    body = "\n".join(f"<tr>{row(cells, 'td', number)}</tr>" for number, cells in enumerate(content.rows))
    return Html(f'<div class="scroll"><table><tr>{row(content.header, "th")}</tr>\n{body}</table></div>')


def plots(svg_by_caption: dict[str, bytes]) -> Html:
    pictures = (
        f'<figure><figcaption>{_text(caption)}</figcaption><img alt="{_text(caption)}" '
        f'src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"></figure>'
        for caption, svg in svg_by_caption.items()
    )
    return Html(f'<div class="plots">{"".join(pictures)}</div>')


def legend(colours: dict[str, str]) -> Html:
    keys = (
        f'<span class="key"><span style="color:{_text(colour)}">●</span> {_text(label)}</span>'
        for label, colour in colours.items()
    )
    return Html(f"<p>{''.join(keys)}</p>")


def folded(title: str, content: Html) -> Html:
    return Html(f"<details><summary>{_text(title)}</summary>{content}</details>")


def document(title: str, parts: Iterable[Html]) -> str:
    body = "\n".join(parts)
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f"<title>{_text(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{_text(title)}</h1>\n{body}\n</body></html>\n"
    )
