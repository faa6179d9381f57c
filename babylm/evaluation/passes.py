"""Forward passes. Each takes a batch and flat positions [n], and returns the logits there, [n, classes]."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from babylm.evaluation.batches import Batch
from babylm.models.base import is_altered
from babylm.models.loading import GPT_BERT, PLAIN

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
    if model.config.model_type == PLAIN:
        yield partial(_own_network_pass, model, backend == "causal")
    if is_altered(model):
        # A short probe cannot vouch for what the user's code does with other lengths and places.
        return
    if model.config.model_type == GPT_BERT:
        causal = model.config.is_decoder if backend == "rtd" else backend == "causal"
        yield partial(_gpt_bert_pass, model, causal)
    norms = [module for module in model.base_model.modules() if isinstance(module, nn.LayerNorm)]
    body = [model.base_model] if model.base_model is not model else []
    # In BERT and its kin, the last feed-forward block starts from the last norm but one.
    for module in [*norms[-2:-1], *body, *norms[-1:]]:
        yield partial(_narrowed_pass, model, module)


def _tree_inputs(batch: Batch, device: torch.device) -> dict[str, Tensor]:
    """For prefix trees: the tokens' places, and a mask [rows, 1, queries, keys] that hides other branches."""
    if batch.depths is None or batch.ends is None:
        return {}
    index, ends = torch.arange(batch.ids.shape[1], device=device), on_device(batch.ends, device)
    blocked = (index > index[:, None]) | (index[:, None] >= ends[:, None, None])
    mask = blocked * torch.finfo(torch.float32).min
    return {"position_ids": on_device(batch.depths, device), "attention_mask": mask}


def _logits(model: "PreTrainedModel", batch: Batch, device: torch.device) -> Tensor:
    accepted = inspect.signature(model.forward).parameters
    ids, tree = on_device(batch.ids, device), _tree_inputs(batch, device)
    assert not tree or "position_ids" in accepted, "a tree needs positions"
    inputs: dict[str, Any] = {"input_ids": ids, "attention_mask": torch.ones_like(ids), **tree}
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


def _own_network_pass(model: "PreTrainedModel", causal: bool, batch: Batch, positions: Tensor) -> Tensor:
    """The way that training takes through a plain module."""
    return model.base_model.run(on_device(batch.ids, positions.device), None, causal, positions)[0]


def _gpt_bert_pass(model: "PreTrainedModel", causal: bool, batch: Batch, positions: Tensor) -> Tensor:
    """Our own network can leave most of its last layer out."""
    body, tree = model.base_model, _tree_inputs(batch, positions.device)
    embedded = body.embedding(on_device(batch.ids, positions.device))
    states = body.encode(embedded, tree.get("attention_mask"), causal, tree.get("position_ids"), only=positions)
    return model.predict(states[-1])
