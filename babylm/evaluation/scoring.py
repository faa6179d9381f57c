"""Scores a model on a task of any kind, alone or shared among ranks."""

import math
from collections.abc import Callable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from babylm.console import caution
from babylm.errors import UserError, require
from babylm.evaluation.aoa import AoaTask
from babylm.evaluation.batches import Candidate, encode_items, in_windows
from babylm.evaluation.passes import context_length, has_position_table, usable_length
from babylm.evaluation.reading import ReadingTask, Word
from babylm.evaluation.results import Evaluation
from babylm.evaluation.scorer import Scorer
from babylm.evaluation.suite import AnyTask
from babylm.evaluation.surprisal import Surprisals
from babylm.evaluation.tasks import Task
from babylm.tokenization.folder import dropout_off

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

# Ranks take items in runs of this length, because neighbours share prefixes.
_RUN = 8
# A rank, and the number of ranks.
Shard = tuple[int, int]


def evaluate(
    model: "PreTrainedModel",
    tokenizer: "PreTrainedTokenizerBase",
    backend: str,
    tasks: Sequence[AnyTask],
    *,
    shard: Shard = (0, 1),
    gather: Callable[[Any], list[Any]] | None = None,
    batch_tokens: int | None = None,
) -> Evaluation:
    """Score a model in memory on the tasks that need no milestones.

    shard: (rank, number of ranks). Every rank calls this, and `gather` returns the values of all ranks.
    batch_tokens: tokens per forward pass; changes memory and speed, not results.
    """
    assert gather is not None or shard[1] == 1, "several ranks need gather"
    scorer, tasks = Scorer(model, tokenizer, backend, batch_tokens), [task for task in tasks if task.kind != "aoa"]
    mine: list[Any] | str
    try:
        check_tasks(scorer, tasks, shard)
        mine = [score_task(scorer, task, shard) for task in tasks]
    except UserError as error:
        # The other ranks would wait for ever for one that raised alone.
        mine = str(error)
    shares = gather(mine) if gather else [mine]
    for share in shares:
        require(not isinstance(share, str), str(share))
    # Ranks share the items, and each reads the few words of other tasks itself.
    joined = [
        [next(filter(None, parts)) for parts in zip(*found, strict=True)] if isinstance(task, Task) else found[0]
        for task, *found in zip(tasks, *shares, strict=True)
    ]
    return Evaluation.of(backend, zip(tasks, joined, strict=True))


def score_task(scorer: Scorer, task: AnyTask, shard: Shard = (0, 1)) -> Any:
    """What TaskResult or ReadingResult takes, or one milestone's part of an AoaResult. JSON can store it."""
    if isinstance(task, ReadingTask):
        return _reading(Surprisals(scorer), task)
    if isinstance(task, AoaTask):
        return _acquisition(Surprisals(scorer), scorer.tokenizer, task)
    return _items(scorer, task, shard)


def check_tasks(scorer: Scorer, tasks: Sequence[AnyTask], shard: Shard = (0, 1)) -> None:
    """Refuse an item that the model cannot take, before the first task is scored."""
    encoded = [_encoded(scorer, task, shard) for task in tasks if isinstance(task, Task)]
    scorer.check_embedding(candidate for items in encoded for item in items.values() for candidate in item)


def check_lengths(tokenizer: "PreTrainedTokenizerBase", tasks: Sequence[Task], context: int | None) -> None:
    """Refuse an item that is longer than `context` tokens or its task's limit, before any model exists."""
    for task in tasks:
        limits = [limit for limit in (context, task.max_tokens) if limit is not None]
        # Encoding whole tasks takes seconds. Without a context, it is spared items of too few bytes to matter.
        items = [i for i in task.items if context or any(2 * len(s.encode()) > n for s in i.sentences for n in limits)]
        encode_items(tokenizer, items, context, shifted=False, max_tokens=task.max_tokens)


def _encoded(scorer: Scorer, task: Task, shard: Shard) -> dict[int, list[Candidate]]:
    """The candidates of this rank's items, by the item's index."""
    context, shifted = context_length(scorer.model), scorer.backend in ("causal", "mntp")
    if (key := (task.fingerprint, shard, context, shifted)) not in scorer.encoded:
        indices = [index for index in range(len(task.items)) if index // _RUN % shard[1] == shard[0]]
        with dropout_off(scorer.tokenizer):
            items = [task.items[index] for index in indices]
            found = encode_items(scorer.tokenizer, items, context, shifted=shifted, max_tokens=task.max_tokens)
        scorer.encoded[key] = dict(zip(indices, found, strict=True))
        trained = usable_length(scorer.model)
        if trained and not _window(scorer, task) and any(len(c.ids) > trained for item in found for c in item):
            caution(
                f"some items of {task.name} are longer than the {trained} tokens that the model was trained on. "
                "It reads them whole, as in the challenge, and is poorer at that."
            )
    return scorer.encoded[key]


def _window(scorer: Scorer, task: Task) -> int | None:
    """The challenge reads its own tasks whole, whatever the model."""
    return usable_length(scorer.model) if task.kind is None and has_position_table(scorer.model) else None


def _items(scorer: Scorer, task: Task, shard: Shard) -> list[list[float] | None]:
    """The candidates' log-probabilities for each item, and None for those of other ranks."""
    items, window = _encoded(scorer, task, shard), _window(scorer, task)
    whole = {candidate: None for item in items.values() for candidate in item}
    parts = {candidate: in_windows(candidate, window, scorer.backend == "causal") for candidate in whole}
    scores = scorer.sums((part for own in parts.values() for part in own), task.name)
    found: list[list[float] | None] = [None] * len(task.items)
    for index, item in items.items():
        sums = [sum(scores[p] for p in parts[c]) / (len(c.scored) if task.kind == "global_piqa" else 1) for c in item]
        if not all(map(math.isfinite, sums)):
            raise UserError(
                f"{task.items[index].place}: the model gives a score that is not finite. "
                "Its training may have diverged."
            )
        found[index] = sums
    return found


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
