"""Turns texts into log-probabilities of tokens. Every task, table and command is built on it."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from babylm.console import caution, progress_bar
from babylm.errors import require
from babylm.evaluation.batches import Candidate, first_numbers, require_offsets
from babylm.evaluation.passes import Measure, Reader, log_probs, scoring_mode
from babylm.evaluation.results import check_backend

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


class Scorer:
    """Scores in float32, on the model's device. `batch_tokens` changes memory and speed, not results."""

    def __init__(
        self,
        model: "PreTrainedModel",
        tokenizer: "PreTrainedTokenizerBase",
        backend: str,
        batch_tokens: int | None = None,
    ) -> None:
        check_backend(backend)
        require_offsets(tokenizer)
        require(
            backend not in ("mlm", "mntp") or tokenizer.mask_token_id is not None,
            f"backend={backend} needs a mask token, and this tokenizer has none. Use backend=causal.",
        )
        self.model, self.tokenizer, self.backend, self.batch_tokens = model, tokenizer, backend, batch_tokens
        # For each task that has been tokenized, its candidates.
        self.encoded: dict[object, dict[int, list[Candidate]]] = {}

    def read(self, candidates: Sequence[Candidate], label: str, measure: Measure = log_probs) -> np.ndarray:
        """The `measure` of every scored token, in order. `label` names the work on the progress bar."""
        self.check_embedding(candidates)
        sample = max(candidates, key=lambda candidate: len(candidate.ids))
        with scoring_mode(self.model) as model, progress_bar() as bar:
            reader = Reader(model, self.backend, self.tokenizer.mask_token_id, self.batch_tokens, sample)
            line = bar.add_task(f"Scoring {label}", total=sum(len(candidate.scored) for candidate in candidates))
            return reader.read(candidates, measure, partial(bar.advance, line))

    def sums(self, candidates: Iterable[Candidate], label: str) -> dict[Candidate, float]:
        """Each candidate's log-probability. Equal ones are scored once, and so tie exactly."""
        if not (distinct := list(dict.fromkeys(candidates))):
            return {}
        sums = np.add.reduceat(self.read(distinct, label), first_numbers(distinct)[:-1])
        return dict(zip(distinct, sums.tolist(), strict=True))

    def check_embedding(self, candidates: Iterable[Candidate]) -> None:
        rows = getattr(self.model.config.get_text_config(), "vocab_size", None)
        size = max(self.tokenizer.get_vocab().values()) + 1
        if rows is None or size <= rows:
            return
        sizes = f"the tokenizer has {size:,} tokens, but the model's embedding has {rows:,}"
        mask_id = self.tokenizer.mask_token_id if self.backend in ("mlm", "mntp") else 0
        used = max([mask_id, *(max(candidate.ids) for candidate in candidates)])
        # Some published models have a spare token or two, which no text gives.
        require(
            used < rows,
            f"{sizes}, and scoring needs id {used}. Save the tokenizer that the model was trained with, "
            "or call resize_token_embeddings and train the new tokens.",
        )
        caution(f"{sizes}. No item needs the others, but check that the two belong together.")
