"""Scores a model on a task of any kind, alone or shared among ranks."""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from babylm.console import caution
from babylm.errors import UserError, require
from babylm.evaluation.aoa import AoaTask
from babylm.evaluation.batches import Candidate, encode_items, in_windows
from babylm.evaluation.passes import context_length, has_position_table, usable_length
from babylm.evaluation.reading import ReadingTask
from babylm.evaluation.results import USUAL, Conventions, Evaluation
from babylm.evaluation.stimuli import Stimuli
from babylm.evaluation.suite import AnyTask
from babylm.evaluation.surprisal import Surprisals
from babylm.evaluation.syntaxgym import METRICS, SuiteItem
from babylm.evaluation.tasks import Task
from babylm.evaluation.token_scores import TokenScorer
from babylm.evaluation.words import Word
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
    conventions: Conventions = USUAL,
) -> Evaluation:
    """Score a model in memory on the tasks that need no milestones.

    shard: (rank, number of ranks). Every rank calls this, and `gather` returns the values of all ranks.
    batch_tokens: tokens per forward pass; changes memory and speed, not results.
    """
    assert gather is not None or shard[1] == 1, "several ranks need gather"
    scorer, tasks = (
        TokenScorer(model, tokenizer, backend, batch_tokens, conventions),
        [task for task in tasks if task.kind != "aoa"],
    )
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
    return Evaluation.of(backend, zip(tasks, joined, strict=True), conventions=conventions)


def score_task(scorer: TokenScorer, task: AnyTask | Stimuli, shard: Shard = (0, 1)) -> Any:
    """What TaskResult or ReadingResult takes, a milestone's part of an AoaResult, or the values of stimuli.

    JSON can store it.
    """
    if isinstance(task, Stimuli):
        is_table = task.name == "stimuli"
        own = scorer.by_default(word_boundary=True, **{"start_token": True} if is_table else {})
        surprisals, counts = own.surprisals(task.table.words, left_only=not is_table)
        return {"surprisal": _or_none(surprisals), "n_tokens": counts.tolist()}
    if isinstance(task, ReadingTask):
        return _reading(scorer, task)
    if isinstance(task, AoaTask):
        return _acquisition(Surprisals(scorer), scorer.tokenizer, task)
    if task.is_of_words or scorer.language or (task.kind is None and scorer.conventions.of(task)):
        return _by_conventions(scorer, task, shard)
    return _items(scorer, task, shard)


def check_tasks(scorer: TokenScorer, tasks: Sequence[AnyTask | Stimuli], shard: Shard = (0, 1)) -> None:
    """Refuse an item that the model cannot take, before the first task is scored."""
    encoded = [_encoded(scorer, task, shard) for task in tasks if isinstance(task, Task)]
    scorer.check_embedding(candidate for items in encoded for item in items.values() for candidate in item)


def _or_none(values: np.ndarray) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]


def _share_of(task: Task, shard: Shard) -> list[int]:
    return [index for index in range(len(task.items)) if index // _RUN % shard[1] == shard[0]]


def _by_conventions(scorer: TokenScorer, task: Task, shard: Shard) -> list[list[float] | None]:
    """The regions of suites, or items that are read otherwise than in the challenge."""
    if task.kind is not None and not task.is_of_words:
        scorer = copy.copy(scorer)
        scorer.conventions = USUAL
    items = {index: task.items[index] for index in _share_of(task, shard)}
    tokens = scorer.tokenize(text for item in items.values() for text in item.sentences)
    values = dict(zip(tokens, scorer.read_texts(list(tokens.values())), strict=True))
    suites = [item for item in items.values() if isinstance(item, SuiteItem)]
    corrected: dict[Word, float] = {}
    if scorer.conventions.word_boundary and suites:
        require(all(item.metric == "sum" for item in suites), "word_boundary=true needs suites whose metric is sum.")
        regions = [word for item in suites for word in item.regions.values()]
        corrected = dict(zip(regions, scorer.surprisals(regions)[0].tolist(), strict=True))

    def of_region(word: Word, metric: str) -> float:
        # A first token that cannot be scored counts as 0, as in SyntaxGym.
        own = np.nan_to_num(-values[word.text][tokens[word.text].of(word)]).tolist()
        found = corrected.get(word, math.nan)
        return found if math.isfinite(found) else METRICS[metric](own) if own else 0.0

    def of_completion(text: str, completion: str) -> float:
        own = values[text][tokens[text].of(Word(text, len(text) - len(completion), len(text)))]
        return float(np.nanmean(own) if task.kind == "global_piqa" else np.nansum(own))

    found: list[list[float] | None] = [None] * len(task.items)
    for index, item in items.items():
        if isinstance(item, SuiteItem):
            found[index] = [of_region(word, item.metric) for word in item.regions.values()]
        else:
            found[index] = [of_completion(*pair) for pair in zip(item.sentences, item.completions, strict=True)]
    return found


def check_lengths(tokenizer: "PreTrainedTokenizerBase", tasks: Sequence[Task], context: int | None) -> None:
    """Refuse an item that is longer than `context` tokens or its task's limit, before any model exists."""
    for task in tasks:
        limits = [limit for limit in (context, task.max_tokens) if limit is not None]
        # Encoding whole tasks takes seconds. Without a context, it is spared items of too few bytes to matter.
        items = [i for i in task.items if context or any(2 * len(s.encode()) > n for s in i.sentences for n in limits)]
        encode_items(tokenizer, items, context, shifted=False, max_tokens=task.max_tokens)


def _encoded(scorer: TokenScorer, task: Task, shard: Shard) -> dict[int, list[Candidate]]:
    """The candidates of this rank's items, by the item's index."""
    context, shifted = context_length(scorer.model), scorer.backend in ("causal", "mntp")
    if (key := (task.fingerprint, shard, context, shifted)) not in scorer.encoded:
        indices = _share_of(task, shard)
        with dropout_off(scorer.tokenizer):
            items = [task.items[index] for index in indices]
            found = encode_items(scorer.tokenizer, items, context, shifted=shifted, max_tokens=task.max_tokens)
        scorer.encoded[key] = dict(zip(indices, found, strict=True))
        trained = usable_length(scorer.model)
        if (
            trained
            and not (task.is_of_words or _window(scorer, task))
            and any(len(c.ids) > trained for item in found for c in item)
        ):
            caution(
                f"some items of {task.name} are longer than the {trained} tokens that the model was trained on. "
                "It reads them whole, as in the challenge, and is poorer at that."
            )
    return scorer.encoded[key]


def _window(scorer: TokenScorer, task: Task) -> int | None:
    """The challenge reads its own tasks whole, whatever the model."""
    return usable_length(scorer.model) if task.kind is None and has_position_table(scorer.model) else None


def _items(scorer: TokenScorer, task: Task, shard: Shard) -> list[list[float] | None]:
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


def _reading(scorer: TokenScorer, task: ReadingTask) -> dict[str, Any]:
    if task.previous is None:
        return {"pred": _or_none(scorer.by_default(word_boundary=True).surprisals(task.words, left_only=True)[0])}
    surprisals = Surprisals(scorer)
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
