"""Hides the tokens that a masker chose: 80% become the mask, 10% a random token, and 10% stay."""

from typing import NamedTuple

import torch
from torch import Tensor

from babylm.masking.base import Masker
from babylm.masking.noise import Noise
from babylm.tokenization.vocabulary import Vocabulary


class Masked(NamedTuple):
    """All are [rows, length]."""

    inputs: Tensor
    chosen: Tensor
    maskable: Tensor
    shows_mask: Tensor


class Corruption:
    def __init__(self, vocabulary: Vocabulary, device: torch.device | str = "cpu") -> None:
        is_ordinary = torch.ones(vocabulary.size, dtype=torch.bool)
        is_ordinary[list(vocabulary.special_ids)] = False
        self._is_ordinary = is_ordinary.to(device)
        self._ordinary_ids = is_ordinary.nonzero().flatten().to(device)
        self._mask_id = vocabulary.mask_id

    def apply(self, masker: Masker, tokens: Tensor, rate: float, noise: Noise, spare_first: bool = False) -> Masked:
        """`spare_first` is for objectives that predict a token from the position before it."""
        maskable = self._is_ordinary[tokens]
        if spare_first:
            maskable[:, 0] = False
        chosen = masker.choose(tokens, maskable, rate, noise) & maskable
        draw = masker.corruption_noise(maskable, noise)
        shows_mask, is_swapped = chosen & (draw < 0.8), chosen & (draw >= 0.9)
        count = len(self._ordinary_ids)
        random_ids = self._ordinary_ids[(noise("random token") * count).long().clamp_(max=count - 1)]
        inputs = torch.where(is_swapped, random_ids, tokens).masked_fill_(shows_mask, self._mask_id)
        return Masked(inputs, chosen, maskable, shows_mask)
