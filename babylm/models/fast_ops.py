"""Cheaper forms of three operations. Exports carry this file, so it imports nothing from babylm."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def eager_on_cpu(tensor: Tensor) -> bool:
    return tensor.device.type == "cpu" and not torch.compiler.is_compiling()


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """On a CPU, spends 16 bits of a fast generator on each element. torch's global generator seeds it."""
    dropped = round(p * 2**16)
    if inplace or not (training and 0 < dropped < 2**16 and eager_on_cpu(input) and input.numel()):
        return nn.functional.dropout(input, p, training, inplace)
    source = np.random.SFC64(int(torch.randint(2**62, ())))
    noise = source.random_raw(-(-input.numel() // 4)).view(np.uint16)[: input.numel()]
    kept = torch.from_numpy((noise >= dropped).view(np.uint8)).view(input.shape)
    return input * kept.to(input.dtype).mul_(2**16 / (2**16 - dropped))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training)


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
        self.stacked, total = _StackAndSum.apply(self.stacked, state, weights, self.storage)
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


class _StackAndSum(torch.autograd.Function):
    """The stack grows inside `storage` without a copy, and its gradient is likewise summed in one tensor."""

    @staticmethod
    def forward(ctx: Any, earlier: Tensor, state: Tensor, weights: Tensor, storage: Tensor) -> Any:
        # `.data` has a version counter of its own, so filling later rows does not invalidate this stack.
        stacked = storage[: len(earlier) + 1].data
        stacked[-1] = state
        ctx.save_for_backward(stacked, weights)
        ctx.set_materialize_grads(False)
        return stacked, _weighted_sum(stacked, weights)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, of_stack: Tensor | None, of_total: Tensor) -> Any:
        stacked, weights = ctx.saved_tensors
        column = weights.to(stacked.dtype).view(-1, *[1] * of_total.dim())
        of_stack = column * of_total if of_stack is None else of_stack.addcmul_(column, of_total)
        return of_stack[:-1], of_stack[-1], stacked.flatten(1) @ of_total.flatten(), None
