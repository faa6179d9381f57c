"""Forward passes. Each takes a batch and flat positions [n], and returns the logits there, [n, classes]."""

import inspect
import math
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from babylm.evaluation.batches import Batch
from babylm.models.loading import GPT_BERT

if TYPE_CHECKING:
    from transformers import PreTrainedModel

Pass = Callable[[Batch, Tensor], Tensor]


def on_device(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(array.astype(np.int64)).to(device, non_blocking=True)


def plain_pass(model: "PreTrainedModel", batch: Batch, positions: Tensor) -> Tensor:
    """Computes all logits, and so suits every architecture."""
    # Some models put tokens of their own in front.
    return _logits(model, batch, positions.device)[:, -batch.ids.shape[1] :].flatten(0, 1)[positions]


def faster_passes(model: "PreTrainedModel", backend: str) -> Iterator[Pass]:
    """Passes that skip the positions that are not read, the fastest first. Each may not suit `model`."""
    if model.config.model_type == GPT_BERT and backend != "rtd":
        yield partial(_gpt_bert_pass, model, backend == "causal")
    norms = [module for module in model.base_model.modules() if isinstance(module, nn.LayerNorm)]
    body = [model.base_model] if model.base_model is not model else []
    # In BERT and its kin, the last feed-forward block starts from the last norm but one.
    for module in [*norms[-2:-1], *body, *norms[-1:]]:
        yield partial(_narrowed_pass, model, module)


def _outside_own_sentence(ends: Tensor) -> Tensor:
    """What each token of a prefix tree must not see: bool [rows, 1, queries, keys]."""
    index = torch.arange(ends.shape[1], device=ends.device)
    return (index > index[:, None]) | (index[:, None] >= ends[:, None, None])


def _logits(model: "PreTrainedModel", batch: Batch, device: torch.device) -> Tensor:
    accepted = inspect.signature(model.forward).parameters
    ids = on_device(batch.ids, device)
    inputs: dict[str, Any] = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if batch.depths is not None and batch.ends is not None:
        assert "position_ids" in accepted, "a tree needs positions"
        inputs["position_ids"] = on_device(batch.depths, device)
        blocked = _outside_own_sentence(on_device(batch.ends, device))
        inputs["attention_mask"] = blocked * torch.finfo(torch.float32).min
    if "use_cache" in accepted:
        inputs["use_cache"] = False
    output = model(**inputs)
    return output[0] if isinstance(output, tuple) else output["logits"]


def _narrowed_pass(model: "PreTrainedModel", after: nn.Module, batch: Batch, positions: Tensor) -> Tensor:
    """Cuts the output of the module `after` from [rows, length, width] down to [1, n, width]."""

    def narrow(module: nn.Module, inputs: object, output: Any) -> Any:
        hidden = output if isinstance(output, Tensor) else output[0]
        narrowed = hidden.flatten(0, 1)[positions][None]
        if isinstance(output, Tensor):
            return narrowed
        if isinstance(output, tuple):
            return (narrowed, *output[1:])
        output[next(iter(output))] = narrowed
        return output

    with after.register_forward_hook(narrow):
        logits = _logits(model, batch, positions.device)
    assert logits.shape[:2] == (1, len(positions)), "the model did not keep the narrowed shape"
    return logits[0]


def _gpt_bert_pass(model: "PreTrainedModel", causal: bool, batch: Batch, positions: Tensor) -> Tensor:
    """Drives our own layers, which can take a tree's distances, and a last layer that has few queries."""
    from babylm.models.modeling_gpt_bert import relative_buckets

    body, device, length = model.base_model, positions.device, batch.ids.shape[1]
    slots = torch.arange(length, device=device)
    if batch.depths is not None and batch.ends is not None:
        depths = on_device(batch.depths, device)[:, None]
        distance = depths[..., None] - depths[:, :, None]
        blocked = _outside_own_sentence(on_device(batch.ends, device))
    else:
        distance = slots[:, None] - slots
        blocked = distance < 0
    buckets = relative_buckets(torch.arange(1 - length, length, device=device))[distance + length - 1]
    mask = torch.where(blocked, -math.inf, 0.0) if causal else None
    table = body.position_norm(body.positions.weight)

    hidden = _norm(body.embedding(on_device(batch.ids, device)))
    sums = [hidden]
    for layer in body.layers:
        last = layer is body.layers[-1]
        if last and not causal:
            sums = [state.flatten(0, 1)[positions] for state in sums]
            sums.append(_attend_from(positions, layer.attention, hidden, table, buckets))
        else:
            sums.append(hidden + layer.attention(hidden, table, buckets, mask, None))
            if last:
                sums = [state.flatten(0, 1)[positions] for state in sums]
        hidden = layer.attention_blend(sums)
        sums.append(hidden + layer.feed_forward(hidden))
        hidden = layer.feed_forward_blend(sums)
    return model.predict(hidden)


def _attend_from(positions: Tensor, attention: Any, hidden: Tensor, table: Tensor, buckets: Tensor) -> Tensor:
    """The residual sum after `attention` at `positions` only, of which there is about one in a row."""
    rows, columns = positions // hidden.shape[1], positions % hidden.shape[1]
    normed = _norm(hidden[rows])
    key, value = (
        part(normed).unflatten(-1, (attention.heads, -1)).transpose(1, 2) for part in (attention.key, attention.value)
    )
    # As in generation: one query, and a cache that holds the keys of its whole row.
    cache = SimpleNamespace(update=lambda *_: (key, value))
    queries = hidden[rows, columns][:, None]
    return (queries + attention(queries, table, buckets[columns][:, None, None], None, cache))[:, 0]


def _norm(hidden: Tensor) -> Tensor:
    return F.layer_norm(hidden, hidden.shape[-1:])
