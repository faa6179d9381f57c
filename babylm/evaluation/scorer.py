"""Log-probabilities of candidates under any transformers model.

Two shortcuts save most of the work: passes that skip the positions that are not read, and prefix
trees. Not every architecture allows them, so each is used only if it reproduces the plain pass on a probe.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from babylm.errors import require
from babylm.evaluation.batches import Batch, Pass, faster_passes, on_device, plain_pass, row_batches, tree_batches
from babylm.evaluation.candidates import Candidate
from babylm.models.base import is_altered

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


class Scorer:
    """Use it without gradients, on a model in eval mode. `sample` supplies the tokens of the probe.

    With `chains`, a causal model that takes no trees still reads a text once for all its beginnings.
    """

    def __init__(
        self,
        model: "PreTrainedModel",
        backend: str,
        mask_id: int | None,
        batch_tokens: int | None,
        sample: Candidate,
        chains: bool = False,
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
        self._tree_width, self._chains = 0, False
        if len(set(sample.ids[:_PROBE_LENGTH])) > 2:
            self._find_shortcuts(sample.ids[:_PROBE_LENGTH], chains)

    def score(self, candidates: Sequence[Candidate], advance: Callable[[int], None]) -> np.ndarray:
        """Summed log-probabilities, float64 [candidates]. `advance` is told how many tokens a pass scored."""
        fits_trees = max(len(candidate.ids) for candidate in candidates) <= self._tree_width
        trees = partial(tree_batches, max_width=self._tree_width, branching=fits_trees)
        arrange = trees if fits_trees or self._chains else self._rows
        batches = arrange(candidates, self._batch_tokens)
        owners, values = [], []
        for batch in batches:
            owners.append(batch.owners)
            values.append(self._look_up(batch, self._pass))
            advance(len(batch.owners))
        return np.bincount(np.concatenate(owners), torch.cat(values).cpu().numpy(), len(candidates))

    def _default_batch_tokens(self) -> int:
        # A CPU is fastest while a batch stays in its cache.
        tokens, logits = (2048, 2**25) if self._device.type == "cpu" else (32768, 2**28)
        vocabulary = getattr(self._model.config.get_text_config(), "vocab_size", 1)
        return min(tokens, logits // vocabulary * (1 if self._backend == "causal" else 8))

    def _look_up(self, batch: Batch, forward: Pass) -> Tensor:
        distinct, inverse = (on_device(a, self._device) for a in np.unique(batch.positions, return_inverse=True))
        logits = forward(batch, distinct)
        rows_in_cache = max(1, 2**18 // logits.shape[1]) if self._device.type == "cpu" else len(logits)
        normalizers = torch.cat([part.logsumexp(dim=1) for part in logits.split(rows_in_cache)])
        return logits[inverse, on_device(batch.targets, self._device)] - normalizers[inverse]

    def _find_shortcuts(self, ids: tuple[int, ...], chains: bool) -> None:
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
        if causal and chains:
            beginnings = [Candidate(ids[: end + 1], (end,)) for end in scored]
            alone = self._by_token(self._rows(beginnings, 1024), self._pass)
            self._chains = torch.allclose(alone, expected[: len(scored)], rtol=0, atol=_PROBE_TOLERANCE)

    def _by_token(self, batches: Iterable[Batch], forward: Pass) -> Tensor:
        """The lookups in order of candidate and position."""
        results = [(batch.owners, self._look_up(batch, forward).cpu()) for batch in batches]
        order = np.argsort(np.concatenate([owners for owners, _ in results]), kind="stable")
        return torch.cat([values for _, values in results])[torch.from_numpy(order)]
