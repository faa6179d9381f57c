"""Gives a step's micro-batches shapes that recur, as a compiler and a CUDA graph need."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from babylm.objectives.base import NO_TARGET, Examples

_SHORTEST_ROW = 16


def padded(examples: Examples, max_seq_len: int) -> Examples:
    """For rows of uneven length: as long as the next power of two, and with a mask whether or not one is short."""
    shape = examples.inputs.shape
    length = max(shape[1], min(max_seq_len, max(_SHORTEST_ROW, 2 ** math.ceil(math.log2(shape[1])))))
    if examples.attention_mask is None:
        examples = replace(examples, attention_mask=torch.ones_like(examples.inputs, dtype=torch.bool))

    def pad(values: Tensor, fill: int = 0) -> Tensor:
        if values.shape[:2] != shape:
            return values
        return functional.pad(values, (0, 0) * (values.dim() - 2) + (0, length - shape[1]), value=fill)

    return replace(examples.each(pad), targets=pad(examples.targets, NO_TARGET))


def arranged(parts: Sequence[Examples]) -> list[Examples]:
    """Each with its causal rows first, and with a room that holds all its targets.

    Only the device knows whether the usual room is enough, so a step with masks waits for it here, once.
    """
    if all(part.density >= 1 and not _mixes(part) for part in parts):
        return [replace(part, room=part.targets.numel()) for part in parts]
    parts = [_causal_first(part) for part in parts]
    counts = torch.stack([torch.stack([(part.targets != NO_TARGET).sum(), _causal_count(part)]) for part in parts])
    result = []
    for part, (targets, causal_rows) in zip(parts, counts.tolist(), strict=True):
        room = usual if targets <= (usual := _usual_room(part, causal_rows)) else part.targets.numel()
        result.append(replace(part, causal_rows=causal_rows if _mixes(part) else None, room=room))
    return result


def _mixes(examples: Examples) -> bool:
    return examples.dense_when_causal and isinstance(examples.causal, Tensor)


def _causal_first(examples: Examples) -> Examples:
    if not _mixes(examples):
        return examples
    order = torch.as_tensor(examples.causal).to(torch.uint8).argsort(descending=True, stable=True)
    return examples.each(lambda values: values.index_select(0, order))


def _causal_count(examples: Examples) -> Tensor:
    return torch.as_tensor(examples.causal).sum() if _mixes(examples) else examples.targets.new_zeros(())


def _usual_room(examples: Examples, causal_rows: int) -> int:
    """Five standard deviations over the mean of independent draws, in steps that keep matrices well shaped."""
    rows, length = examples.targets.shape
    masked = examples.density * (rows - causal_rows) * length
    return min(rows * length, 128 * math.ceil((causal_rows * length + masked + 5 * math.sqrt(masked) + 1) / 128))
