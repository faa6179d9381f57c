"""Lays candidates out as model inputs, so that nothing is computed twice, and runs the model on them."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from babylm.evaluation.candidates import Candidate
from babylm.models.base import is_altered
from babylm.models.heads import GPT_BERT, PLAIN

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# Attention grows with the square of a row, so a tree is closed at this size unless it shares a long prefix.
_TREE_SIZE = 64


@dataclass(frozen=True)
class Batch:
    """Lookup k adds the log-probability of `targets[k]` at `positions[k]` to `owners[k]`."""

    ids: np.ndarray  # [rows, length]
    positions: np.ndarray  # [lookups], flat indices into ids
    targets: np.ndarray  # [lookups]
    owners: np.ndarray  # [lookups], indices of candidates
    # For prefix trees, [rows, length]: each token's place in its sentence, and where its subtree ends.
    depths: np.ndarray | None = None
    ends: np.ndarray | None = None


def row_batches(
    candidates: Sequence[Candidate],
    batch_tokens: int,
    *,
    shift: int = 0,
    mask_id: int | None = None,
    label: int | None = None,
    drop_last: bool = False,
) -> Iterator[Batch]:
    """Batches of distinct rows of one length, so without padding.

    Token i is read at i - `shift`. With `mask_id`, it has a row of its own in which it is masked.
    With `label`, that class is looked up in place of the token.
    """
    by_length = defaultdict(list)
    for index, candidate in enumerate(candidates):
        by_length[len(candidate.ids)].append(index)
    # The longest come first, so that a lack of memory shows at once.
    for length in sorted(by_length, reverse=True):
        members = by_length[length]
        ids = np.array([candidates[index].ids for index in members], dtype=np.int32)
        member = np.repeat(np.arange(len(members)), [len(candidates[index].scored) for index in members])
        scored = np.array([position for index in members for position in candidates[index].scored])
        targets = ids[member, scored] if label is None else np.full(len(scored), label)
        owners, row_of = np.array(members)[member], member
        if mask_id is not None:
            ids, row_of = ids[member], np.arange(len(member))
            ids[row_of, scored] = mask_id
        rows, same_as = _distinct_rows(ids[:, :-1] if drop_last else ids)
        width = rows.shape[1]
        positions = same_as[row_of] * width + scored - shift
        order = np.argsort(positions, kind="stable")
        positions, targets, owners = positions[order], targets[order], owners[order]
        step = max(1, batch_tokens // width)
        for start in range(0, len(rows), step):
            part = slice(*np.searchsorted(positions, [start * width, (start + step) * width]))
            yield Batch(rows[start : start + step], positions[part] - start * width, targets[part], owners[part])


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # As opaque bytes, rows sort many times faster than with `axis=0`.
    opaque = np.ascontiguousarray(rows).view(np.dtype((np.void, rows.shape[1] * rows.itemsize))).ravel()
    _, first, inverse = np.unique(opaque, return_index=True, return_inverse=True)
    return rows[first], inverse


@dataclass
class _Tree:
    """Sentences that share their prefixes, as one row in depth-first order."""

    ids: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    lookups: list[tuple[int, int, int]] = field(default_factory=list)  # position, target, owner
    # The positions of the sentence that was added last.
    branch: list[int] = field(default_factory=list)

    def shared_with(self, inputs: tuple[int, ...]) -> int:
        for depth, (position, token) in enumerate(zip(self.branch, inputs, strict=False)):
            if self.ids[position] != token:
                return depth
        return min(len(self.branch), len(inputs))

    def add(self, candidate: Candidate, owner: int, shared: int) -> None:
        new = candidate.ids[shared:-1]
        self.branch[shared:] = range(len(self.ids), len(self.ids) + len(new))
        self.ids += new
        self.depths += range(shared, shared + len(new))
        self.ends += [0] * len(new)
        for position in self.branch:
            self.ends[position] = len(self.ids)
        self.lookups += [(self.branch[i - 1], candidate.ids[i], owner) for i in candidate.scored]


def tree_batches(
    candidates: Sequence[Candidate], batch_tokens: int, max_width: int, branching: bool = True
) -> Iterator[Batch]:
    """For a causal model: prefix trees, in which a token sees only those before it in its own sentence.

    Without `branching`, a row serves only sentences that continue each other, and the model needs no mask.
    """
    trees = [_Tree()]
    for index in sorted(range(len(candidates)), key=lambda index: candidates[index].ids[:-1]):
        inputs = candidates[index].ids[:-1]
        shared = trees[-1].shared_with(inputs)
        width = len(trees[-1].ids) + len(inputs) - shared
        is_full = width > min(max_width, max(_TREE_SIZE, 3 * shared)) if branching else shared < len(trees[-1].ids)
        if trees[-1].ids and shared < len(inputs) and is_full:
            trees.append(_Tree())
            shared = 0
        trees[-1].add(candidates[index], index, shared)
    trees.sort(key=lambda tree: len(tree.ids))
    while trees:
        width = len(trees[-1].ids)
        group = [trees.pop()]
        while trees and (len(group) + 1) * width <= batch_tokens and len(trees[-1].ids) >= 0.85 * width:
            group.append(trees.pop())
        batch = _padded(group, width)
        yield batch if branching else replace(batch, depths=None, ends=None)


def _padded(trees: list[_Tree], width: int) -> Batch:
    ids, depths = np.zeros((2, len(trees), width), dtype=np.int64)
    # Padding sees itself: a token that sees nothing would give NaN.
    ends = np.tile(np.arange(1, width + 1), (len(trees), 1))
    lookups = []
    for row, tree in enumerate(trees):
        size = len(tree.ids)
        ids[row, :size], depths[row, :size], ends[row, :size] = tree.ids, tree.depths, tree.ends
        lookups.append(np.array(tree.lookups) + np.array([row * width, 0, 0]))
    positions, targets, owners = np.concatenate(lookups).T
    return Batch(ids, positions, targets, owners, depths, ends)


# Forward passes. Each takes a batch and flat positions [n], and returns the logits there, [n, classes].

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
