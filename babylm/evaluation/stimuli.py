"""What is scored row by row and has no score of its own: a table of stimuli, or the words of a text."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from babylm.cache import fingerprint
from babylm.corpus.reading import ReadOptions, read_lines
from babylm.corpus.tables import record_form
from babylm.errors import require
from babylm.evaluation.formats import Columns
from babylm.evaluation.word_tables import WordTable, find_texts, read_rows
from babylm.evaluation.words import Word, words_in

# Each word's row is held in memory.
_MOST_WORDS = 200_000


@dataclass(frozen=True, eq=False)
class Stimuli:
    """`name` is the key that gave them: stimuli, or surprisal for a text."""

    kind: ClassVar[str] = "stimuli"
    is_of_words: ClassVar[bool] = True
    name: str
    table: WordTable

    @cached_property
    def fingerprint(self) -> str:
        texts = {text: number for number, text in enumerate(dict.fromkeys(word.text for word in self.table.words))}
        return fingerprint(self.name, list(texts), [(texts[text], *span) for text, *span in self.table.words])

    def __str__(self) -> str:
        return f"{self.table.path.name} ({self.table})"


def read_stimuli(path: Path, options: ReadOptions, columns: Columns) -> Stimuli:
    require(record_form(path), f"stimuli={path} is not a table. Give plain text as surprisal=.")
    table = read_rows(path, options, columns)
    find_texts(table, columns)
    return Stimuli("stimuli", table)


def read_text(path: Path, options: ReadOptions) -> Stimuli:
    """Each line is a text of its own."""
    require(not record_form(path), f"surprisal={path} is a table. Give plain text, or give the table as stimuli=.")
    rows, words = [], list[Word]()
    for number, line in enumerate(map(str.strip, read_lines(path, options)), 1):
        require(
            len(words) + len(line.split(None, _MOST_WORDS)) <= _MOST_WORDS,
            f"surprisal={path} has over {_MOST_WORDS:,} words. Split it.",
        )
        words += (own := words_in(line))
        rows += [{"line": number, "position": place, "word": word.spelling} for place, word in enumerate(own, 1)]
    require(words, f"surprisal={path} holds no words.")
    return Stimuli("surprisal", WordTable(path, [int(str(row["line"])) for row in rows], rows, words=words))
