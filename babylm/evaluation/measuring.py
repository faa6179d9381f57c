"""What a model gives on a task of any kind, in a form that JSON can store."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from babylm.evaluation.aoa import AoaTask
from babylm.evaluation.loading import LoadedModel
from babylm.evaluation.reading import ReadingResult, ReadingTask, Word
from babylm.evaluation.results import Evaluation
from babylm.evaluation.scoring import evaluate
from babylm.evaluation.suite import AnyTask
from babylm.evaluation.surprisal import Surprisals
from babylm.evaluation.tasks import Task


def measure(loaded: LoadedModel, task: AnyTask, batch_tokens: int | None = None) -> Any:
    """What TaskResult or ReadingResult takes, or one milestone's part of an AoaResult."""
    if isinstance(task, ReadingTask):
        return _reading(Surprisals(loaded, batch_tokens), task)
    if isinstance(task, AoaTask):
        return _acquisition(Surprisals(loaded, batch_tokens), loaded.tokenizer, task)
    evaluation = evaluate(loaded.model, loaded.tokenizer, loaded.backend, [task], batch_tokens=batch_tokens)
    return evaluation.results[0].log_probs


def evaluate_final(
    loaded: LoadedModel, tasks: Sequence[AnyTask], batch_tokens: int | None = None, **ranks: Any
) -> Evaluation:
    """The tasks that need no milestones. Ranks share the items, and each reads the few words itself."""
    items = [task for task in tasks if isinstance(task, Task)]
    found = evaluate(loaded.model, loaded.tokenizer, loaded.backend, items, batch_tokens=batch_tokens, **ranks)
    tables = [task for task in tasks if isinstance(task, ReadingTask)]
    return replace(found, human=[ReadingResult(task, measure(loaded, task, batch_tokens)) for task in tables])


def _reading(surprisals: Surprisals, task: ReadingTask) -> dict[str, Any]:
    if task.previous is None:
        return {"pred": surprisals.in_text(task.words)}
    found = iter(surprisals.as_in_reading([*task.words, *filter(None, task.previous)]))
    own = list(islice(found, len(task.words)))
    return {"pred": own, "prev_pred": [next(found) if word else None for word in task.previous]}


def _acquisition(surprisals: Surprisals, tokenizer: Any, task: AoaTask) -> dict[str, Any]:
    sentences = [(f"{c.strip()} {word.strip()}", word.strip()) for word, own in task.contexts.items() for c in own]
    found = iter(surprisals.as_completions([Word(text, len(text) - len(word), len(text)) for text, word in sentences]))
    texts = ["The", *(f"The {word}" for word in task.contexts)]
    article, *lengths = map(len, tokenizer(texts, add_special_tokens=False)["input_ids"])
    chance = [max(1, length - article) * math.log(tokenizer.vocab_size) for length in lengths]
    return {
        "surprisals": {word: list(islice(found, len(own))) for word, own in task.contexts.items()},
        "chance": dict(zip(task.contexts, chance, strict=True)),
    }
