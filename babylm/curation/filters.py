"""Reasons to drop a row. Each looks at a batch of rows at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ConfigDict, with_config

from babylm.errors import require

Flags: TypeAlias = pa.Array | pa.ChunkedArray | np.ndarray


@runtime_checkable
class Filter(Protocol):
    @property
    def columns(self) -> Sequence[str]:
        """The columns it reads. Rows are tokenized just before the first filter that reads a `tok_` one."""

    def drops(self, rows: pa.Table) -> Flags:
        """One bool for each row, true to drop it."""


def _any(flags: Sequence[Flags], rows: pa.Table) -> np.ndarray:
    return np.logical_or.reduce([np.zeros(len(rows), dtype=bool), *map(np.asarray, flags)])


@dataclass(frozen=True)
class Missing:
    """A cell is null or empty, which CSV cannot tell apart."""

    columns: tuple[str, ...]

    def drops(self, rows: pa.Table) -> Flags:
        return _any([pc.equal(rows[name], "") for name in self.columns], rows)


@dataclass(frozen=True)
class Characters:
    """A cell has a character that is neither ASCII nor in `allowed`."""

    columns: tuple[str, ...]
    allowed: str

    def drops(self, rows: pa.Table) -> Flags:
        escaped = "".join(f"\\x{{{ord(character):x}}}" for character in self.allowed)
        pattern = f"[^\\x00-\\x7f{escaped}]"
        return _any([pc.match_substring_regex(rows[name], pattern) for name in self.columns], rows)


@dataclass(frozen=True)
class TooLong:
    """The input or the output has `limit` tokens or more."""

    limit: int
    columns = ("tok_input_length", "tok_output_length")

    def __post_init__(self) -> None:
        require(self.limit > 1, f"seqlen_limit={self.limit} must be 2 or more.")

    def drops(self, rows: pa.Table) -> Flags:
        return _any([pc.greater_equal(rows[name], self.limit) for name in self.columns], rows)


@dataclass(frozen=True)
class ShortOutput:
    """The output has fewer than `min_tokens` tokens."""

    min_tokens: int
    columns = ("tok_output_length",)

    def drops(self, rows: pa.Table) -> Flags:
        return pc.less(rows["tok_output_length"], self.min_tokens)


@dataclass(frozen=True)
class BlockedPrompt:
    """The system prompt is one of `prompts`, in a row from one of `origins` (None for any)."""

    prompts: tuple[str, ...]
    origins: tuple[str, ...] | None
    columns = ("system_prompt", "origin")

    def drops(self, rows: pa.Table) -> Flags:
        blocked = pc.is_in(rows["system_prompt"], pa.array(self.prompts, pa.string()))
        if self.origins is None:
            return blocked
        return pc.and_(blocked, pc.is_in(rows["origin"], pa.array(self.origins, pa.string())))


@with_config(ConfigDict(extra="forbid", coerce_numbers_to_str=True))
@dataclass(frozen=True)
class Keyphrase:
    """Literal text in the column `col`. With `startswith`, case always matters."""

    col: str
    phrase: str
    startswith: bool = False
    case: bool = False

    def __post_init__(self) -> None:
        require(self.phrase, "an empty phrase would match every row")
        require(not self.col.startswith("tok_"), f"{self.col} is not a column of text")

    def matches(self, rows: pa.Table) -> Flags:
        if self.startswith:
            return pc.starts_with(rows[self.col], self.phrase)
        return pc.match_substring(rows[self.col], self.phrase, ignore_case=not self.case)


@dataclass(frozen=True)
class Keyphrases:
    """Any of `phrases` matches."""

    phrases: tuple[Keyphrase, ...]

    @property
    def columns(self) -> list[str]:
        return [phrase.col for phrase in self.phrases]

    def drops(self, rows: pa.Table) -> Flags:
        return _any([phrase.matches(rows) for phrase in self.phrases], rows)
