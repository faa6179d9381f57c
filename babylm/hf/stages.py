"""The training that a model rests on, its own and that of other models, each counted once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from pydantic import NonNegativeInt

FORMAT_VERSION = 1
# In an export. It is hidden, and stays off the Hub, since it could confirm a guess at a private corpus.
SKETCH_FILE = ".training_text.npy"
COUNTS_FILE = "token_counts.npy"
_OPTIONAL = ("setting", "track", "most_exposures")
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
    # A fingerprint that the seeds of one setting share.
    setting: str | None = None
    track: str | None = None
    # Of any token, where a curriculum or weights favour some text.
    most_exposures: NonNegativeInt | None = None


def joined(*histories: Iterable[Stage]) -> list[Stage]:
    """Where two hold the same run, it counts as far as either has followed it.

    It is listed twice if it went further as a teacher than it did in the weights.
    """
    stages: dict[tuple[str, bool], Stage] = {}
    for stage in (stage for history in histories for stage in history):
        known = stages.setdefault(key := (stage.id, stage.role == "weights"), stage)
        stages[key] = replace(max(known, stage, key=_extent), role=known.role)
    return [
        stage
        for (id_, in_weights), stage in stages.items()
        if in_weights or (id_, True) not in stages or _extent(stage) > _extent(stages[id_, True])
    ]


def _extent(stage: Stage) -> int:
    return -1 if stage.words_seen is None else stage.words_seen


def in_role(history: Iterable[Stage], role: Role) -> list[Stage]:
    return [replace(stage, role=role) for stage in history]


def words_seen(history: Iterable[Stage]) -> int:
    return sum(stage.words_seen or 0 for stage in history if stage.role == "weights")


def ancillary_words(history: Sequence[Stage]) -> int:
    """Those that teachers and scorers saw, and the weights did not."""
    inherited = {stage.id: stage.words_seen or 0 for stage in history if stage.role == "weights"}
    return sum((stage.words_seen or 0) - inherited.get(stage.id, 0) for stage in history if stage.role != "weights")


def corpus_words(history: Iterable[Stage]) -> int:
    """Stages with the very same text share it. Texts that only overlap are each counted whole."""
    return sum({stage.text_fingerprint: stage.corpus_words or 0 for stage in history}.values())


def uncounted(history: Iterable[Stage]) -> list[str]:
    return [stage.name for stage in history if stage.words_seen is None]


def as_facts(history: Sequence[Stage]) -> dict[str, Any]:
    """For a summary and a model card."""
    stages = [asdict(stage) | {"attention": list(stage.attention)} for stage in history]
    stages = [{key: x for key, x in stage.items() if x is not None or key not in _OPTIONAL} for stage in stages]
    ancillary = {"ancillary_words": ancillary_words(history)} if any(s.role != "weights" for s in history) else {}
    return {"words_seen": words_seen(history), **ancillary, "lineage": stages}


def from_facts(facts: Mapping[str, Any]) -> list[Stage]:
    return [Stage(**stage) for stage in facts.get("lineage") or ()]
