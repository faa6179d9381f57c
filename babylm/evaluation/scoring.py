"""Scores a model on tasks, alone or shared among ranks."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from babylm.console import caution, progress_bar
from babylm.errors import UserError, require
from babylm.evaluation.candidates import Candidate, encode_items, in_windows
from babylm.evaluation.results import Evaluation, TaskResult, check_backend
from babylm.evaluation.scorer import Scorer, context_length, has_position_table, usable_length
from babylm.evaluation.tasks import Task
from babylm.models.cpu import fastest_attention
from babylm.tokenization.folder import dropout_off

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

# Ranks take items in runs of this length, because neighbours share prefixes.
_RUN = 8

# For each task, the candidates' scores by the index of their item.
_Share = list[dict[int, list[float]]]


def check_lengths(tokenizer: "PreTrainedTokenizerBase", tasks: Sequence[Task], context: int | None) -> None:
    """Refuse an item that is longer than `context` tokens or its task's limit, before any model exists."""
    for task in tasks:
        limits = [limit for limit in (context, task.max_tokens) if limit is not None]
        # Encoding whole tasks takes seconds. Without a context, it is spared items of too few bytes to matter.
        items = [i for i in task.items if context or any(2 * len(s.encode()) > n for s in i.sentences for n in limits)]
        encode_items(tokenizer, items, context, shifted=False, max_tokens=task.max_tokens)


def require_mask(tokenizer: "PreTrainedTokenizerBase", backend: str) -> None:
    require(
        backend not in ("mlm", "mntp") or tokenizer.mask_token_id is not None,
        f"backend={backend} needs a mask token, and this tokenizer has none. Use backend=causal.",
    )


def evaluate(
    model: "PreTrainedModel",
    tokenizer: "PreTrainedTokenizerBase",
    backend: str,
    tasks: Sequence[Task],
    *,
    shard: tuple[int, int] = (0, 1),
    gather: Callable[[Any], list[Any]] | None = None,
    batch_tokens: int | None = None,
) -> Evaluation:
    """Score every item in float32, on the model's device.

    shard: (rank, number of ranks). Every rank calls this, and `gather` returns the values of all ranks.
    batch_tokens: tokens per forward pass; changes memory and speed, not results.
    """
    check_backend(backend)
    require_mask(tokenizer, backend)
    assert gather is not None or shard[1] == 1, "several ranks need gather"
    mine: _Share | str
    try:
        with scoring_mode(model) as exact, dropout_off(tokenizer):
            mine = _score_share(exact, tokenizer, backend, tasks, shard, batch_tokens)
    except UserError as error:
        # The other ranks would wait for ever for one that raised alone.
        mine = str(error)
    joined: _Share = [{} for _ in tasks]
    for share in gather(mine) if gather else [mine]:
        if isinstance(share, str):
            raise UserError(share)
        for found, part in zip(joined, share, strict=True):
            found.update(part)
    results = [
        TaskResult(task, [found[index] for index in range(len(task.items))])
        for task, found in zip(tasks, joined, strict=True)
    ]
    return Evaluation(backend, results)


def _score_share(
    model: "PreTrainedModel",
    tokenizer: "PreTrainedTokenizerBase",
    backend: str,
    tasks: Sequence[Task],
    shard: tuple[int, int],
    batch_tokens: int | None,
) -> _Share:
    rank, ranks = shard
    encode = partial(encode_items, tokenizer, context=context_length(model), shifted=backend in ("causal", "mntp"))
    # All tasks are checked before the first is scored.
    encoded = []
    for task in tasks:
        indices = [index for index in range(len(task.items)) if index // _RUN % ranks == rank]
        candidates = encode([task.items[index] for index in indices], max_tokens=task.max_tokens)
        encoded.append(dict(zip(indices, candidates, strict=True)))
    share: _Share = [{} for _ in tasks]
    everything = [candidate for items in encoded for item in items.values() for candidate in item]
    trained = usable_length(model)
    check_embedding(model, tokenizer, everything, masks=backend in ("mlm", "mntp"))
    sample = max(everything, key=lambda candidate: len(candidate.ids), default=None)
    if sample is None:
        return share
    scorer = Scorer(model, backend, tokenizer.mask_token_id, batch_tokens, sample)
    with progress_bar() as bar:
        for task, items, found in zip(tasks, encoded, share, strict=True):
            whole = {candidate: None for item in items.values() for candidate in item}
            # The challenge reads its own tasks whole, whatever the model.
            window = trained if task.kind is None and has_position_table(model) else None
            if trained and not window and any(len(candidate.ids) > trained for candidate in whole):
                caution(
                    f"some items of {task.name} are longer than the {trained} tokens that the model was trained on. "
                    "It reads them whole, as in the challenge, and is poorer at that."
                )
            parts = {candidate: in_windows(candidate, window, backend == "causal") for candidate in whole}
            # Equal candidates are scored once, and so tie exactly.
            distinct = list(dict.fromkeys(part for own in parts.values() for part in own))
            if not distinct:
                continue
            line = bar.add_task(f"Scoring {task.name}", total=sum(len(c.scored) for c in distinct))
            scores = dict(zip(distinct, scorer.score(distinct, partial(bar.advance, line)).tolist(), strict=True))
            sums = {candidate: sum(scores[part] for part in own) for candidate, own in parts.items()}
            for index, item in items.items():
                found[index] = [sums[c] / (len(c.scored) if task.kind == "global_piqa" else 1) for c in item]
                if not all(map(math.isfinite, found[index])):
                    raise UserError(
                        f"{task.items[index].place}: the model gives a score that is not finite. "
                        "Its training may have diverged."
                    )
    return share


def check_embedding(
    model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", candidates: Iterable[Candidate], *, masks: bool
) -> None:
    rows = getattr(model.config.get_text_config(), "vocab_size", None)
    size = max(tokenizer.get_vocab().values()) + 1
    if rows is None or size <= rows:
        return
    sizes = f"the tokenizer has {size:,} tokens, but the model's embedding has {rows:,}"
    used = [*(max(candidate.ids) for candidate in candidates), tokenizer.mask_token_id if masks else 0]
    # Some published models have a spare token or two, which no text gives.
    require(
        max(used) < rows,
        f"{sizes}, and scoring needs id {max(used)}. Save the tokenizer that the model was trained with, "
        "or call resize_token_embeddings and train the new tokens.",
    )
    caution(f"{sizes}. No item needs the others, but check that the two belong together.")


@contextmanager
def scoring_mode(model: "PreTrainedModel") -> Iterator["PreTrainedModel"]:
    """Eval mode in float32, since less makes ties. All is left as it was found, for training to go on."""
    if any(p.is_floating_point() and p.dtype != torch.float32 for p in model.parameters()):
        model = copy.deepcopy(model).float()
    modes = [(module, module.training) for module in model.modules()]
    precision = torch.get_float32_matmul_precision()
    device = next(model.parameters()).device
    try:
        model.eval()
        if precision != "highest" and not (device.type == "cpu" and _cpu_products_are_exact()):
            torch.set_float32_matmul_precision("highest")
        # A compiled model would be compiled again for every shape.
        with (
            torch.no_grad(),
            torch.autocast(device.type, enabled=False),
            torch.compiler.set_stance("force_eager"),
            fastest_attention(device),
        ):
            yield model
    finally:
        torch.set_float32_matmul_precision(precision)
        for module, training in modes:
            module.training = training


def _cpu_products_are_exact() -> bool:
    """On some CPUs a lower precision setting only chooses a faster library, and is then worth keeping."""
    values = torch.full((1024, 256), 1 + 2**-20, dtype=torch.float32)
    with torch.autocast("cpu", enabled=False):
        return torch.equal(values @ torch.eye(256, dtype=torch.float32), values)
