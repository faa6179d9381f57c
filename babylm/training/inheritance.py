"""What a run takes over from other models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from babylm.cache import fingerprint
from babylm.hf import stages
from babylm.hf.stages import Stage
from babylm.models.base import LanguageModel
from babylm.objectives.distillation import Teachers


@dataclass(frozen=True)
class Inheritance:
    """`own` is the run's stage as far as its settings tell it. `start` gives a new model its parent's weights."""

    own: Stage
    earlier: Sequence[Stage] = ()
    start: Callable[[LanguageModel], None] | None = None
    teachers: Teachers | None = None
    milestones: Sequence[Path] = ()
    trained_length: int | None = None  # the parent's

    @property
    def words_seen(self) -> int:
        return stages.words_seen(self.earlier)

    @property
    def ancillary_words(self) -> int:
        return stages.ancillary_words(self.earlier)

    def facts(self, words_seen: int, data: dict[str, Any]) -> dict[str, Any]:
        """`data`'s facts and the lineage. Other parents or teachers count as other data, which stops a resume."""
        key = data["data_fingerprint"]
        if self.earlier:
            key = fingerprint(key, list({stage.id: stage.words_seen for stage in self.earlier}.items()))
        own = replace(
            self.own,
            id=fingerprint(self.own.id, key),
            words_seen=words_seen - self.words_seen,
            corpus_words=data["corpus_words"],
            text_fingerprint=data["text_fingerprint"],
            most_exposures=data.get("most_exposures"),
        )
        return data | {"data_fingerprint": key} | stages.as_facts([*self.earlier, own])
