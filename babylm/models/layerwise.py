"""GPT-BERT's body, arranged so that all layers are one function, which is compiled once.

Each layer ends in two weighted sums of all states so far, and their number grows with depth. But the share of the
earlier layers is known before a layer starts: one product gives it, and the layer adds only its own two states.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from babylm.models.fast_ops import StackAndSum
from babylm.models.modeling_gpt_bert import Pairs, _norm


def layer(
    attention: nn.Module,
    feed_forward: nn.Module,
    hidden: Tensor,
    earlier: Tensor,
    own: Tensor,
    table: Tensor,
    attention_mask: Tensor | None,
    causal: Tensor,
) -> tuple[Tensor, Tensor]:
    """The output and the two new states. `earlier` is [2, rows, length, width]; `own` the new states' 3 weights."""
    # Made here, the pairs cost no launch, and a CUDA graph need not copy them in.
    pairs = Pairs(hidden, attention_mask, causal, None, 0)
    attended = hidden + attention(hidden, table, pairs, None, None)
    hidden = earlier[0] + own[0] * attended
    fed = hidden + feed_forward(hidden)
    return earlier[1] + own[1] * attended + own[2] * fed, torch.stack([attended, fed])


def encode(
    body: Any, run_layer: Callable[..., Any], input_ids: Tensor, attention_mask: Tensor | None, causal: Tensor
) -> Tensor:
    """The last hidden state of `body`, with `run_layer` in the place of `layer`."""
    table = body.position_norm(body.positions.weight)
    hidden = body.dropout(_norm(body.embedding(input_ids)))
    storage = hidden.new_empty(2 * len(body.layers) - 1, *hidden.shape)
    stacked, new = storage[:0].data, hidden[None]
    for part in body.layers:
        count = len(stacked) + len(new)
        first, second = part.attention_blend.weight.split(count), part.feed_forward_blend.weight.split([count, 2])
        stacked, earlier = StackAndSum.apply(stacked, new, torch.stack([first[0], second[0]]), storage)
        own = torch.cat([first[1], second[1]])
        hidden, new = run_layer(part.attention, part.feed_forward, hidden, earlier, own, table, attention_mask, causal)
    return hidden
