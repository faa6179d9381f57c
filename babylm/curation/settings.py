"""The settings of a curation, checked before any work."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from string import Formatter
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from babylm.corpus.reading import ReadOptions
from babylm.curation.filters import Filter
from babylm.errors import UserError, require

# Text made from a row's columns.


@dataclass(frozen=True)
class Templates:
    """The prompt with and without a system prompt, and the text for training. `{name}` is a column."""

    with_system: str
    without_system: str
    text: str

    def check(self, columns: Collection[str]) -> None:
        """Refuse a template that names anything but `columns`, or for `text` also the input."""
        for key, template in vars(self).items():
            known = [*columns, "input"] if key == "text" else list(columns)
            try:
                fields = [parsed[1:] for parsed in Formatter().parse(template) if parsed[1] is not None]
            except ValueError as error:
                raise UserError(f"templates.{key}: {error}. Write a literal brace twice.") from None
            require(
                fields and all(name in known and not spec and not how for name, spec, how in fields),
                f"templates.{key} must use some of {', '.join(f'{{{name}}}' for name in known)} and no other "
                "field. Write a literal brace twice.",
            )

    def inputs(self, rows: pa.Table) -> pa.ChunkedArray:
        plain = pc.equal(rows["system_prompt"], "")
        return pc.if_else(plain, _fill(self.without_system, rows), _fill(self.with_system, rows))

    def texts(self, rows: pa.Table) -> pa.ChunkedArray:
        return _fill(self.text, rows)


def _fill(template: str, rows: pa.Table) -> pa.ChunkedArray:
    parts: list[str | pa.ChunkedArray] = []
    for literal, name, _, _ in Formatter().parse(template):
        parts += [literal] if name is None else [literal, rows[name]]
    return pc.binary_join_element_wise(*parts, "")


TOKEN_COLUMNS = ("tok_input", "tok_output", "tok_input_length", "tok_output_length")
_BASIC_COLUMNS = ("id", "system_prompt", "question", "response")


@dataclass(frozen=True)
class CurationSettings:
    """The keys of conf/curate.yaml, which holds the defaults."""

    dataset_pq_path: Path
    model_dir: str
    export_dir: Path
    stem: str
    encoding: str | None
    columns: dict[str, str | None]
    templates: Templates
    filters: dict[str, Filter]
    response_init_token: int | None
    num_total_samples: int
    calibration_subset_size: int
    sample_seed: int
    calibration_seed: int
    tsv_quotes: Literal["csv", "text"] | None = None

    def __post_init__(self) -> None:
        self.read_options()
        require(
            re.fullmatch(r"\w[\w .+-]{0,99}", self.stem),
            f"stem={self.stem} must be a plain file name: up to 100 letters, digits, '_', '-' and '.'.",
        )
        require(self.num_total_samples > 0, f"num_total_samples={self.num_total_samples} must be positive.")
        require(
            0 <= self.calibration_subset_size <= self.num_total_samples,
            f"calibration_subset_size={self.calibration_subset_size} must be between 0 and "
            f"num_total_samples={self.num_total_samples}, from which it is drawn.",
        )
        for key, seed in [("sample_seed", self.sample_seed), ("calibration_seed", self.calibration_seed)]:
            require(0 <= seed < 2**32, f"{key}={seed} must be between 0 and {2**32 - 1}.")
        self._check_columns()

    def _check_columns(self) -> None:
        for name in _BASIC_COLUMNS:
            optional = name in ("id", "system_prompt") and name in self.columns
            require(optional or self.columns.get(name), f"columns.{name} must name a column of the input.")
        for name in self.columns:
            made = name in ("output", "origin", "input") or name.startswith("tok_")
            require(not made, f"columns.{name}: curation makes a column of that name. Choose another.")
        text_columns = [*self.text_columns().keys(), "origin"]
        self.templates.check(text_columns)
        known = [*text_columns, "input", *TOKEN_COLUMNS]
        for name, step in self.filters.items():
            for column in step.columns:
                require(column in known, f"filters.{name}: {column!r} is not one of {', '.join(known)}.")

    def text_columns(self) -> dict[str, str | None]:
        """The input's name for each column, by its name in the result."""
        return {"output" if name == "response" else name: theirs for name, theirs in self.columns.items()}

    def read_options(self) -> ReadOptions:
        return ReadOptions(
            self.encoding, text_field="", encoding_key="encoding", normalize=False, tsv_quotes=self.tsv_quotes
        )
