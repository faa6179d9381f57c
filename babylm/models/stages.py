"""The training that a model rests on, its own and that of other models, each counted once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from pydantic import NonNegativeInt

FORMAT_VERSION = 1
Role = Literal["weights", "teacher", "scorer"]


@dataclass(frozen=True)
class Stage:
    """One run. `role` is how it reached this model: through the weights, or by teaching it or ordering its text."""

    # The same for all milestones of the run.
    id: str
    # In this stage alone; None if nobody has told.
    words_seen: NonNegativeInt | None
    role: Role = "weights"
    name: str = ""
    corpus_words: NonNegativeInt | None = None
    text_fingerprint: str | None = None
    # A fingerprint of the tokenizer's settings, and whether it comes from a model that no stage stands for.
    tokenizer: str | None = None
    foreign_tokenizer: bool = False
    attention: tuple[str, ...] = ()


def joined(*histories: Iterable[Stage]) -> list[Stage]:
    """Where two hold the same run, it counts as far as either has followed it."""
    stages: dict[str, Stage] = {}
    for stage in (stage for history in histories for stage in history):
        known = stages.setdefault(stage.id, stage)
        further = max(known, stage, key=lambda each: -1 if each.words_seen is None else each.words_seen)
        stages[stage.id] = replace(further, role="weights" if stage.role == "weights" else known.role)
    return list(stages.values())


def in_role(history: Iterable[Stage], role: Role) -> list[Stage]:
    return [replace(stage, role=role) for stage in history]


def words_seen(history: Iterable[Stage]) -> int:
    return sum(stage.words_seen or 0 for stage in history if stage.role == "weights")


def ancillary_words(history: Iterable[Stage]) -> int:
    return sum(stage.words_seen or 0 for stage in history if stage.role != "weights")


def corpus_words(history: Iterable[Stage]) -> int:
    """Stages with the very same text share it. Texts that only overlap are each counted whole."""
    return sum({stage.text_fingerprint: stage.corpus_words or 0 for stage in history}.values())


def uncounted(history: Iterable[Stage]) -> list[str]:
    return [stage.name for stage in history if stage.words_seen is None]


def as_facts(history: Sequence[Stage]) -> dict[str, Any]:
    """For a summary and a model card."""
    stages = [asdict(stage) | {"attention": list(stage.attention)} for stage in history]
    ancillary = {"ancillary_words": ancillary_words(history)} if any(s.role != "weights" for s in history) else {}
    return {"words_seen": words_seen(history), **ancillary, "lineage": stages}


def from_facts(facts: Mapping[str, Any]) -> list[Stage]:
    return [Stage(**stage) for stage in facts.get("lineage") or ()]
