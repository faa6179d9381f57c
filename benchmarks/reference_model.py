"""GPT-BERT as its paper words it, with a position query and a position key for every pair of positions.

The baseline of the step benchmark, and the reference of the tests. It shares only its weights with babylm's.
"""

import math
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def table_row(distance: int) -> int:
    size = abs(distance)
    if size > 16:
        size = 16 + math.ceil(15 * (math.log(min(size, 511) / 16) / math.log(511 / 16)))
    return 31 + (size if distance > 0 else -size)


@cache
def _table_rows(length: int, device: torch.device) -> Tensor:
    return torch.tensor([[table_row(i - j) for j in range(length)] for i in range(length)], device=device)


def _norm(hidden: Tensor) -> Tensor:
    return F.layer_norm(hidden, hidden.shape[-1:], eps=1e-5)


class ReferenceModel(nn.Module):
    """`weights` is the state dict of a GptBertForMaskedLM. It is copied, and keeps its order."""

    def __init__(self, weights: dict[str, Tensor], layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.tensors = nn.ParameterList(weight.clone() for weight in weights.values())
        self.named = dict(zip(weights, self.tensors, strict=True))
        self.layers, self.heads = layers, heads
        self.dropout = nn.Dropout(dropout)

    def _linear(self, name: str, hidden: Tensor) -> Tensor:
        return F.linear(hidden, self.named[f"{name}.weight"], self.named.get(f"{name}.bias"))

    def _attention(self, name: str, hidden: Tensor, table: Tensor, blocked: Tensor) -> Tensor:
        hidden, table = _norm(hidden), self.dropout(table)
        query, key, value = (
            self._linear(f"{name}.{part}", hidden).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        rows = _table_rows(hidden.shape[1], hidden.device)
        pair_query, pair_key = (
            F.embedding(rows, self._linear(f"{name}.{part}", table)).unflatten(-1, (self.heads, -1))
            for part in ("query", "key")
        )
        scores = query @ key.mT
        scores = scores + torch.einsum("bhid,ijhd->bhij", query, pair_key)
        scores = scores + torch.einsum("bhjd,ijhd->bhij", key, pair_query)
        scores = (scores / math.sqrt(3 * query.shape[-1])).masked_fill(blocked, -math.inf)
        mixed = (self.dropout(scores.softmax(-1)) @ value).transpose(1, 2).flatten(2)
        gated = mixed * F.gelu(self._linear(f"{name}.gate", hidden))
        return self.dropout(self._linear(f"{name}.output", _norm(gated)))

    def _feed_forward(self, name: str, hidden: Tensor) -> Tensor:
        value, gate = self._linear(f"{name}.up", _norm(hidden)).chunk(2, dim=-1)
        return self.dropout(self._linear(f"{name}.down", _norm(value * F.gelu(gate, approximate="tanh"))))

    def forward(self, input_ids: Tensor, causal: bool, positions: Tensor) -> Tensor:
        """Logits at flat `positions`, for rows without padding."""
        named, length = self.named, input_ids.shape[1]
        blocked = torch.full((length, length), causal, device=input_ids.device).triu(1)
        table = _norm(named["model.positions.weight"])
        table = table * named["model.position_norm.weight"] + named["model.position_norm.bias"]
        hidden = self.dropout(_norm(F.embedding(input_ids, named["model.embedding.weight"])))
        sums = [hidden]
        for layer in range(self.layers):
            for part in ("attention", "feed_forward"):
                name = f"model.layers.{layer}.{part}"
                if part == "attention":
                    sums.append(hidden + self._attention(name, hidden, table, blocked))
                else:
                    sums.append(hidden + self._feed_forward(name, hidden))
                terms = [weight * state for weight, state in zip(named[f"{name}_blend.weight"], sums, strict=True)]
                hidden = sum(terms[1:], terms[0])
        scored = _norm(hidden.flatten(0, 1)[positions])
        scored = self.dropout(_norm(F.gelu(self._linear("head.dense", scored))))
        return F.linear(scored, named["model.embedding.weight"], named["bias"])
