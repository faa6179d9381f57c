"""Faster forms of a network's operations, mostly for a CPU.

Exports carry this file, so it imports nothing from babylm. What tunes the process and not a network is in cpu.py.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Up to this length of a row, a CPU keeps all attention weights in memory.
_SHORT_ROW = 512


def eager_on_cpu(tensor: Tensor) -> bool:
    """Where torch fuses little, some operations are faster written out."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def dropout(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, *, torch_noise: bool = False
) -> Tensor:
    """A CPU draws numbers one by one, so there each of 64 bits serves four elements.

    They come from a faster generator that torch's seeds or, with `torch_noise`, from torch's own and give float32.
    """
    dropped = round(p * 2**16)
    if inplace or not (training and 0 < dropped < 2**16 and eager_on_cpu(input) and input.numel()):
        return nn.functional.dropout(input, p, training, inplace)
    count = -(-input.numel() // 4)
    if torch_noise:
        kept = torch.empty(count, dtype=torch.int64).random_(-(2**63), None).view(torch.int16) >= dropped - 2**15
    else:
        kept = torch.from_numpy(np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(count).view("u2") >= dropped)
    scale = kept[: input.numel()].view(torch.uint8).view(input.shape).to(torch.float32 if torch_noise else input.dtype)
    return input * scale.mul_(2**16 / (2**16 - dropped))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training)


def norm(hidden: Tensor) -> Tensor:
    """x / √(mean x² + 1e-6). torch's own is fused on a GPU, but not on a CPU."""
    if eager_on_cpu(hidden):
        return _CpuNorm.apply(hidden.float())
    return F.rms_norm(hidden, hidden.shape[-1:], eps=1e-6)


class _CpuNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor) -> Tensor:
        scale = (torch.linalg.vector_norm(hidden, dim=-1, keepdim=True).square() / hidden.shape[-1] + 1e-6).rsqrt()
        ctx.save_for_backward(normed := hidden * scale, scale)
        return normed

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        normed, scale = ctx.saved_tensors
        return torch.addcmul(gradient, normed, (gradient * normed).mean(-1, keepdim=True), value=-1).mul_(scale)


def writes_attention_out(query: Tensor) -> bool:
    """On short rows, a CPU's fused attention takes several times as long as two products and a softmax."""
    return query.is_cpu and query.shape[2] <= _SHORT_ROW


def fast_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
    """`scaled_dot_product_attention` of [rows, heads, length, size], with a bool `mask` or causal."""
    if not writes_attention_out(query):
        return F.scaled_dot_product_attention(query, key, value, attn_mask=mask, is_causal=causal)
    length = query.shape[2]
    bias = torch.full((length, length), -torch.inf if causal else 0, dtype=query.dtype).triu(1)
    if mask is not None:
        bias = torch.where(mask, bias[:1], -torch.inf).repeat_interleave(query.shape[1], dim=0)[:, 0]
    queries, keys, scale = query.flatten(0, 1), key.flatten(0, 1).mT, query.shape[3] ** -0.5
    if torch.compiler.is_compiling():
        scores = torch.bmm(queries, keys).float() * scale + bias
    else:
        scores = torch.baddbmm(bias, queries, keys, alpha=scale)
    return (scores.softmax(dim=-1) @ value.flatten(0, 1)).view(value.shape)


def padding_last(input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Move padding to the end of each row, so that absolute positions count from the first real token.

    Also returns the new flat index of each old one.
    """
    order = (attention_mask == 0).to(torch.uint8).argsort(dim=1, stable=True)
    rows, length = input_ids.shape
    moved_to = order.argsort(dim=1) + length * torch.arange(rows, device=order.device)[:, None]
    return input_ids.gather(1, order), attention_mask.gather(1, order).long(), moved_to.flatten()


def moved(attached: Mapping[str, Tensor], moved_to: Tensor) -> dict[str, Tensor]:
    """Tensors by row or by token, after `padding_last`."""
    return {
        name: values if values.dim() == 1 else values.flatten(0, 1)[moved_to.argsort()].view_as(values)
        for name, values in attached.items()
    }


class BucketLookup:
    """Turns scores [rows, heads, n, buckets] into [rows, heads, n, m], by the bucket of each pair.

    buckets: int64 [n, m], or [rows, 1, n, m].
    """

    def __init__(self, buckets: Tensor, count: int, dtype: torch.dtype, by_product: bool) -> None:
        self.buckets = buckets.contiguous()
        self.one_hot = None
        # The gradient of a gather is a scatter, which is slow on a GPU and adds up in bfloat16. A product
        # with one-hot vectors gives the same values, and its gradient is another product.
        if by_product and buckets.dim() == 2:
            choices = torch.arange(count, device=buckets.device)
            self.one_hot = (self.buckets[:, None, :] == choices[:, None]).to(dtype)

    def __call__(self, scores: Tensor) -> Tensor:
        if self.one_hot is None:
            return scores.gather(-1, self.buckets.expand(*scores.shape[:2], -1, -1))
        by_token = scores.flatten(0, 1).transpose(0, 1).contiguous()
        return torch.bmm(by_token, self.one_hot).transpose(0, 1).unflatten(0, scores.shape[:2])


class WeightedSums:
    """Collects up to `capacity` states of one shape, and gives a weighted sum of all after each new one."""

    def __init__(self, first: Tensor, capacity: int) -> None:
        self.capacity = capacity
        # A compiler fuses the plain sum. Without one, it makes several passes over memory for each term.
        self.plain = torch.compiler.is_compiling()
        if self.plain:
            self.states = [first]
        else:
            self._store(first[None])

    def _store(self, stacked: Tensor) -> None:
        self.stacked = stacked
        self.storage = stacked.new_empty(self.capacity, *stacked.shape[1:])
        self.storage[: len(stacked)] = stacked.detach()

    def add(self, state: Tensor, weights: Tensor) -> Tensor:
        if self.plain:
            self.states.append(state)
            return _weighted_sum(self.states, weights)
        self.stacked, total = StackAndSum.apply(self.stacked, state[None], weights, self.storage)
        return total

    def keep(self, positions: Tensor) -> None:
        """Cut the states from [rows, length, width] down to [n, width]."""
        if self.plain:
            self.states = [select(state, positions) for state in self.states]
        else:
            self._store(self.stacked.flatten(1, 2).index_select(1, positions))


def select(hidden: Tensor, positions: Tensor | None) -> Tensor:
    """[rows, length, width] at flat `positions`, or whole if there are none."""
    return hidden if positions is None else hidden.flatten(0, 1).index_select(0, positions)


def _weighted_sum(states: Any, weights: Tensor) -> Tensor:
    total = states[0] * weights[0]
    for index in range(1, len(states)):
        total.addcmul_(states[index], weights[index])
    return total


class StackAndSum(torch.autograd.Function):
    """Adds `new` states to a stack that grows inside `storage` without a copy, and gives its weighted sum.

    `weights` are [states], or [sums, states] for several sums at once. The stack's gradient is likewise one tensor.
    """

    @staticmethod
    def forward(ctx: Any, earlier: Tensor, new: Tensor, weights: Tensor, storage: Tensor) -> Any:
        # `.data` has a version counter of its own, so filling later rows does not invalidate this stack.
        stacked, ctx.kept = storage[: len(earlier) + len(new)].data, len(earlier)
        stacked[ctx.kept :] = new
        ctx.save_for_backward(stacked, weights)
        ctx.set_materialize_grads(False)
        if weights.dim() == 1:
            return stacked, _weighted_sum(stacked, weights)
        sums = stacked.new_empty(len(weights), *stacked.shape[1:])
        torch.mm(weights, stacked.flatten(1), out=sums.flatten(1))  # autocast leaves `out` in float32
        return stacked, sums

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, of_stack: Tensor | None, of_sums: Tensor) -> Any:
        stacked, weights = ctx.saved_tensors
        if weights.dim() == 1:
            column = weights.to(stacked.dtype).view(-1, *[1] * of_sums.dim())
            of_stack = column * of_sums if of_stack is None else of_stack.addcmul_(column, of_sums)
            of_weights = stacked.flatten(1) @ of_sums.flatten()
        else:
            of_stack = torch.zeros_like(stacked) if of_stack is None else of_stack.contiguous()
            of_stack.flatten(1).addmm_(weights.T, of_sums.flatten(1))
            # Token by token: one product with so long an inner side would occupy few of a GPU's cores.
            of_weights = (of_sums.flatten(1, 2).transpose(0, 1) @ stacked.flatten(1, 2).permute(1, 2, 0)).sum(0)
        return of_stack[: ctx.kept] if ctx.kept else None, of_stack[ctx.kept :], of_weights, None
