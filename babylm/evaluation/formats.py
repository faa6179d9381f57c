"""The fields of each task's files, and how a row becomes candidates."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeInt

from babylm.errors import UserError, require

INVISIBLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\xa0\xad\u200b\u2060\ufeff]")


@dataclass(frozen=True)
class Columns:
    """The keys of conf/eval_columns.yaml."""

    text: str | None = None
    item: list[str] | str | None = None
    conditions: list[str] | str | None = None
    position: str | None = None
    measures: list[str] | str | None = None
    frequency: str | None = None
    missing_words: Literal["refuse", "skip"] = "refuse"
    spillover: NonNegativeInt = 3
    good: str | None = None
    bad: str | None = None
    first: Literal["good", "bad"] | None = None


def as_list(names: list[str] | str | None) -> list[str] | None:
    return [names] if isinstance(names, str) else names


@dataclass(frozen=True)
class Item:
    """Candidates, the right one first. Each ends in its completion, the part that is scored."""

    path: Path
    line: int  # from 0
    sentences: tuple[str, ...]
    completions: tuple[str, ...]
    subtask: str
    phenomenon: str
    # Its key in the challenge's prediction file, where that is not the subtask.
    prediction_key: str | None = None
    # The row as it was read, for a user's own items.
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line + 1}"


class RowError(UserError):
    """Says what is wrong with a row. Its reader adds the place."""


@dataclass(frozen=True)
class Row:
    """A row of a task's file. Its messages never quote the text, which for EWoK must not be published."""

    path: Path
    line: int  # from 0
    fields: Mapping[str, Any]

    def refusal(self, problem: str) -> RowError:
        return RowError(f"{problem}.")

    def text(self, name: str) -> str:
        return self.checked_text(name, self.fields.get(name))

    def checked_text(self, name: str, value: object) -> str:
        if value is None or (isinstance(value, str) and not value.strip()):
            raise self.refusal(f"{name} is missing or empty. Fill it in or remove the line")
        if not isinstance(value, str):
            raise self.refusal(f"{name} must be text, but is of type {type(value).__name__}")
        return value

    def cell(self, name: str) -> object:
        """A field, whatever its case: "" if it is blank, and None if the row does not have it."""
        spellings = (value for key, value in self.fields.items() if key.strip().lower() == name.lower())
        for value in [self.fields[name]] if name in self.fields else spellings:
            return "" if value is None or value != value or not str(value).strip() else value
        return None

    def label(self, name: str, default: str | None = None) -> str:
        """A field that names a group. It may be a number, and with a default it may be absent."""
        value = self.cell(name)
        if isinstance(value, int | float):
            return str(value)
        if default is not None and value in (None, ""):
            return default
        return self.checked_text(name, value).strip()

    def item(self, prefixes: list[str], completions: list[str], subtask: str, phenomenon: str | None = None) -> Item:
        sentences = tuple(prefix + end for prefix, end in zip(prefixes, completions, strict=True))
        return Item(self.path, self.line, sentences, tuple(completions), subtask, phenomenon or subtask)


@dataclass(frozen=True)
class Format:
    required: tuple[str, ...]
    # None stands for an item that the challenge leaves out.
    decode: Callable[[Row], Item | None]
    # Optional columns that group the items.
    groups: tuple[str, ...] = ()


_PAIR = ("sentence_good", "sentence_bad")
OTHER_PAIRS = (
    *(("good_sentence", "bad_sentence"), ("good", "bad"), ("sen", "wrong_sen"), ("sent_more", "sent_less")),
    *(("grammatical", "ungrammatical"), ("sentence_grammatical", "sentence_ungrammatical")),
    *(("grammatical_sentence", "ungrammatical_sentence"), ("acceptable", "unacceptable")),
)
_PAIR_GROUPS = ("UID", "linguistics_term")


def _pair(row: Row, sentences: list[str]) -> Item:
    subtask = row.label("UID", default=file_stem(row.path))
    return row.item(["", ""], sentences, subtask, row.label("linguistics_term", default=subtask))


def _blimp(row: Row) -> Item:
    return _pair(row, [row.text(name) for name in _PAIR])


def _own_pair(names: tuple[str, str], row: Row) -> Item:
    # A space left in a spreadsheet's cell would be scored as a token.
    item = _pair(row, [row.text(name).strip().replace("\r\n", "\n") for name in names])
    phenomenon = row.label("linguistics_term", default=row.label("phenomenon", default=item.subtask))
    return replace(item, phenomenon=phenomenon, columns=row.fields)


def pair_columns(path: Path, header: Iterable[object], columns: Columns) -> tuple[str, str] | None:
    """The names of the good and the bad sentence in a table with this `header`, if it has pairs."""
    require(bool(columns.good) == bool(columns.bad), "eval_columns.good and eval_columns.bad go together. Set both.")
    names = {re.sub("[ -]", "_", str(name).strip().casefold()) for name in header}
    if (
        columns.good
        and columns.bad
        and {re.sub("[ -]", "_", n.casefold()) for n in (columns.good, columns.bad)} & names
    ):
        return columns.good, columns.bad
    found = [_PAIR] if set(_PAIR) & names else [pair for pair in OTHER_PAIRS if set(pair) <= names]
    require(
        len(found) < 2,
        f"{path} has the columns {' and also '.join(' and '.join(pair) for pair in found)}. "
        "Say which hold the pairs, with eval_columns.good and eval_columns.bad.",
    )
    return found[0] if found else None


def own_pairs(names: tuple[str, str] | None) -> Format:
    return Format(names or _PAIR, partial(_own_pair, names or _PAIR), _PAIR_GROUPS)


def _supplement(row: Row) -> Item:
    return row.item(["", ""], [row.text(name) for name in _PAIR], file_stem(row.path))


def _ewok(row: Row) -> Item:
    contexts = [row.text("Context1"), row.text("Context2")]
    return row.item(contexts, [" " + row.text("Target1")] * 2, row.label("Domain"))


def _entity_tracking(row: Row) -> Item | None:
    listed = row.fields["options"]
    if not isinstance(listed, list) or len(listed) < 2:
        raise row.refusal("options must be a list of two or more texts, the right one first")
    options = [row.checked_text("an option", option) for option in listed]
    if any(re.search(r"\bnothing\b", option) for option in options):
        return None
    stem = file_stem(row.path)
    subtask = f"{stem}_{row.label('numops')}_ops"
    return row.item([row.text("input_prefix")] * len(options), options, subtask, stem)


# The challenge's names for the files of COMPS.
_COMPS_SUBTASKS = {
    "comps_base": "base",
    "comps_wugs": "wugs",
    "comps_wugs_dist-before": "wugs_dist_before",
    "comps_wugs_dist-in-between": "wugs_dist_in_between",
}


def _comps(row: Row) -> Item:
    prefixes = [row.text("prefix_acceptable") + " ", row.text("prefix_unacceptable") + " "]
    stem = file_stem(row.path)
    return row.item(prefixes, [row.text("property_phrase")] * 2, _COMPS_SUBTASKS.get(stem, stem))


def _global_piqa(row: Row) -> Item:
    filled = (name for name, value in row.fields.items() if value not in (None, ""))
    numbers = sorted({"0", "1"} | {name[8:] for name in filled if re.fullmatch(r"solution\d+", name)}, key=int)
    label = row.label("label")
    if label not in numbers:
        raise row.refusal(f"label must be the number of a solution ({', '.join(numbers)})")
    numbers.sort(key=lambda number: number != label)
    solutions = [row.text(f"solution{number}") for number in numbers]
    item = row.item([row.text("prompt") + " "] * len(solutions), solutions, file_stem(row.path))
    return replace(item, prediction_key=row.label("example_id", default=item.subtask))


CHALLENGE_FORMATS = {
    "blimp": Format(_PAIR, _blimp, _PAIR_GROUPS),
    "supplement": Format(_PAIR, _supplement),
    "ewok": Format(("Context1", "Context2", "Target1", "Domain"), _ewok),
    "entity_tracking": Format(("input_prefix", "options", "numops"), _entity_tracking),
    "comps": Format(("prefix_acceptable", "prefix_unacceptable", "property_phrase"), _comps),
    "global_piqa": Format(("prompt", "solution0", "solution1", "label"), _global_piqa),
}

_ENDING = re.compile(r"\.(jsonl|ndjson|csv|tsv|parquet)(\.(gz|bz2|xz))?$", re.IGNORECASE)


def is_item_file(path: Path) -> bool:
    return bool(_ENDING.search(path.name)) and not path.name.startswith((".", "~$")) and not path.is_dir()


def file_stem(path: Path) -> str:
    return _ENDING.sub("", path.name) if _ENDING.search(path.name) else path.stem
