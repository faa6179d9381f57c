"""Seeded permutations of the sequences in a batch, and their inverses."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from babylm.errors import require


@dataclass(frozen=True)
class Shuffler:
    """Draws permutations that depend only on the salt and on the examples' ids."""

    initial_seed_salt: str = "0"
    batch_dependent_seed: bool = True
    example_dependent_seed: bool = True

    def seeds(self, ids: Sequence[str]) -> list[int]:
        """The seed of each example of a batch."""
        for name in ids:
            require(name.isascii(), f"the example id {name!r} is not ASCII.")
        salt = self.initial_seed_salt
        prefix = f"{salt}|{'-'.join(ids)}" if self.batch_dependent_seed else str(salt)
        if not self.example_dependent_seed:
            return [_seed(prefix)] * len(ids)
        return [_seed(f"{prefix}|{own}") for own in (range(len(ids)) if self.batch_dependent_seed else ids)]

    def permutations(self, ids: Sequence[str], lengths: Sequence[Sequence[int]]) -> list[np.ndarray]:
        """One permutation for each sequence. `lengths[i]` holds the lengths of the sequences of `ids[i]`."""
        require(len(ids) == len(lengths), f"there are {len(ids)} ids, but lengths for {len(lengths)} examples.")
        # Seeding a RandomState again is far cheaper than making one.
        random = np.random.RandomState(0)
        drawn: list[np.ndarray] = []
        for name, seed, own_lengths in zip(ids, self.seeds(ids), lengths, strict=True):
            require(min(own_lengths, default=0) >= 0, f"the example {name!r} has a negative length.")
            random.seed(seed)
            drawn.extend(random.permutation(int(length)) for length in own_lengths)
        return drawn

    @staticmethod
    def shuffle(batch: Tensor, permutations: Sequence[np.ndarray]) -> Tensor:
        """Reorder [sequences, length] or [sequences, length, features]. The padding becomes zero."""
        return _gather(batch, permutations)

    @staticmethod
    def unshuffle(batch: Tensor, permutations: Sequence[np.ndarray]) -> Tensor:
        """Undo `shuffle`."""
        return _gather(batch, [np.argsort(permutation) for permutation in permutations])


def _seed(key: str) -> int:
    return int.from_bytes(hashlib.sha256(key.encode()).digest(), "big") % 2**32


def _gather(batch: Tensor, permutations: Sequence[np.ndarray]) -> Tensor:
    longest = max(map(len, permutations), default=0)
    require(
        batch.ndim >= 2 and len(batch) == len(permutations) and batch.shape[1] >= longest,
        f"a tensor of shape {list(batch.shape)} does not hold {len(permutations)} sequences of up to {longest} items.",
    )
    sources = np.full(batch.shape[:2], -1)
    for row, permutation in zip(sources, permutations, strict=True):
        row[: len(permutation)] = permutation
    index = torch.from_numpy(sources).to(batch.device).view(*sources.shape, *[1] * (batch.ndim - 2))
    return batch.gather(1, index.clamp(min=0).expand_as(batch)).masked_fill(index < 0, 0)
