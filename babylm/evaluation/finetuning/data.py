"""Reads classification tasks: the challenge's (Super)GLUE files, and a user's own tables."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from string import Formatter
from typing import Any, ClassVar, Literal, NamedTuple

from babylm.cache import fingerprint
from babylm.console import caution, note
from babylm.corpus.files import listed
from babylm.corpus.reading import ReadOptions
from babylm.corpus.tables import UnusableRows, read_records
from babylm.errors import require
from babylm.evaluation.formats import file_stem, is_item_file

Metric = Literal["accuracy", "f1", "matthews", "pearson", "spearman"]
OF_NUMBERS = ("pearson", "spearman")


class Glue(NamedTuple):
    # Templates over a row's fields.
    first: str
    second: str
    train_rows: int
    valid_rows: int
    metric: Metric = "accuracy"
    classes: int = 2
    batch_size: int = 32
    epochs: int = 10


GLUE = {
    "boolq": Glue("{question}", "{passage}", 9427, 1635, batch_size=16),
    "multirc": Glue("Question: {question} Answer: {answer}", "{paragraph}", 27243, 2424, batch_size=16),
    "rte": Glue("{sentence1}", "{sentence2}", 2490, 139),
    "wsc": Glue('Does "{span2_text}" refer to "{span1_text}" in this passage?', "{text}", 554, 52, epochs=30),
    "mrpc": Glue("{sentence1}", "{sentence2}", 3668, 204, "f1"),
    "qqp": Glue("{question1}", "{question2}", 10000, 20215, "f1"),
    "mnli": Glue("{premise}", "{hypothesis}", 10000, 4908, classes=3),
}
# The Hub numbers the files of a part, as in train-00000-of-00002.
_PART = re.compile(r"(?:(.+)[._-])?(train|valid|validation|val|dev|test)(-\d+-of-\d+(?:-[0-9a-f]+)?)?", re.IGNORECASE)
_TEXT_COLUMNS = (
    *(("sentence1", "sentence2"), ("text1", "text2"), ("text_a", "text_b"), ("text", "text_pair")),
    *(("premise", "hypothesis"), ("question1", "question2"), ("question", "sentence"), ("question", "passage")),
    *(("question", "answer"), ("question", "text"), ("text",), ("sentence",)),
)
_OF_TEXT = {"title", "context", "prompt", "query", "word", "target", *(name for own in _TEXT_COLUMNS for name in own)}
_USUAL_METRICS: dict[str, Metric] = {"cola": "matthews", "stsb": "pearson", "sts-b": "pearson"}
_NO_VALUE = re.compile(r"#\S+|n/?a|nan|null|-?inf(inity)?", re.IGNORECASE)
_ROWS_TO_LOOK_AT = 200


@dataclass(frozen=True)
class Split:
    # One text or two in each row.
    texts: list[tuple[str, ...]]
    # The numbers of classes, or the values of a regression.
    labels: list[Any]

    @cached_property
    def characters(self) -> int:
        return sum(len(text) for row in self.texts for text in row)


@dataclass(frozen=True)
class Classification:
    kind: ClassVar[str] = "finetuning"
    name: str
    folder: str
    # Empty for a regression.
    classes: list[str]
    metric: Metric
    train: Split
    # Without `test` it gives the score.
    valid: Split
    test: Split | None = None
    official: Glue | None = None

    @property
    def scored(self) -> Split:
        return self.test or self.valid

    @property
    def takes_last_epoch(self) -> bool:
        """Only the challenge's rule chooses the best epoch on the rows that are scored."""
        return not (self.test or self.official)

    @cached_property
    def fingerprint(self) -> str:
        splits = [(split.texts, split.labels) for split in (self.train, self.valid, self.test) if split]
        return fingerprint(self.classes, self.metric, splits)

    @property
    def departure(self) -> str | None:
        """How the files differ from the challenge's."""
        sizes = (len(self.train.labels), len(self.valid.labels))
        # The challenge publishes no counts for training, so these are GLUE's, which filtering may have lowered.
        if not self.official or (sizes[0] >= 0.9 * self.official.train_rows and sizes[1] == self.official.valid_rows):
            return None
        return (
            f"{self.name} has {sizes[0]:,} training and {sizes[1]:,} validation rows, and the official task about "
            f"{self.official.train_rows:,} and {self.official.valid_rows:,}, so its score is not the leaderboard's."
        )

    def __str__(self) -> str:
        sizes = {"training": self.train, "validation": self.valid, "test": self.test}
        rows = ", ".join(f"{len(split.labels):,} {name}" for name, split in sizes.items() if split)
        kind = f"{len(self.classes)} classes" if self.classes else "a regression"
        return f"{self.name} in {self.folder} ({rows} rows; {kind}; {self.metric})"


@dataclass(frozen=True)
class OwnTable:
    """How to read a user's table."""

    text_columns: Sequence[str] | None = None
    label_column: str = "label"
    metric: Metric | None = None


def find_files(root: Path) -> dict[str, dict[str, list[Path]]]:
    """For each task under `root`, its train, valid and test files. A single table is under "all"."""
    if not root.is_dir():
        return {file_stem(root): {"all": [root]}}
    tasks: dict[str, dict[str, list[Path]]] = defaultdict(dict)
    for file in _tables(root, set()):
        if match := _PART.fullmatch(file_stem(file)):
            folder, part = Path(os.path.abspath(file)).parent, match[2].lower()
            name = match[1] or (folder.parent if match[3] and folder.name == "data" else folder).name
            part = part if part in ("train", "test") else "valid"
            for other in (found := tasks[name].setdefault(part, []))[:1]:
                are_shards = match[3] and other.parent == file.parent and other.name.startswith(f"{match[2]}-")
                require(are_shards, f"{other} and {file} would both be the {part} rows of {name}. Keep one.")
            found.append(file)
    return {name: tasks[name] for name in [*GLUE, *sorted(tasks)] if name in tasks}


def _tables(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())
    for entry in sorted(folder.iterdir()):
        if is_item_file(entry):
            yield entry
        elif entry.is_dir() and not entry.name.startswith((".", "__")) and entry.resolve() not in seen:
            yield from _tables(entry, seen)


def read_task(name: str, files: dict[str, list[Path]], options: ReadOptions, own: OwnTable) -> Classification:
    some = next(iter(files.values()))[0]
    if name in GLUE and "all" not in files:
        for part in ("train", "valid"):
            require(part in files, f"{some.parent} has {some.name}, but no {name}.{part}.jsonl. Add it.")
        glue, classes = GLUE[name], [str(label) for label in range(GLUE[name].classes)]
        train, valid = (_read_glue(files[part], glue, classes, options) for part in ("train", "valid"))
        return Classification(name, some.resolve().parent.name, classes, glue.metric, train, valid, official=glue)
    require("all" in files or "train" in files, f"{some.parent} has {some.name}, but no file to train {name} on.")
    return _read_own(name, files, options, own)


def _label(cell: object) -> str:
    """A spreadsheet may write 1 as 1.0."""
    return "" if cell is None or cell != cell else re.sub(r"^(-?\d+)\.0$", r"\1", str(cell).strip())


def _read_glue(paths: list[Path], glue: Glue, classes: list[str], options: ReadOptions) -> Split:
    fields, split = [name for _, name, *_ in Formatter().parse(glue.first + glue.second) if name], Split([], [])
    for path in paths:
        unusable = UnusableRows(path)
        for line, row in read_records(path, [*fields, "label"], options, unusable=unusable):
            if (label := _label(row["label"])) not in classes:
                unusable.add(line, f": label is {label[:20] or 'empty'}, and must be one of {', '.join(classes)}.")
            elif odd := [name for name in fields if not isinstance(row[name], str)]:
                unusable.add(line, f": {odd[0]} must be text.")
            else:
                split.texts.append((glue.first.format_map(row), glue.second.format_map(row)))
                split.labels.append(int(label))
        unusable.refuse()
    require(split.labels, f"{paths[0]} holds no rows.")
    return split


class _Row(NamedTuple):
    path: Path
    line: int
    texts: tuple[str, ...]
    label: str


def _own_rows(path: Path, columns: Sequence[str], own: OwnTable, options: ReadOptions) -> list[_Row]:
    unusable, rows, label_column = UnusableRows(path), [], own.label_column
    for line, row in read_records(path, [*columns, label_column], options, unusable=unusable):
        texts = tuple("" if row[name] is None else str(row[name]).strip().replace("\r\n", "\n") for name in columns)
        rows.append(_Row(path, line, texts, _label(row[label_column])))
        if not (texts[0] and rows[-1].label):
            unusable.add(line, f": {label_column if texts[0] else columns[0]} is empty. Fill it in or remove the line.")
        elif not (texts[-1] or own.text_columns):
            unusable.add(line, f": {columns[-1]} is empty. Remove the line, or allow it with text_columns=[...].")
    unusable.refuse()
    require(rows, f"{path} holds no rows.")
    return rows


def _text_columns(path: Path, own: OwnTable, options: ReadOptions) -> Sequence[str]:
    """Those that the user names, or else the usual ones, unless another column holds text too."""
    # With a column to look for, the reader finds the header below a title.
    rows = [row for _, row in islice(read_records(path, [own.label_column], options), _ROWS_TO_LOOK_AT)]
    require(rows, f"{path} holds no rows.")
    names = {str(name).strip().lower(): name for name in rows[0] if name != own.label_column}
    found = own.text_columns or next((columns for columns in _TEXT_COLUMNS if names.keys() >= set(columns)), ())
    require(found, f"{path} has no column text. Name one or two of {', '.join(rows[0])} in text_columns=[...].")
    require(len(found) <= 2, f"text_columns=[{','.join(found)}]: a row has one text or two.")
    unused = [name for key, name in names.items() if key not in map(str.lower, found)]
    for name in () if own.text_columns else unused:
        cells = [cell for row in rows if isinstance(cell := row.get(name), str) and _number(cell) is None]
        is_prose = sum(len(cell.split()) > 2 for cell in cells) > len(rows) / 2
        require(
            len(set(cells)) < 2 or not (is_prose or name.lower() in _OF_TEXT),
            f"{path}: the column {name} holds text too, and would not be read. Say which columns the model gets, as "
            f"in text_columns=[{name},{found[-1]}] or text_columns=[{','.join(found)}].",
        )
    rest = f" Not read: {listed(unused)}." if unused else ""
    note(
        f"{path}: the text is {' and '.join(found)} (text_columns), the label {own.label_column} (label_column).{rest}"
    )
    return found


def _number(label: str) -> float | None:
    label = unicodedata.normalize("NFKC", label)
    is_number = re.fullmatch(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", label.strip())
    return float(label.replace(",", ".")) if is_number else None


def _metric(name: str, rows: list[_Row], own: OwnTable) -> Metric:
    """Labels that are mostly numbers, and not all whole ones, are no classes. A stray cell is refused later."""
    numbers = [number for row in rows if (number := _number(row.label)) is not None]
    are_measures = len(numbers) > len(rows) / 2 and any(number % 1 for number in numbers)
    return own.metric or _USUAL_METRICS.get(name.lower()) or ("pearson" if are_measures else "accuracy")


def _classes(source: Path, rows: list[_Row], label_column: str, metric: Metric) -> list[str]:
    classes = sorted({row.label for row in rows}, key=lambda label: (len(label) * label.isdigit(), label))
    require(len(classes) > 1, f"{source}: every {label_column} is {classes[0]}, so there is nothing to learn.")
    if metric in OF_NUMBERS:
        return []
    require(
        len(classes) <= len(rows) / 2,
        f"{source}: {label_column} has {len(classes):,} values in {len(rows):,} rows, so it is no class. "
        "For a regression, set metric=pearson.",
    )
    spellings = defaultdict(list)
    for label in classes:
        spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".")].append(label)
    for alike in (labels for labels in spellings.values() if len(labels) > 1):
        caution(f"{source}: {' and '.join(map(repr, alike))} are taken for different classes. Spell each one way.")
    require(metric != "f1" or len(classes) == 2, f"metric=f1 needs two classes, and {source} has {len(classes)}.")
    return classes


def _read_own(name: str, files: dict[str, list[Path]], options: ReadOptions, own: OwnTable) -> Classification:
    source = (files.get("all") or files["train"])[0]
    columns = _text_columns(source, own, options)
    rows = {
        part: [row for path in paths for row in _own_rows(path, columns, own, options)] for part, paths in files.items()
    }
    if {row.label for row in rows.get("test", ())} == {"-1"}:
        note(f"{files['test'][0]} is not scored: its labels are all -1, as where a data set keeps them secret.")
        del rows["test"]
    held_out = ["valid", "test"] if "all" in rows else [] if "valid" in rows else ["valid"]
    rows["train"] = rows.pop("all", []) or rows["train"]
    metric = _metric(name, rows["train"], own)
    classes = _classes(source, rows["train"], own.label_column, metric)
    if held_out:
        # By their text, so that equal rows stay together and the order of the file does not matter.
        texts = sorted({row.texts for row in rows["train"]}, key=fingerprint)
        part_of = {text: held_out[i % 10] if i % 10 < len(held_out) else "train" for i, text in enumerate(texts)}
        rows |= {part: [row for row in rows["train"] if part_of[row.texts] == part] for part in (*held_out, "train")}
        require(all(rows.values()), f"{source} has too few different rows to hold some out.")
        note(f"{source}: a tenth of the rows is held out for {' and another for '.join(held_out)}.")
    trained = {row.texts for row in rows["train"]}
    # Among numbers, what a spreadsheet writes for a missing value is no class.
    words = [label for label in classes if _number(label) is None]
    missing = words if len(words) < len(classes) and all(map(_NO_VALUE.fullmatch, words)) else []
    for part, members in rows.items():
        unusable = UnusableRows(members[0].path)
        for row in members:
            if not classes and _number(row.label) is None:
                unusable.add(row.line, f": {own.label_column} is {row.label[:20]}, and metric={metric} needs a number.")
            elif row.label in missing:
                unusable.add(row.line, f": {own.label_column} is {row.label}. Fill it in or remove the line.")
            elif classes and row.label not in classes:
                known = ", ".join(label[:20] for label in classes[:20])
                unusable.add(row.line, f": {own.label_column} is {row.label[:20]}, but training has only {known}.")
        unusable.refuse()
        if part != "train" and (seen := sum(row.texts in trained for row in members)):
            caution(f"{members[0].path}: {seen:,} of {len(members):,} rows are also training rows.")
    value = classes.index if classes else _number
    splits = {
        part: Split([row.texts for row in members], [value(row.label) for row in members])
        for part, members in rows.items()
    }
    folder = source.name if "all" in files else source.resolve().parent.name
    return Classification(name, folder, classes, metric, splits["train"], splits["valid"], splits.get("test"))
