"""Finds the tasks under a path and reads their items. Imports no torch, so that mistakes show at once."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from babylm.cache import fingerprint
from babylm.console import caution, note
from babylm.corpus.reading import ReadOptions
from babylm.corpus.tables import UnusableRows, name_lines, read_records
from babylm.errors import UserError, require
from babylm.evaluation.download import OFFICIAL_SETS, download_official
from babylm.evaluation.formats import (
    CHALLENGE_FORMATS,
    INVISIBLE,
    OTHER_PAIRS,
    Columns,
    Format,
    Item,
    Row,
    RowError,
    file_stem,
    is_item_file,
    own_pairs,
    pair_columns,
)
from babylm.evaluation.line_pairs import holds_line_pairs, read_line_pairs
from babylm.evaluation.syntaxgym import OUTSIDE_THE_MEAN, SuiteItem, is_suite, read_suite

# Attention takes memory by the square of the length, and many models have no limit of their own.
MAX_TOKENS = 2048

_CHALLENGE_FOLDER = re.compile(
    r"(blimp|supplement|ewok)_(?:filtered|fast)|(entity_tracking)(?:_fast)?|(comps)|(global_piqa).*"
)


@dataclass(frozen=True)
class Task:
    name: str
    # A key of CHALLENGE_FORMATS, "syntaxgym", or None for a user's own pairs.
    kind: str | None
    # The folder or file that was read. GlobalPIQA's several folders are joined by "+".
    folder: str
    items: list[Item]
    # Items that the challenge's rules leave out.
    left_out: int = 0
    # Of the data set on the Hub, if it came from there.
    commit: str | None = None
    # Of a candidate.
    max_tokens: int | None = MAX_TOKENS

    @cached_property
    def fingerprint(self) -> str:
        """Follows the candidates and their grouping, not the place or the format of the files."""
        suites = [
            (i.formulas, i.metric, [w[1:] for w in i.regions.values()]) for i in self.items if isinstance(i, SuiteItem)
        ]
        return fingerprint(
            self.kind, *[suites] * bool(suites), [(i.subtask, i.sentences, i.completions) for i in self.items]
        )

    def weights(self) -> list[float]:
        """Each item's part in the score: subtasks count alike, in entity tracking within files that do."""
        groups = [item.phenomenon if self.kind == "entity_tracking" else "" for item in self.items]
        cells = [(group, item.subtask) for group, item in zip(groups, self.items, strict=True)]
        items_in = Counter(cells)
        if self.kind == "syntaxgym" and {subtask for _, subtask in cells} - set(OUTSIDE_THE_MEAN):
            items_in = Counter(cell for cell in cells if cell[1] not in OUTSIDE_THE_MEAN)
        subtasks_in = Counter(group for group, _ in items_in)
        return [1 / (len(subtasks_in) * subtasks_in[c[0]] * items_in[c]) if c in items_in else 0.0 for c in cells]

    @property
    def is_of_words(self) -> bool:
        return self.kind == "syntaxgym"

    def __str__(self) -> str:
        dropped = f'; {self.left_out:,} with "nothing" in an option are left out' if self.left_out else ""
        return f"{self.name} in {self.folder} ({len(self.items):,} items{dropped})"


class Source(NamedTuple):
    """Where tasks lie, and how they are read."""

    root: Path
    commit: str | None
    options: ReadOptions
    max_tokens: int | None
    columns: Columns


def load_tasks(eval_data: str | Path, cache_root: Path, **options: Any) -> list[Task]:
    """Read and check all tasks in a file, a folder tree, or the official sets. `options` are `open_source`'s."""
    return find_tasks(open_source(eval_data, cache_root, **options))


def open_source(
    eval_data: str | Path,
    cache_root: Path,
    *,
    encoding: str | None = None,
    tsv_quotes: Literal["csv", "text"] | None = None,
    revision: str | None = None,
    max_tokens: int | None = None,
    columns: Columns | None = None,
) -> Source:
    require(str(eval_data).strip(), "eval_data is empty. Give a folder of tasks, a file of pairs, or babylm.")
    if str(eval_data) in OFFICIAL_SETS:
        root, commit = download_official(str(eval_data), cache_root, revision)
    else:
        require(revision is None, f"eval_revision applies to babylm and babylm_fast, not to eval_data={eval_data}.")
        root, commit = Path(eval_data).expanduser(), None
    require(
        root.exists(),
        f"eval_data={eval_data} does not exist. Give a folder of tasks, a file of pairs, "
        "or babylm for the official sets.",
    )
    options = ReadOptions(encoding=encoding, encoding_key="eval_encoding", tsv_quotes=tsv_quotes)
    return Source(root, commit, options, max_tokens or MAX_TOKENS, columns or Columns())


def find_tasks(source: Source, claims: Callable[[Path], bool] = lambda file: False) -> list[Task]:
    """The tasks of items. `claims` is asked of each file, and takes those of other tasks."""
    found = _find_tasks(source, claims)
    return [replace(task, commit=source.commit, max_tokens=source.max_tokens) for task in found]


def _find_tasks(source: Source, claims: Callable[[Path], bool]) -> list[Task]:
    root = source.root
    if not root.is_dir():
        if claims(root):
            return []
        advice = unpacking_advice(root)
        require(not advice, f"eval_data={root} is an archive. {advice}")
        kind = _kind_of(root.parent)
        # One file of a task is not that task, so it keeps its own name.
        return [_read_task(file_stem(root), kind, root.name, [root], source)]
    folders = dict(_folders_with_items(root, set(), claims, source))
    require(
        folders,
        f"eval_data={root} holds no task. Expected the challenge's folders (blimp_fast, "
        "blimp_filtered, ...), or .jsonl, .csv or .tsv files with sentence_good and sentence_bad.",
    )
    has_others = not all(folders.values())
    folders = {folder: files for folder, files in folders.items() if files}
    if has_others or any(map(_kind_of, folders)):
        # The challenge's data also has tasks of other sorts, such as GLUE.
        others = [f for f, files in folders.items() if not _kind_of(f) and not _has_pairs(files, source)]
        if others:
            note(f"Not scored, being neither a known task nor pairs: {', '.join(map(str, others))}")
        folders = {folder: files for folder, files in folders.items() if folder not in others}
    tasks = []
    for name, places in _by_task(list(folders)).items():
        files = [file for place in places for file in folders[place]]
        folder = "+".join(map(_name_of, places))
        tasks.append(_read_task(name, _kind_of(places[0]), folder, files, source))
    order = [*CHALLENGE_FORMATS, "syntaxgym", None]
    return sorted(tasks, key=lambda task: (order.index(task.kind), task.name))


def select_tasks(tasks: list[Any], names: Sequence[str]) -> list[Any]:
    known = [task.name for task in tasks]
    require(names, f"tasks is empty. Choose from: {', '.join(known)}.")
    for name in names:
        require(name in known, f"tasks: eval_data has no task {name}. Choose from: {', '.join(known)}.")
    return [task for task in tasks if task.name in names]


def _name_of(folder: Path) -> str:
    return Path(os.path.abspath(folder)).name


def _kind_of(folder: Path) -> str | None:
    match = _CHALLENGE_FOLDER.fullmatch(_name_of(folder))
    return next(filter(None, match.groups())) if match else None


def _folders_with_items(
    folder: Path, seen: set[Path], claims: Callable[[Path], bool], source: Source
) -> Iterator[tuple[Path, list[Path]]]:
    """A folder of claimed files comes with an empty list."""
    seen.add(folder.resolve())
    if (folder / "details.json").is_file() and any((folder / name).is_file() for name in ("scores.json", "scores.csv")):
        return  # An evaluation's own output.
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__")))
    claimed = [entry for entry in entries if entry.is_file() and claims(entry)]
    entries = [entry for entry in entries if entry not in claimed]
    files = [
        entry for entry in entries if is_item_file(entry) or (not _kind_of(folder) and _is_headless(entry, source))
    ]
    subfolders = [entry for entry in entries if entry.is_dir()]
    name_unread(folder, [entry for entry in entries if entry not in files], _kind_of)
    if files or claimed:
        yield folder, files
    elif _kind_of(folder) and not subfolders:
        raise UserError(f"{folder} is named like a task, but holds no .jsonl file. Fill it or remove it.")
    for subfolder in subfolders:
        if subfolder.resolve() not in seen:
            yield from _folders_with_items(subfolder, seen, claims, source)


def _is_headless(file: Path, source: Source) -> bool:
    """Whether it holds items, though it is no table."""
    return file.is_file() and (is_suite(file, source.options) or holds_line_pairs(file, source.options, source.columns))


def _pair_columns(file: Path, source: Source) -> tuple[str, str] | None:
    """A header may lie under a title, where only a search for its names finds it."""
    good = [source.columns.good] if source.columns.good else []
    for required in [(), *((name,) for name in (*good, "sentence_good", *(pair[0] for pair in OTHER_PAIRS)))]:
        try:
            _, first = next(read_records(file, required, source.options, unusable=UnusableRows(file)), (0, {}))
        except UserError:
            continue
        if names := pair_columns(file, first, source.columns):
            return names
    return None


def _has_pairs(files: list[Path], source: Source) -> bool:
    for file in files:
        if not is_item_file(file) or _pair_columns(file, source):
            return True
        try:
            next(read_records(file, (), source.options), None)
        except UserError:
            return True  # Reading it as pairs then reports the fault.
    return False


def _by_task(folders: list[Path]) -> dict[str, list[Path]]:
    places = defaultdict(list)
    for folder in folders:
        places[_kind_of(folder) or _name_of(folder)].append(folder)
    for name, (first, *rest) in places.items():
        for other in rest:
            require(
                name == "global_piqa" and other.parent == first.parent,
                f"{first} and {other} would both be the task {name}. "
                "Point eval_data at a folder that holds only one of them.",
            )
    return places


def _read_items(file: Path, form: Format, options: ReadOptions, max_tokens: int | None) -> list[Item | None]:
    unusable = UnusableRows(file)
    rows: list[Row] = []
    decoded: list[Item | None] = []
    for line, fields in read_records(file, form.required, options, unusable=unusable):
        rows.append(Row(file, line - 1, fields))
        try:
            decoded.append(item := form.decode(rows[-1]))
        except RowError as error:
            unusable.add(line, f": {error}")
            continue
        # A word is a token at least, and a run may take minutes to get its tokenizer.
        if item and max_tokens and any(len(text.split()) > max_tokens for text in item.sentences):
            unusable.add(line, too_long(max_tokens))
    for name in form.groups:
        _check_groups(rows, name, unusable if name == "UID" else None)
    unusable.refuse()
    require(rows, f"{file} holds no items. Fill it or remove it.")
    return decoded


def too_long(max_tokens: int) -> str:
    return f": a candidate has more than {max_tokens:,} tokens. Shorten it, or raise eval_max_tokens."


def _check_groups(rows: list[Row], name: str, unusable: UnusableRows | None) -> None:
    """A spreadsheet saves merged cells as one value and then blanks, but a blank may also mean no group."""
    cells = {row.line + 1: row.cell(name) for row in rows}
    blank = [line for line, cell in cells.items() if cell in (None, "")]
    if not 0 < len(blank) < len(cells):
        return
    fix = "If cells were merged, unmerge them and fill in every row."
    if unusable is not None and "" in cells.values():
        for line in blank:
            unusable.add(line, f": {name} is blank, though other rows have one. {fix}")
    else:
        caution(f"{rows[0].path}, {name_lines(blank)}: no {name}, so these are grouped apart from the others. {fix}")


def _read_file(file: Path, kind: str | None, source: Source) -> Sequence[Item | None]:
    if is_suite(file, source.options):
        return read_suite(file, source.options)
    if file.suffix.lower() == ".txt":
        return read_line_pairs(file, source.options, source.columns)
    if kind or (names := _pair_columns(file, source)):
        return _read_items(
            file, CHALLENGE_FORMATS[kind] if kind else own_pairs(names), source.options, source.max_tokens
        )
    try:
        return _read_items(file, own_pairs(None), source.options, source.max_tokens)
    except UserError as error:
        advice = (
            " Name those of your pairs with eval_columns.good and eval_columns.bad. Words or regions go in stimuli=."
        )
        raise UserError(f"{error}{advice * ('has no column' in str(error))}") from None


def _read_task(name: str, kind: str | None, folder: str, files: list[Path], source: Source) -> Task:
    decoded = [item for file in files for item in _read_file(file, kind, source)]
    if suites := [item for item in decoded if isinstance(item, SuiteItem)]:
        require(len(suites) == len(decoded), f"{files[0].parent} holds both suites and pairs. Give each a folder.")
        kind = "syntaxgym"
    items = [item for item in decoded if item]
    require(items, f'{files[0].parent}: every item has "nothing" in an option, so none is left to score.')
    if kind is None and (odd := [item for item in items if any(map(INVISIBLE.search, item.sentences))]):
        caution(
            f"{odd[0].place} has a no-break space or an invisible character, which is scored as it stands "
            f"({len(odd):,} of {len(items):,} items do)."
        )
    if len({file.parent for file in files}) > 1:
        # Each of GlobalPIQA's folders names its files after the languages.
        names = [f"{item.path.parent.name}/{item.subtask}" for item in items]
        items = [replace(item, subtask=n, phenomenon=n) for item, n in zip(items, names, strict=True)]
    return Task(name, kind, folder, items, left_out=len(decoded) - len(items))


# Names what lies among the tasks and looks like one, but is not read.

_ARCHIVE = re.compile(r"\.(zip|7z|rar|tgz|tar(\.\w+)?)$", re.IGNORECASE)
_MAY_HOLD_ITEMS = re.compile(r"\.(json|jsonl|txt|tab|xlsx?|ods|numbers|arrow|pq|csv|tsv)(\.\w+)?$", re.IGNORECASE)


def unpacking_advice(path: Path) -> str | None:
    """None unless `path` is named like an archive."""
    if not _ARCHIVE.search(path.name):
        return None
    password = ", with the password in the challenge's README (github.com/babylm-org/babylm-eval)"
    return f"Unpack it into the folder {_unpacked(path)}{password * path.name.startswith('ewok')}."


def name_unread(folder: Path, entries: list[Path], kind_of: Callable[[Path], str | None]) -> None:
    """`kind_of` gives the challenge's task that a name stands for."""
    others = []
    for entry in entries:
        if entry.is_dir() or is_item_file(entry):
            continue
        if advice := unpacking_advice(entry):
            if not _unpacked(entry).is_dir():
                caution(f"{entry} is an archive, and is not scored. {advice}")
        elif kind_of(entry.with_name(entry.name.partition(".")[0])) or not entry.exists():
            caution(f"{entry} is not scored: a task is a folder of .jsonl, .csv, .tsv or .parquet files.")
        elif _MAY_HOLD_ITEMS.search(entry.name):
            others.append(entry.name)
    if others:
        note(f"Not read in {folder}, being neither .jsonl, .csv, .tsv nor .parquet: {', '.join(others)}")


def _unpacked(archive: Path) -> Path:
    return archive.parent / _ARCHIVE.sub("", archive.name)
