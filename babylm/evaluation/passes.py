"""Runs any transformers model on batches of candidates.

Two shortcuts save most of the work: passes that skip the positions that are not read, and prefix
trees. Not every architecture allows them, so each is used only if it reproduces the plain pass on a probe.
"""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from babylm.errors import require
from babylm.evaluation.batches import Batch, Candidate, row_batches, tree_batches
from babylm.models.base import is_altered
from babylm.models.cpu import fastest_attention, multiply_with_onednn
from babylm.models.heads import GPT_BERT, PLAIN

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_ORIGINAL = 0
_PROBE_LENGTH = 12
_PROBE_TOLERANCE = 3e-4
_MAX_TREE_WIDTH = 512
# Settings with which an architecture limits attention by the distance in the row.
_WINDOWS = ("sliding_window", "window_size", "attention_window", "attention_chunk_size")


def context_length(model: "PreTrainedModel") -> int | None:
    """The most tokens that the model takes; None if it has no limit."""
    config = model.config.get_text_config()
    if getattr(config, "relative_attention", False) and not getattr(config, "position_biased_input", True):
        return None
    limit = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if limit and getattr(table, "padding_idx", None) is not None:
        # RoBERTa counts positions from after its padding index.
        limit -= table.padding_idx + 1  # type: ignore[union-attr]
    return limit if limit and limit > 0 else None


def usable_length(model: "PreTrainedModel") -> int | None:
    """The most tokens at whose positions the model was trained, as far as that is known."""
    return min(filter(None, [context_length(model), getattr(model.config, "trained_length", None)]), default=None)


def has_position_table(model: "PreTrainedModel") -> bool:
    """Whether each position has weights of its own, which stay random unless training reaches them."""
    limit, words = context_length(model), model.get_input_embeddings()
    tables = (part for part in model.modules() if isinstance(part, torch.nn.Embedding) and part is not words)
    return limit is not None and any(table.num_embeddings >= limit for table in tables)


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


# From logits [n, classes], and each lookup's row in them and its target, to a value or a row of values for each lookup.
Measure = Callable[[Tensor, Tensor, Tensor], Tensor]


def in_cache(logits: Tensor) -> Sequence[Tensor]:
    """Runs of rows that a CPU's cache holds, so that several passes over each cost little more than one."""
    return logits.split(max(1, 2**18 // logits.shape[1]) if logits.is_cpu else len(logits))


def log_probs(logits: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
    return logits[rows, targets] - torch.cat([part.logsumexp(dim=1) for part in in_cache(logits)])[rows]


class Reader:
    """Reads a model's logits at the scored tokens. Use it in `scoring_mode`. `sample` has the tokens of the probe."""

    def __init__(
        self,
        model: "PreTrainedModel",
        backend: str,
        mask_id: int | None,
        batch_tokens: int | None,
        sample: Candidate,
    ) -> None:
        self._model, self._backend = model, backend
        self._device = next(model.parameters()).device
        self._batch_tokens = batch_tokens or self._default_batch_tokens()
        layouts: dict[str, dict[str, Any]] = {
            "causal": {"shift": 1, "drop_last": True},
            "mlm": {"mask_id": mask_id},
            "mntp": {"mask_id": mask_id, "shift": 1},
            "rtd": {"label": _ORIGINAL},
        }
        self._rows: Callable[..., Iterable[Batch]] = partial(row_batches, **layouts[backend])
        self._pass: Pass = partial(plain_pass, model)
        self._tree_width = 0
        self._probe = sample.ids[:_PROBE_LENGTH] if len(set(sample.ids[:_PROBE_LENGTH])) > 2 else ()
        self.has_probed = bool(self._probe)
        if self._probe:
            self._find_shortcuts(self._probe)

    def read(self, candidates: Sequence[Candidate], measure: Measure, advance: Callable[[int], None]) -> np.ndarray:
        """The `measure` of each scored token, in order: float64 [tokens, ...]. `advance` hears how many a pass has."""
        fits_trees = max(len(candidate.ids) for candidate in candidates) <= self._tree_width
        trees = partial(tree_batches, max_width=self._tree_width, branching=fits_trees)
        # A causal model that takes no trees still reads a text once for all its beginnings.
        arrange = trees if fits_trees or self._takes_chains() else self._rows
        return self._by_token(arrange(candidates, self._batch_tokens), self._pass, measure, advance).double().numpy()

    def _default_batch_tokens(self) -> int:
        # A CPU is fastest while a batch stays in its cache.
        tokens, logits = (2048, 2**25) if self._device.type == "cpu" else (32768, 2**28)
        vocabulary = getattr(self._model.config.get_text_config(), "vocab_size", 1)
        return min(tokens, logits // vocabulary * (1 if self._backend == "causal" else 8))

    def _find_shortcuts(self, ids: tuple[int, ...]) -> None:
        causal = self._backend == "causal"
        # The sentences part early, so a tree moves their tokens far from their places.
        sentences = [ids, ids[:1] + ids[:0:-1], ids[:2] + ids[:1:-1]]
        scored = tuple(range(1, len(ids))) if causal else (len(ids) - 1,)
        probe = [Candidate(sentence, scored) for sentence in sentences]
        rows = list(self._rows(probe, 1024))
        expected = self._by_token(rows, self._pass)
        require(
            not (causal and abs(expected[0] - expected[-len(scored)]) > 10 * _PROBE_TOLERANCE),
            f"backend=causal does not suit this {type(self._model).__name__}: it sees the tokens that "
            "it should predict. Use backend=mlm or backend=mntp.",
        )

        def agrees(batches: Iterable[Batch], forward: Pass) -> bool:
            try:
                found = self._by_token(batches, forward)
            except Exception:
                # An architecture may reject a shortcut in any way it likes.
                return False
            return torch.allclose(found, expected, rtol=0, atol=_PROBE_TOLERANCE)

        passes = faster_passes(self._model, self._backend)
        self._pass = next((forward for forward in passes if agrees(rows, forward)), self._pass)
        config = self._model.config.get_text_config()
        limits = [_MAX_TREE_WIDTH, context_length(self._model), *(getattr(config, k, None) for k in _WINDOWS)]
        width = min(limit for limit in limits if isinstance(limit, int) and limit > 0)
        if causal and not is_altered(self._model) and agrees(tree_batches(probe, 1024, width), self._pass):
            self._tree_width = width

    def _takes_chains(self) -> bool:
        """Whether a causal model gives a token the same score whatever follows it in the row."""
        ids = self._probe
        if self._backend != "causal" or not ids or is_altered(self._model):
            return False
        whole = [Candidate(ids, tuple(range(1, len(ids))))]
        beginnings = [Candidate(ids[: end + 1], (end,)) for end in whole[0].scored]
        expected, alone = (self._by_token(self._rows(each, 1024), self._pass) for each in (whole, beginnings))
        return torch.allclose(alone, expected, rtol=0, atol=_PROBE_TOLERANCE)

    def _by_token(
        self, batches: Iterable[Batch], forward: Pass, measure: Measure = log_probs, advance: Callable[[int], Any] = int
    ) -> Tensor:
        owners, values = [], []
        for batch in batches:
            distinct, inverse = (on_device(a, self._device) for a in np.unique(batch.positions, return_inverse=True))
            values.append(measure(forward(batch, distinct), inverse, on_device(batch.targets, self._device)))
            owners.append(batch.owners)
            advance(len(batch.owners))
        return torch.cat(values).cpu()[torch.from_numpy(np.argsort(np.concatenate(owners)))]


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
        torch.set_float32_matmul_precision("highest")
        if device.type == "cpu":
            multiply_with_onednn()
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
