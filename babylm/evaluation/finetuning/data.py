"""Reads classification tasks: the challenge's (Super)GLUE files, and a user's own tables."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import Formatter
from typing import ClassVar, Literal, NamedTuple

from babylm.cache import fingerprint
from babylm.console import caution, note
from babylm.corpus.reading import ReadOptions
from babylm.corpus.records import read_records
from babylm.corpus.unusable import UnusableRows
from babylm.errors import require
from babylm.evaluation.formats import file_stem, is_item_file

Metric = Literal["accuracy", "f1"]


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
_PART = re.compile(r"(?:(.+)[._-])?(train|valid|validation|val|dev|test)", re.IGNORECASE)
_TEXT_COLUMNS = (
    *(("sentence1", "sentence2"), ("text1", "text2"), ("text_a", "text_b"), ("text", "text_pair")),
    *(("premise", "hypothesis"), ("text",), ("sentence",)),
)


@dataclass(frozen=True)
class Split:
    # One text or two in each row.
    texts: list[tuple[str, ...]]
    labels: list[int]

    @cached_property
    def characters(self) -> int:
        return sum(len(text) for row in self.texts for text in row)


@dataclass(frozen=True)
class Classification:
    kind: ClassVar[str] = "finetuning"
    name: str
    folder: str
    classes: list[str]
    metric: Metric
    train: Split
    # Chooses the epoch, and without `test` also gives the score.
    valid: Split
    test: Split | None = None
    official: Glue | None = None

    @property
    def scored(self) -> Split:
        return self.test or self.valid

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
        listed = ", ".join(f"{len(split.labels):,} {name}" for name, split in sizes.items() if split)
        return f"{self.name} in {self.folder} ({listed} rows; {len(self.classes)} classes)"


@dataclass(frozen=True)
class OwnTable:
    """How to read a user's table."""

    text_columns: Sequence[str] | None = None
    label_column: str = "label"
    metric: Metric = "accuracy"


def find_files(root: Path) -> dict[str, dict[str, Path]]:
    """For each task under `root`, its train, valid and test files. A single table is under "all"."""
    if not root.is_dir():
        return {file_stem(root): {"all": root}}
    tasks: dict[str, dict[str, Path]] = defaultdict(dict)
    for file in _tables(root, set()):
        if match := _PART.fullmatch(file_stem(file)):
            name, part = match[1] or file.resolve().parent.name, match[2].lower()
            part = part if part in ("train", "test") else "valid"
            other = tasks[name].setdefault(part, file)
            require(other == file, f"{other} and {file} would both be the {part} rows of {name}. Keep one.")
    return {name: tasks[name] for name in [*GLUE, *sorted(tasks)] if name in tasks}


def _tables(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())
    for entry in sorted(folder.iterdir()):
        if is_item_file(entry):
            yield entry
        elif entry.is_dir() and not entry.name.startswith((".", "__")) and entry.resolve() not in seen:
            yield from _tables(entry, seen)


def read_task(name: str, files: dict[str, Path], options: ReadOptions, own: OwnTable) -> Classification:
    some = next(iter(files.values()))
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


def _read_glue(path: Path, glue: Glue, classes: list[str], options: ReadOptions) -> Split:
    fields = [name for _, name, *_ in Formatter().parse(glue.first + glue.second) if name]
    unusable, split = UnusableRows(path), Split([], [])
    for line, row in read_records(path, [*fields, "label"], options, unusable=unusable):
        if (label := _label(row["label"])) not in classes:
            unusable.add(line, f": label is {label[:20] or 'empty'}, and must be one of {', '.join(classes)}.")
        elif odd := [name for name in fields if not isinstance(row[name], str)]:
            unusable.add(line, f": {odd[0]} must be text.")
        else:
            split.texts.append((glue.first.format_map(row), glue.second.format_map(row)))
            split.labels.append(int(label))
    unusable.refuse()
    require(split.labels, f"{path} holds no rows.")
    return split


class _Row(NamedTuple):
    path: Path
    line: int
    texts: tuple[str, ...]
    label: str


def _own_rows(path: Path, columns: Sequence[str], label_column: str, options: ReadOptions) -> list[_Row]:
    unusable, rows = UnusableRows(path), []
    for line, row in read_records(path, [*columns, label_column], options, unusable=unusable):
        texts = tuple("" if row[name] is None else str(row[name]).strip().replace("\r\n", "\n") for name in columns)
        rows.append(_Row(path, line, texts, _label(row[label_column])))
        if not (texts[0] and rows[-1].label):
            unusable.add(line, f": {label_column if texts[0] else columns[0]} is empty. Fill it in or remove the line.")
    unusable.refuse()
    require(rows, f"{path} holds no rows.")
    return rows


def _text_columns(path: Path, label_column: str, options: ReadOptions) -> Sequence[str]:
    # With a column to look for, the reader finds the header below a title.
    _, first = next(read_records(path, [label_column], options), (0, {}))
    require(first, f"{path} holds no rows.")
    names = {str(name).strip().lower() for name in first}
    found = next((columns for columns in _TEXT_COLUMNS if names.issuperset(columns)), ())
    require(found, f"{path} has no column text. Name one or two of {', '.join(first)} in text_columns=[...].")
    return found


def _read_own(name: str, files: dict[str, Path], options: ReadOptions, own: OwnTable) -> Classification:
    source = files.get("all") or files["train"]
    columns = own.text_columns or _text_columns(source, own.label_column, options)
    require(len(columns) <= 2, f"text_columns=[{','.join(columns)}]: a row has one text or two.")
    rows = {part: _own_rows(path, columns, own.label_column, options) for part, path in files.items()}
    held_out = ["valid", "test"] if "all" in rows else [] if "valid" in rows else ["valid"]
    rows["train"] = rows.pop("all", []) or rows["train"]
    classes = sorted({row.label for row in rows["train"]}, key=lambda label: (len(label) * label.isdigit(), label))
    require(len(classes) > 1, f"{source}: every {own.label_column} is {classes[0]}, so there is nothing to learn.")
    require(
        len(classes) <= len(rows["train"]) / 2,
        f"{source}: {own.label_column} has {len(classes):,} values in {len(rows['train']):,} rows, so it is no class.",
    )
    spellings = defaultdict(list)
    for label in classes:
        spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".")].append(label)
    for alike in (labels for labels in spellings.values() if len(labels) > 1):
        caution(f"{source}: {' and '.join(map(repr, alike))} are taken for different classes. Spell each one way.")
    require(own.metric != "f1" or len(classes) == 2, f"metric=f1 needs two classes, and {source} has {len(classes)}.")
    if held_out:
        # By their text, so that equal rows stay together and the order of the file does not matter.
        texts = sorted({row.texts for row in rows["train"]}, key=fingerprint)
        part_of = {text: held_out[i % 10] if i % 10 < len(held_out) else "train" for i, text in enumerate(texts)}
        rows |= {part: [row for row in rows["train"] if part_of[row.texts] == part] for part in (*held_out, "train")}
        require(all(rows.values()), f"{source} has too few different rows to hold some out.")
        note(f"{source}: a tenth of the rows is held out for {' and another for '.join(held_out)}.")
    trained = {row.texts for row in rows["train"]}
    for part, members in rows.items():
        unusable = UnusableRows(members[0].path)
        for row in members:
            if row.label not in classes:
                listed = ", ".join(label[:20] for label in classes[:20])
                unusable.add(row.line, f": {own.label_column} is {row.label[:20]}, but training has only {listed}.")
        unusable.refuse()
        if part != "train" and (seen := sum(row.texts in trained for row in members)):
            caution(f"{members[0].path}: {seen:,} of {len(members):,} rows are also training rows.")
    splits = {
        part: Split([row.texts for row in members], [classes.index(row.label) for row in members])
        for part, members in rows.items()
    }
    folder = source.name if "all" in files else source.resolve().parent.name
    return Classification(name, folder, classes, own.metric, splits["train"], splits["valid"], splits.get("test"))
