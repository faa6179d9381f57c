"""Reads a table whose rows are words, regions or sentences, and finds the text that each row is a part of.

Where names and cells allow two readings, it refuses and names the key that settles it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

from babylm.console import caution
from babylm.corpus.reading import ReadOptions
from babylm.corpus.tables import UnusableRows, read_records
from babylm.errors import UserError, require
from babylm.evaluation.formats import INVISIBLE, Columns, as_list
from babylm.evaluation.words import Word, after, joined

# In the order in which they are taken for the text of a row.
_TEXT = ("word", "words", "token", "region_text", "content", "phrase", "text", "stimulus", "sentence")
_OF_SENTENCES = ("stimulus", "sentence")
_NUMBERED = "[_ .]?(id|nr|no|num|number|index|idx)"
_ITEM = f"(sent|sentence|text|story|trial|item|stimulus|paragraph|passage|article)({_NUMBERED})?"
_READER = f"(participant|subject|subj|worker|reader|pp)({_NUMBERED})?"
_POSITION = f"zone|position|wnum|(word|token|ia)({_NUMBERED}|[_ .]?pos(ition)?)"
_REGION = f"(region|roi|segment)({_NUMBERED}|[_ .]?(name|label))?"
_CONDITION = r"(.*[_ .])?(cond|condition)s?([_ .]?(name|\d+))?"
_SENTENCE_END = re.compile(r"[.?!…。？！][\"'”’)\]]*$")
_MOST_LEVELS = 12
# The rows of a text, in order. Rows that stand for the same word, as those of several readers do, are together.
Text = list[list[int]]


@dataclass
class WordTable:
    """`rows` are as they were read, and `words` has one for each. The rest are names of columns."""

    path: Path
    lines: list[int]
    rows: list[dict[str, Any]]
    text: str = "word"
    item: list[str] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    region: str | None = None
    position: str | None = None
    words: list[Word] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.names = [name for name in dict.fromkeys(name for row in self.rows for name in row) if name]
        self._cells: dict[str, list[str]] = {}

    def cells(self, name: str) -> list[str]:
        if name not in self._cells:
            values = (row.get(name) for row in self.rows)
            self._cells[name] = ["" if value is None or value != value else str(value).strip() for value in values]
        return self._cells[name]

    def keys(self, names: Sequence[str]) -> list[tuple[str, ...]]:
        return list(zip(*map(self.cells, names), strict=True)) if names else [()] * len(self.rows)

    def named(self, pattern: str) -> list[str]:
        return [name for name in self.names if re.fullmatch(pattern, name, re.IGNORECASE)]

    def given(self, names: list[str] | str | None, key: str) -> list[str] | None:
        """The columns that `eval_columns.key` names, whatever their case."""
        if (listed := as_list(names)) is None:
            return None
        for name in listed:
            require(
                self.named(re.escape(name)),
                f"eval_columns.{key}: {self.path} has no column {name}. It has {', '.join(self.names)}.",
            )
        return [self.named(re.escape(name))[0] for name in listed]

    def refusal(self, row: int, problem: str) -> UserError:
        return UserError(f"{self.path}, line {self.lines[row]}: {problem}")

    def __str__(self) -> str:
        same = [*self.item, *self.conditions]
        texts = len({word.text for word in self.words})
        by = f", by {', '.join(same)}" * bool(same) + f", in the order of {self.position}" * bool(self.position)
        return f"{len(self.rows):,} rows of {self.text} in {texts:,} text{'s' * (texts > 1)}{by}"


def read_rows(path: Path, options: ReadOptions, columns: Columns) -> WordTable:
    """The header may lie under a title, where only a search for the text's column finds it."""
    failure = None
    for name in [columns.text] if columns.text else _TEXT:
        try:
            first = next(read_records(path, [name], options, unusable=UnusableRows(path)), None)
        except UserError as error:
            failure = failure or error
            continue
        require(first, f"{path} holds no rows.")
        lines, rows = zip(*read_records(path, [name], options), strict=True)
        return WordTable(path, list(lines), list(rows), name)
    advice = " Name the one with the text in eval_columns.text." * ("has no column" in str(failure))
    raise UserError(f"{failure}{advice}")


def find_texts(table: WordTable, columns: Columns, values: Sequence[str] = ()) -> None:
    """Fill in the table's `words`. `values` are columns of reading times and the like, which make it one of readers."""
    others = [name for name in table.names if name != table.text and name not in values]
    spellings, context = table.cells(table.text), next(iter(table.named("context|prefix")), None)
    regions = [name for name in table.named(_REGION) if name in others]
    numbers = [name for name in (*table.named(_POSITION), *regions) if all(map(_is_number, table.cells(name)))]
    table.position = next(iter(table.given(columns.position, "position") or numbers), None)
    table.region = next((name for name in regions if name not in numbers), next(iter(regions), None))
    item = table.given(columns.item, "item")
    table.item = [name for name in table.named(_ITEM) if name in others] if item is None else item
    given = table.given(columns.conditions, "conditions")
    table.conditions = [name for name in table.named(_CONDITION) if name in others] if given is None else given
    readers = table.named(_READER) if values else []
    _check_cells(table)
    others = [name for name in others if name not in (*table.item, *table.conditions, *regions, *numbers, *readers)]
    prose = [
        name for name in table.named("|".join(("item", *_TEXT[3:]))) if name != table.text and _is_prose(table, name)
    ]
    whole = next((name for name in prose if all(map(str.__contains__, table.cells(name), spellings))), None)
    context = context or next((name for name in prose if name.lower() == "item" and not whole), None)
    is_by_sentence = not (whole or context or values) and _has_sentences(table, columns, prose)
    if is_by_sentence or context:
        table.position = None
        table.item = [name for name in table.item if name != context]
        table.words = list(map(after, table.cells(context) if context else [""] * len(spellings), spellings))
        for row in (row for row, spelling in enumerate(spellings) if not (spelling or context)):
            raise table.refusal(row, f"{table.text} is empty. Fill it in or remove the line.")
    elif whole:
        table.words = _aligned(table, whole, readers)
    else:
        if item is None:
            _refuse_row_numbers(table)
        unnamed = others if given is None else []
        texts = (
            _by_position(table, columns, unnamed, readers)
            if table.position
            else _by_order(table, unnamed, readers, given)
        )
        table.words = [Word("", 0, 0)] * len(spellings)
        for text in texts:
            for rows, word in zip(text, joined([spellings[rows[0]] for rows in text]), strict=True):
                for row in rows:
                    table.words[row] = word
    if given is None and (is_by_sentence or context or whole):
        table.conditions += [name for name in others if name not in (context, whole) and _is_factor(table, name, whole)]
        table.item = [name for name in table.item if name != whole] or table.item


def _check_cells(table: WordTable) -> None:
    spellings, items = table.cells(table.text), table.keys(table.item)
    require(any(spellings), f"{table.path}: {table.text} is empty in every row. Name the text in eval_columns.text.")
    if odd := [row for row, cell in enumerate(spellings) if INVISIBLE.search(cell)]:
        problem = f"a no-break space or an invisible character is scored as it stands ({len(odd):,} rows have one)."
        caution(str(table.refusal(odd[0], problem)))
    # A spreadsheet saves merged cells as one value and then blanks.
    for name in (name for name in (*table.item, *table.conditions) if not _is_prose(table, name)):
        for row, (above, cell) in enumerate(pairwise(table.cells(name)), 1):
            if above and not cell and (name in table.item or items[row] == items[row - 1]):
                raise table.refusal(row, f"{name} is blank. If cells were merged, unmerge them and fill in every row.")


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d+)?", cell))


def _is_prose(table: WordTable, name: str) -> bool:
    return sum(" " in cell for cell in table.cells(name)) > len(table.rows) / 2


def _is_factor(table: WordTable, name: str, whole: str | None = None) -> bool:
    """Whether it has a few levels that recur, and one for all rows of the same `whole` sentence."""
    levels = set(table.cells(name))
    is_constant = not whole or len(set(table.keys([whole, name]))) == len(set(table.cells(whole)))
    return 1 < len(levels) <= min(_MOST_LEVELS, len(table.rows) / 2) and is_constant


def _has_sentences(table: WordTable, columns: Columns, prose: Sequence[str]) -> bool:
    """Whether each row stands by itself."""
    is_named = table.text.lower() in _OF_SENTENCES
    rivals = [name for name in (*prose, *[table.region] * is_named) if name]
    if rivals and not columns.text and (is_named or _is_prose(table, table.text)):
        raise UserError(
            f"{table.path}: the text may be in {table.text} or in {rivals[0]}. Say which with eval_columns.text."
        )
    if is_named or table.region or table.position or not _is_prose(table, table.text):
        return is_named
    ended = sum(bool(_SENTENCE_END.search(cell)) for cell in table.cells(table.text))
    is_numbered = len(set(table.keys(table.item))) == len(table.rows)
    return columns.item is None and (ended >= 0.9 * len(table.rows) or not table.item or is_numbered)


def _refuse_row_numbers(table: WordTable) -> None:
    for name in table.item:
        require(
            len(table.rows) == 1 or len(set(table.cells(name))) < len(table.rows),
            f"{table.path}: the column {name} numbers the rows, so no word would have a context. If they are one "
            f"running text, set 'eval_columns.item=[]'. If each stands alone, set eval_columns.item={name}.",
        )


def _grouped(rows: Iterable[int], keys: Sequence[object]) -> list[list[int]]:
    groups = defaultdict(list)
    for row in rows:
        groups[keys[row]].append(row)
    return list(groups.values())


def _changes(table: WordTable, name: str, neighbours: Sequence[tuple[int, int]]) -> list[int]:
    cells = table.cells(name)
    return [row for above, row in neighbours if cells[above] != cells[row]]


def _by_position(table: WordTable, columns: Columns, unnamed: Sequence[str], readers: Sequence[str]) -> list[Text]:
    """Rows may come in any order, and a word that one reader's rows lack may be in another's."""
    assert table.position
    cells, spellings, every = table.cells(table.position), table.cells(table.text), range(len(table.rows))
    for row in (row for row in every if not _is_number(cells[row])):
        raise table.refusal(row, f"{table.position} is not a number.")
    places = list(map(float, cells))

    def texts_by(names: Sequence[str]) -> list[Text]:
        groups = _grouped(every, table.keys([*table.item, *table.conditions, *names]))
        return [_grouped(sorted(rows, key=places.__getitem__), places) for rows in groups]

    def clash(texts: list[Text]) -> int | None:
        return next((r for text in texts for rows in text for r in rows if spellings[r] != spellings[rows[0]]), None)

    def hole(texts: list[Text]) -> int | None:
        steps = [(places[b[0]] - places[a[0]], b[0]) for text in texts for a, b in pairwise(text)]
        return next((row for step, row in steps if step > 1), None) if any(step == 1 for step, _ in steps) else None

    texts = texts_by([])
    if (odd := clash(texts)) is not None:
        neighbours = [pair for rows in _grouped(every, table.keys([*readers, *table.item])) for pair in pairwise(rows)]
        restarts = {row for above, row in neighbours if places[row] <= places[above]}
        between = [name for name in unnamed if set() < set(_changes(table, name, neighbours)) <= restarts]
        factors = [name for name in unnamed if _is_factor(table, name)]
        for names in (between, factors, readers, [*between, *readers]):
            texts = texts_by(names)
            # A column that describes single words would tear the texts apart.
            is_whole = hole(texts) is None and len({places[text[0][0]] for text in texts}) == 1
            if clash(texts) is None and (
                is_whole or (names is between and 2 * len(restarts) < len(neighbours)) or names is readers
            ):
                table.conditions += [name for name in names if name not in readers]
                break
        else:
            raise table.refusal(
                odd,
                f"another row has other text at {table.position} {cells[odd]}. Name the columns that tell the "
                "sentences apart in eval_columns.conditions or eval_columns.item.",
            )
    # An empty region may have no row.
    if table.position not in table.named(_REGION) and (odd := hole(texts)) is not None:
        lack = f"the word before {table.position} {cells[odd]} has no row, so the contexts of later words lack it."
        if columns.missing_words == "refuse":
            fix = "Put the row back with blank values, or add a column sentence with the whole text"
            raise table.refusal(odd, f"{lack} {fix}, or set eval_columns.missing_words=skip.")
        caution(str(table.refusal(odd, lack)))
    return texts


def _by_order(table: WordTable, unnamed: Sequence[str], readers: Sequence[str], given: list[str] | None) -> list[Text]:
    """Rows form a text while item and conditions stay the same."""
    spellings, by_reader = table.cells(table.text), _grouped(range(len(table.rows)), table.keys(readers))

    def runs() -> list[list[int]]:
        keys = table.keys([*table.item, *table.conditions])
        return [list(run) for rows in by_reader for _, run in groupby(rows, keys.__getitem__)]

    blocks = runs()
    neighbours = [pair for block in blocks for pair in pairwise(block)]
    restarts = {row for block in blocks for row in _restarts(table, block)}
    for name in unnamed:
        if (changes := _changes(table, name, neighbours)) and set(changes) <= restarts:
            table.conditions.append(name)
        elif changes and not table.region and not _describes_words(table, name, blocks, restarts):
            raise table.refusal(
                next(row for row in changes if row not in restarts),
                f"{name} changes here. If a new sentence begins, add it to eval_columns.conditions. If it only "
                f"describes the rows, set 'eval_columns.conditions=[{','.join(table.conditions)}]'.",
            )
    texts, keys = runs(), table.keys([*readers, *table.item, *table.conditions])
    last: dict[object, list[int]] = {}
    for rows in texts:
        ended = spellings[last[keys[rows[0]]][-1]] if keys[rows[0]] in last else "."
        is_again = keys[rows[0]] in last and spellings[last[keys[rows[0]]][0]] == spellings[rows[0]]
        if not (is_again or _SENTENCE_END.search(ended)):
            raise table.refusal(
                rows[0],
                "this row continues a text further up. Sort the rows in the order of reading, or name a column that "
                "numbers them in eval_columns.position.",
            )
        if table.region and given is None and (again := _restarts(table, rows)):
            raise table.refusal(
                again[0],
                f"{table.region} {table.cells(table.region)[again[0]]} comes a second time in one sentence. Check the "
                "rows above, or name the columns that tell an item's sentences apart in eval_columns.conditions.",
            )
        last[keys[rows[0]]] = rows
    repeats = sum(spellings[a] == spellings[b] != "" for rows in texts for a, b in pairwise(rows))
    require(
        repeats <= len(spellings) / 4,
        f"{table.path}: {repeats:,} of {len(spellings):,} rows repeat the word above, so the rows are no running text. "
        "Name the column of readers participant, or add a column context with the text before each word.",
    )
    return [[[row] for row in rows] for rows in texts]


def _restarts(table: WordTable, rows: Sequence[int]) -> list[int]:
    """The rows at which a new sentence seems to begin."""
    if not table.region:
        cells = table.cells(table.text)
        first = cells[rows[0]].split()[:1]
        return [b for a, b in pairwise(rows) if _SENTENCE_END.search(cells[a]) or cells[b].split()[:1] == first]
    found, seen = [], set[str]()
    for region, run in groupby(rows, table.cells(table.region).__getitem__):
        if region in seen:
            found.append(next(run))
            seen.clear()
        seen.add(region)
    return found


def _describes_words(table: WordTable, name: str, blocks: Sequence[list[int]], restarts: set[int]) -> bool:
    """As a part of speech or a flag does: it changes in most rows, or comes back to a value within a sentence."""
    if _is_prose(table, table.text):
        return False
    cells, changes, pairs = table.cells(name), 0, 0
    for block in blocks:
        seen = {cells[block[0]]}
        for above, row in pairwise(block):
            if row in restarts:
                seen.clear()
            else:
                if cells[row] != cells[above] and cells[row] in seen:
                    return True
                changes, pairs = changes + (cells[row] != cells[above]), pairs + 1
            seen.add(cells[row])
    return changes > pairs / 2 or (len(set(cells)) > _MOST_LEVELS and changes > pairs / 4)


def _occurrences(text: str, spelling: str) -> list[Word]:
    """Where it stands in `text`, and not inside a longer word."""
    if not spelling:
        return [Word(text, 0, 0)]
    pattern = r"(?<!\w)" * spelling[0].isalnum() + re.escape(spelling) + r"(?!\w)" * spelling[-1].isalnum()
    return [Word(text, *match.span()) for match in re.finditer(pattern, text)]


def _aligned(table: WordTable, whole: str, readers: Sequence[str]) -> list[Word]:
    """Each row's place in the sentence that the column `whole` has. Words without a row then stay in the contexts."""
    texts, spellings = table.cells(whole), table.cells(table.text)
    options = list(map(_occurrences, texts, spellings))
    for row in (row for row, own in enumerate(options) if not own):
        raise table.refusal(row, f"{table.text} is not a whole word of {whole}.")
    if table.position:
        places = [float(cell) if _is_number(cell) else -1 for cell in table.cells(table.position)]
        for first in (1, 0):
            at = [
                [w for w in own if len(w.text[: w.start].split()) + first == place]
                for own, place in zip(options, places, strict=True)
            ]
            if all(at):
                return [own[0] for own in at]
    words, keys = [own[0] for own in options], table.keys([whole, *readers, *table.item, *table.conditions])
    for rows in _grouped((row for row, spelling in enumerate(spellings) if spelling), keys):
        if any(len(options[row]) > 1 for row in rows):
            earliest, latest, start, end = {}, {}, 0, len(texts[rows[0]])
            for row, mirrored in zip(rows, reversed(rows), strict=True):
                earliest[row] = one = next((w for w in options[row] if w.start >= start), None)
                latest[mirrored] = other = next((w for w in reversed(options[mirrored]) if w.end <= end), None)
                start, end = one.end if one else start, other.start if other else end
            for row in (row for row in rows if len(options[row]) > 1):
                if (word := earliest[row]) is None or word != latest[row]:
                    problem = f"{spellings[row]!r} occurs more than once in {whole}"
                    raise table.refusal(row, f"{problem}. Number the words in a column, and set eval_columns.position.")
                words[row] = word
    return words
