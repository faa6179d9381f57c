"""Counts the words of parents, teachers and scorers against a run's budget."""

from collections.abc import Sequence
from dataclasses import replace

from babylm.console import caution, note
from babylm.data.settings import WordBudget
from babylm.errors import require
from babylm.models import stages
from babylm.models.stages import Stage


def counted(history: Sequence[Stage], budget: WordBudget) -> list[Stage]:
    """With the user's count where no card tells one. Under a limit, an unknown count is taken to be over it."""
    unknown, limit = ", ".join(stages.uncounted(history)), budget.max_words_seen
    if budget.outside_words is not None:
        if not unknown:
            caution("budget.outside_words has no effect: no parent or teacher lacks a count of its words.")
        history = [replace(s, words_seen=budget.outside_words) if s.words_seen is None else s for s in history]
    elif unknown:
        problem = f"nothing tells how many words {unknown} has seen"
        require(not limit, f"{problem}, so budget.max_words_seen={limit} cannot be kept. Set budget.outside_words=N.")
        caution(f"{problem}, so the run's counts leave them out. If you know, set budget.outside_words=N.")
    inherited, ancillary = stages.words_seen(history), stages.ancillary_words(history)
    require(
        not limit or inherited + ancillary < limit,
        f"{', '.join(stage.name for stage in history)} already saw {inherited + ancillary:,} words, "
        f"which leaves nothing of budget.max_words_seen={limit}.",
    )
    if inherited or ancillary:
        note(f"Words seen before this run: {inherited:,} by its weights, {ancillary:,} by teachers and scorers")
    return list(history)


def judge_corpora(history: Sequence[Stage], budget: WordBudget) -> None:
    """Only a warning, because texts that differ may still overlap."""
    if (limit := budget.max_corpus_words) and (words := stages.corpus_words(history)) > limit:
        caution(
            f"this run and the models that it rests on have {words:,} words of text together, which is over "
            f"budget.max_corpus_words={limit} unless their texts overlap."
        )
