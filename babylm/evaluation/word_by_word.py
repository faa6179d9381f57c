"""A table of the surprisal of each word of a text."""

import re
from dataclasses import dataclass
from pathlib import Path

from babylm.corpus.reading import ReadOptions, read_lines
from babylm.corpus.tables import record_form
from babylm.errors import require
from babylm.evaluation.reading import Word
from babylm.spreadsheets import as_csv

# Every token's context is held in memory.
_MOST_WORDS = 200_000


@dataclass(frozen=True)
class Text:
    # Each word's line and its place in the line, from 1.
    places: list[tuple[int, int]]
    words: list[Word]

    def as_csv(self, surprisals: list[float | None]) -> str:
        rows = zip(self.places, self.words, surprisals, strict=True)
        return as_csv(["line", "position", "word", "surprisal"], ([*at, w.spelling, value] for at, w, value in rows))


def read_text(path: Path, options: ReadOptions) -> Text:
    """Each line is a text of its own."""
    require(
        not record_form(path),
        f"surprisal={path} is a table. Give plain text, or a table of words and reading times as eval_data.",
    )
    text = Text([], [])
    for number, line in enumerate(map(str.strip, read_lines(path, options)), 1):
        for position, match in enumerate(re.finditer(r"\S+", line), 1):
            text.places.append((number, position))
            text.words.append(Word(line, *match.span()))
            require(len(text.words) <= _MOST_WORDS, f"surprisal={path} has over {_MOST_WORDS:,} words. Split it.")
    require(text.words, f"surprisal={path} holds no words.")
    return text
