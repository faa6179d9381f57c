"""A pretrained model without its head, under the challenge's classification head."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from babylm.console import caution
from babylm.evaluation.finetuning.recipe import Recipe
from babylm.models.base import is_altered
from babylm.models.loading import GPT_BERT, PLAIN

Row = Sequence[int]
# What a pass may leave out of its batch's padding: nothing, all, or all if it is told the tokens' places.
Trimming = Literal["no", "yes", "with positions"]

_PROBE_TOLERANCE = 1e-4
_MOST_HEAD_WIDTH_ON_LOGITS = 512


class Classifier(nn.Module):
    def __init__(self, body: Any, classes: int, pad_id: int, recipe: Recipe) -> None:
        super().__init__()
        self.body, self._pad_id, self._recipe = body, pad_id, recipe
        self.trimming: Trimming = "no"
        width = inputs = body.config.get_text_config().hidden_size
        if width is None:
            caution("this network has no part named head, and so no hidden state: its logits are classified instead.")
            inputs, width = body.config.vocab_size, min(body.config.vocab_size, _MOST_HEAD_WIDTH_ON_LOGITS)
        norm = partial(nn.LayerNorm, eps=recipe.head_norm_eps, elementwise_affine=False)
        self.head = nn.Sequential(
            *(norm(inputs), nn.Linear(inputs, width), nn.GELU(), norm(width)),
            *(nn.Dropout(recipe.head_dropout), nn.Linear(width, classes)),
        )

    def train(self, mode: bool = True) -> "Classifier":
        super().train(mode)
        self.body.train(mode and self._recipe.model_dropout)
        return self

    def forward(self, rows: Sequence[Row], batch_width: int) -> Tensor:
        """Logits [rows, classes], as if the rows were padded to `batch_width`."""
        return self.head(self._pooled(rows, batch_width, self.trimming))

    @torch.no_grad()
    def find_trimming(self, sample: Row, limit: int) -> None:
        """With absolute positions, padding on the left moves the tokens, and the official recipe keeps that."""
        if any(isinstance(part, nn.modules.batchnorm._BatchNorm) for part in self.modules()):
            return
        self.eval()
        width = min(limit, 48)
        rows = [sample[: width // 2], sample[: max(2, min(len(sample), width // 2) - 3)]]
        expected = self._pooled(rows, width, "no")
        for trimming in ("yes", "with positions"):
            try:
                found = self._pooled(rows, width, trimming)
            except Exception:
                # An architecture may reject positions in any way it likes.
                continue
            if (found - expected).abs().max() <= _PROBE_TOLERANCE * expected.abs().max():
                self.trimming = trimming
                return

    def _pooled(self, rows: Sequence[Row], batch_width: int, trimming: Trimming) -> Tensor:
        device, on_left = next(self.head.parameters()).device, self._recipe.padding_side == "left"
        width = batch_width if trimming == "no" else max(map(len, rows))
        gaps = [[self._pad_id] * (width - len(row)) for row in rows]
        ids = torch.tensor([[*gap, *row] if on_left else [*row, *gap] for row, gap in zip(rows, gaps, strict=True)])
        lengths, places = torch.tensor([len(row) for row in rows]), torch.arange(width)
        first = width - lengths if on_left else torch.zeros_like(lengths)
        real = (places >= first[:, None]) & (places < (first + lengths)[:, None])
        inputs = {"input_ids": ids, "attention_mask": real.long()}
        if trimming == "with positions":
            inputs["position_ids"] = (places + (batch_width - width) * on_left).expand_as(ids)
        inputs = {name: value.to(device, non_blocking=True) for name, value in inputs.items()}
        if self._recipe.pooling == "mean":
            states = self._states(inputs, None).unflatten(0, ids.shape)
            return (states * inputs["attention_mask"][..., None]).sum(dim=1) / lengths.to(device)[:, None]
        read = first if self._recipe.pooling == "first" else first + lengths - 1
        return self._states(inputs, (torch.arange(len(rows)) * width + read).to(device, non_blocking=True))

    def _states(self, inputs: dict[str, Tensor], positions: Tensor | None) -> Tensor:
        """The last hidden state at flat `positions`, or at all. Our own networks skip what is not read."""
        body, ids, mask = self.body, inputs["input_ids"], inputs["attention_mask"]
        if body.config.model_type == PLAIN:
            logits, hidden = body.run(ids, mask, body.config.is_decoder, positions)
            return logits if hidden is None else hidden
        if body.config.model_type == GPT_BERT and positions is not None and not is_altered(body):
            places = inputs.get("position_ids")
            return body.encode(body.embedding(ids), mask, body.config.is_decoder, places, only=positions)[-1]
        states = body(**inputs)[0][:, -ids.shape[1] :].flatten(0, 1)
        return states if positions is None else states[positions]
