"""A transformer with rotary positions that attends one way or both, with the speedruns' tricks as switches.

It is a plain network, like a user's own: copy this file, change it, and name your copy as model._target_.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from babylm.models.fast_ops import dropout, fast_attention, norm

# How many features of its input a gate reads.
_ATTENTION_GATE_INPUTS, _VALUE_GATE_INPUTS = 12, 32
# Compiled, some layers take another form of the same function. A copy of this file goes without, so that a change
# to one form cannot be passed by. Set this to True in yours if you keep both alike.
_FUSES = __name__ == "babylm.models.rotary"

# Which rows are causal: all or none, those marked in bool [rows], or the first so many.
Direction = bool | Tensor | int
# From queries, keys and values to the mixed values, all [rows, length, heads, head size].
Mixer = Callable[[Tensor, Tensor, Tensor], Tensor]


class Rotary(nn.Module):
    attention_kind = "both"
    max_length = None  # any length runs, though poorly beyond that of training

    def __init__(
        self,
        vocab_size: int,
        outputs: int,
        max_seq_len: int,
        layers: int = 4,
        width: int = 128,
        heads: int = 2,
        feed_forward: int = 384,
        dropout: float = 0.0,
        rotary_base: float | None = 10_000,
        qk_norm: bool = True,
        activation: Literal["relu2", "swiglu"] = "swiglu",
        zero_outputs: bool = True,
        soft_cap: float | None = 15,
        shortcut: bool = True,
        values: Literal["own", "first", "embedding"] = "embedding",
        unet: bool = True,
        gate: bool = True,
        unigram_bias: bool = True,
        rank: int | None = None,
        tied: bool = False,
        loops: int = 1,
    ) -> None:
        super().__init__()
        if rotary_base and width // heads % 2:
            raise ValueError(f"rotary positions turn pairs, so width / heads = {width // heads} must be even")
        if any(value is not None and value <= 0 for value in (rotary_base, soft_cap)):
            raise ValueError("rotary_base and soft_cap are positive, or null to turn them off")
        if loops < 1 or (rank is not None and rank < 1):
            raise ValueError("loops and rank are at least 1")
        self.trained_length, self.head_size, self.rotary_base = max_seq_len, width // heads, rotary_base
        self.loops = loops
        self.embedding = nn.Embedding(vocab_size, rank or width)
        self.widen = linear(rank, width) if rank else None
        self.blocks = nn.ModuleList()
        for depth in range(layers):
            # The first layer has no other's values, and the embedding's go to the last and every second before it.
            has_other_values = {"own": False, "first": depth > 0, "embedding": (layers - depth) % 2 == 1}[values]
            attention = Attention(width, heads, qk_norm, gate, values if has_other_values else "own", zero_outputs)
            attention.shares_values = values == "first" and depth == 0
            mixer = FeedForward(width, feed_forward, activation, zero_outputs)
            self.blocks.append(Block(attention, mixer, shortcut, dropout))
        self.skips = nn.Parameter(torch.ones(layers // 2)) if unet and layers > 1 else None
        dense = linear(width, rank or width) if rank or tied else None
        self.head = Head(rank or width, outputs, soft_cap, unigram_bias and outputs == vocab_size, dense)
        if tied and outputs == vocab_size:
            # Small, for the head's sake: the network norms what it looks up.
            self.head.weight = nn.init.normal_(self.embedding.weight, std=0.02)  # type: ignore[assignment]

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        causal: bool | Tensor = True,
        documents: Tensor | None = None,
    ) -> Tensor:
        """Token ids [rows, length], padded at the end, to logits. `causal` may be bool [rows].

        A token sees only those that have its number in `documents`, [rows, length].
        """
        return self.head(self.hidden(input_ids, attention_mask, causal, documents))

    def hidden(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        causal: bool | Tensor = True,
        documents: Tensor | None = None,
        causal_rows: int | None = None,
    ) -> Tensor:
        """What the head reads, [rows, length, width]. `causal_rows` tells that just the first so many are causal."""
        direction: Direction = causal if causal_rows is None else causal_rows
        if documents is not None:
            attention_mask, direction = visible(documents, attention_mask, causal), False
        positions = torch.arange(input_ids.shape[1], device=input_ids.device)
        return norm(self._states(self.embedding(input_ids), positions, attention_mask, direction)[-1])

    def layer_by_layer(self, embedded: Tensor, positions: Tensor, attention: Mixer) -> list[Tensor]:
        """For transformers: the input of the first layer and the output of each, the last as the head reads it.

        `attention` takes the place of `attend`, and so can mask, cache and show it. `positions` are [rows, length].
        """
        *earlier, last = self._states(embedded, positions, None, False, attention)
        return [*earlier, norm(last)]

    def _states(
        self, embedded: Tensor, positions: Tensor, attention_mask: Tensor | None, direction: Direction, *mixer: Mixer
    ) -> list[Tensor]:
        first = norm(embedded)
        if self.widen is not None:
            first = norm(self.widen(first).float())
        rotations = self._rotations(positions)
        # A copy, or a compiler would take the first block for another function than the rest.
        states = [first.clone()]
        for _ in range(self.loops):
            first_values, start = None, len(states)
            for depth, block in enumerate(self.blocks):
                hidden, mirror = states[-1], len(self.blocks) - 1 - depth
                if self.skips is not None and mirror < len(self.skips):
                    hidden = torch.addcmul(hidden, states[start + mirror], self.skips[mirror])
                hidden, values = block(hidden, first, first_values, rotations, attention_mask, direction, *mixer)
                states.append(hidden)
                if depth == 0:
                    first_values = values
        return states

    def _rotations(self, positions: Tensor) -> Tensor | None:
        """Cosine and sine of each position's angle for each pair of features: float32 [..., length, 1, pairs, 2]."""
        if not self.rotary_base:
            return None
        pairs = torch.arange(0, self.head_size, 2, device=positions.device).float()
        angles = positions.float()[..., None, None] * self.rotary_base ** -(pairs / self.head_size)
        return torch.stack([angles.cos(), angles.sin()], dim=-1)

    def start_from_counts(self, counts: Tensor) -> None:
        """Called before training with each token's count: the untrained model then predicts their frequencies."""
        if self.head.bias is not None:
            logits, cap = (counts + 0.5).log(), self.head.cap
            logits = logits - (logits.max() + logits.min()) / 2
            self.head.bias.data.copy_(cap * (logits / cap).clamp(-0.99, 0.99).atanh() if cap else logits)


class Block(nn.Module):
    def __init__(self, attention: nn.Module, feed_forward: nn.Module, shortcut: bool, dropout: float) -> None:
        super().__init__()
        self.attention, self.feed_forward, self.dropout = attention, feed_forward, Dropout(dropout)
        self.shortcut = nn.Parameter(torch.tensor([1.1, 0.1])) if shortcut else None

    def forward(
        self,
        hidden: Tensor,
        first: Tensor,
        first_values: Tensor | None,
        rotations: Tensor | None,
        attention_mask: Tensor | None,
        causal: Direction,
        *mixer: Mixer,
    ) -> tuple[Tensor, Tensor | None]:
        """`first` is the normed embedding. Also returns the attention's own values, if later layers read them."""
        if self.shortcut is not None:
            hidden = torch.addcmul(self.shortcut[0] * hidden, self.shortcut[1], first)
        attended, values = self.attention(norm(hidden), first, first_values, rotations, attention_mask, causal, *mixer)
        hidden = hidden + self.dropout(attended)
        return hidden + self.dropout(self.feed_forward(norm(hidden))), values


class Attention(nn.Module):
    shares_values = False

    def __init__(self, width: int, heads: int, qk_norm: bool, gate: bool, values: str, zero_output: bool) -> None:
        super().__init__()
        self.heads, self.qk_norm = heads, qk_norm
        self.query, self.key, self.value = (linear(width, width) for _ in range(3))
        self.output = linear(width, width, zero_output)
        # Gates are bare parameters, so that Muon leaves them to Adam.
        self.gate = nn.Parameter(torch.zeros(heads, min(width, _ATTENTION_GATE_INPUTS))) if gate else None
        self.first_share = nn.Parameter(torch.tensor([0.5])) if values == "first" else None
        self.from_embedding = linear(width, width) if values == "embedding" else None
        if self.from_embedding is not None:
            self.value_gate = nn.Parameter(torch.zeros(heads, min(width, _VALUE_GATE_INPUTS)))

    def forward(
        self,
        hidden: Tensor,
        first: Tensor,
        first_values: Tensor | None,
        rotations: Tensor | None,
        attention_mask: Tensor | None,
        causal: Direction,
        mixer: Mixer | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        query, key, own, gate, value_gate = self._project(hidden, rotations is not None)
        if self.qk_norm:
            query, key = norm(query), norm(key)
        if rotations is not None:
            query, key = (apply_rotary(part, rotations, self._is_fused()) for part in (query, key))
        value = own
        if self.first_share is not None and first_values is not None:
            value = torch.lerp(own, first_values, self.first_share.to(own.dtype))
        if self.from_embedding is not None:
            value = torch.addcmul(own, self.from_embedding(first).view_as(own), 2 * value_gate.sigmoid())
        parts = query.to(own.dtype), key.to(own.dtype), value.to(own.dtype)
        mixed = mixer(*parts) if mixer else attend(*parts, attention_mask, causal)
        if gate is not None:
            mixed = mixed * gate.sigmoid()
        return self.output(mixed.flatten(2)), own if self.shares_values else None

    def _is_fused(self) -> bool:
        return fusable(self.query, self.key, self.value)

    def _project(self, hidden: Tensor, rotations: bool) -> list[Any]:
        """Queries, keys and values [rows, length, heads, head size], and each gate [rows, length, heads, 1] or None."""
        gates = [self.gate, None if self.from_embedding is None else self.value_gate]
        present = [gate for gate in gates if gate is not None]
        if self._is_fused():
            weights: list[Tensor] = [self.query.weight, self.key.weight]
            if rotations:
                # Each pair's second feature moves to the second half of its head. No score changes by that.
                weights = [part.unflatten(0, (self.heads, -1, 2)).transpose(1, 2).flatten(0, 2) for part in weights]
            padded = [F.pad(gate, (0, hidden.shape[-1] - gate.shape[1])) for gate in present]
            found = one_product(hidden, [*weights, self.value.weight, *padded])
        else:
            found = [part(hidden) for part in (self.query, self.key, self.value)]
            found += [F.linear(hidden[..., : gate.shape[1]], gate) for gate in present]
        parts = [part.unflatten(-1, (self.heads, -1)) for part in found]
        return parts[:3] + [None if gate is None else parts.pop(3) for gate in gates]


class FeedForward(nn.Module):
    def __init__(self, width: int, size: int, activation: str, zero_output: bool) -> None:
        super().__init__()
        self.up = linear(width, size)
        self.gate = linear(width, size) if activation == "swiglu" else None
        self.down = linear(size, width, zero_output)

    def forward(self, hidden: Tensor) -> Tensor:
        if self.gate is None:
            return self.down(F.relu(self.up(hidden)).square())
        if fusable(self.gate, self.up):
            gate, up = one_product(hidden, [self.gate.weight, self.up.weight])
            return self.down(F.silu(gate) * up)
        return self.down(F.silu(self.gate(hidden)) * self.up(hidden))


class Head(nn.Linear):
    def __init__(
        self, width: int, outputs: int, cap: float | None, has_bias: bool, dense: nn.Module | None = None
    ) -> None:
        super().__init__(width, outputs, bias=has_bias)
        self.cap, self.dense = cap, dense
        nn.init.normal_(self.weight, std=0.001)
        if has_bias:
            nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        if self.dense is not None:
            input = F.layer_norm(F.gelu(self.dense(input)).float(), (self.in_features,), eps=1e-6)
        if fusable():
            return self._for_a_compiler(input)
        if not self.cap:
            return super().forward(input)
        # Dividing before the product saves a pass over the logits.
        logits = F.linear(input / self.cap, self.weight, None if self.bias is None else self.bias / self.cap)
        return self.cap * logits.float().tanh()

    def _for_a_compiler(self, input: Tensor) -> Tensor:
        weight = self.weight
        if self.bias is not None:
            # As one more feature of the product, the bias and its gradient cost no pass over the logits.
            input = F.pad(F.pad(input, (0, 1), value=1), (0, 7))
            weight = F.pad(torch.cat([weight, self.bias[:, None]], dim=1), (0, 7))
        logits = F.linear(input, weight).float()
        # This is c tanh(x / c), and a sigmoid is cheaper.
        return self.cap * (2 * (logits * (2 / self.cap)).sigmoid() - 1) if self.cap else logits


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training, torch_noise=True)


def linear(inputs: int, outputs: int, zero: bool = False) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=0 if zero else 1 / math.sqrt(inputs))
    return layer


def fusable(*layers: nn.Module) -> bool:
    """Whether to multiply by these layers' weights at once. Only a compiler joins and parts them for free."""
    return (
        _FUSES
        and torch.compiler.is_compiling()
        and all(
            type(layer) is nn.Linear and layer.bias is None and not (layer._forward_hooks or layer._forward_pre_hooks)
            for layer in layers
        )
    )


def one_product(hidden: Tensor, weights: list[Tensor]) -> list[Tensor]:
    """`hidden` times each of `weights`, filled up to a size that matrix units take."""
    rest = -sum([len(weight) for weight in weights]) % 16
    filled = [*weights, weights[0].new_zeros(rest, hidden.shape[-1])] if rest else weights
    parts = F.linear(hidden, torch.cat(filled)).split([len(weight) for weight in filled], dim=-1)
    return list(parts[: len(weights)])


def visible(documents: Tensor, attention_mask: Tensor | None, causal: bool | Tensor) -> Tensor:
    """Which keys each query sees, bool [rows, queries, keys]. A document's first token is never padding."""
    seen = documents[:, :, None] == documents[:, None, :]
    later = torch.ones_like(seen[:1]).triu(1)
    seen = seen & ~(later & (causal[:, None, None] if isinstance(causal, Tensor) else causal))
    return seen if attention_mask is None else seen & attention_mask[:, None, :]


def attend(query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, causal: Direction) -> Tensor:
    """Flash attention takes `is_causal` or nothing, so only padded bidirectional rows and documents get a mask."""
    if isinstance(causal, Tensor) and not torch.compiler.is_compiling():
        order = causal.to(torch.uint8).argsort(descending=True, stable=True)
        query, key, value = (part.index_select(0, order) for part in (query, key, value))
        mask = None if attention_mask is None else attention_mask[order]
        return attend(query, key, value, mask, int(causal.sum())).index_select(0, order.argsort())
    if isinstance(causal, Tensor):
        # Both kinds for all rows, since their numbers would be shapes.
        one_way, both_ways = (attend(query, key, value, attention_mask, kind) for kind in (True, False))
        return torch.where(causal[:, None, None, None], one_way, both_ways)
    if not isinstance(causal, bool):
        if causal in (0, len(query)):
            return attend(query, key, value, attention_mask, causal > 0)
        queries, keys, values = (part.split([causal, len(part) - causal]) for part in (query, key, value))
        masks = (None, None if attention_mask is None else attention_mask[causal:])
        return torch.cat([attend(queries[n], keys[n], values[n], masks[n], causal=n == 0) for n in range(2)])
    mask = None if causal or attention_mask is None else attention_mask.view(len(query), 1, -1, key.shape[1])
    query, key, value = (part.transpose(1, 2) for part in (query, key, value))
    return fast_attention(query, key, value, mask, causal).transpose(1, 2)


def apply_rotary(features: Tensor, rotations: Tensor, in_halves: bool = False) -> Tensor:
    """Rotates each pair of features by its position's angle. Pairs are neighbours, or lie half a head apart."""
    cos, sin = rotations.unbind(-1)
    if in_halves:
        x, y = features.float().chunk(2, dim=-1)
        return torch.cat([x * cos - y * sin, x * sin + y * cos], dim=-1)
    pairs = features.float().unflatten(-1, (-1, 2))
    if not torch.compiler.is_compiling():
        # One operation, which the compiler does not know.
        return torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(rotations)).flatten(-2)
    x, y = pairs.unbind(-1)
    return torch.stack([x * cos - y * sin, x * sin + y * cos], dim=-1).flatten(-2)
