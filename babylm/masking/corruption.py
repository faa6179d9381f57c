"""Hides the tokens that a masker chose. Usually 80% become the mask, 10% a random token, and 10% stay."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from babylm.errors import require
from babylm.masking.base import Masker, Rate
from babylm.masking.noise import Noise
from babylm.tokenization.vocabulary import Vocabulary

BERT_SHARES = (0.8, 0.1)
# Networks get these from babylm.
_TAKEN = {"input_ids", "attention_mask", "causal", "causal_rows", "documents", "positions", "labels"}


def check_attached(attached: Mapping[str, Tensor], tokens: Tensor, owner: object) -> None:
    name, (rows, length) = type(owner).__name__, tokens.shape
    for key, values in attached.items():
        require(key not in _TAKEN, f"{name} attaches a tensor as {key!r}, which a network gets from babylm. Rename it.")
        found = list(values.shape) if isinstance(values, Tensor) else f"a {type(values).__name__}"
        require(
            isinstance(values, Tensor) and (values.shape == (rows,) or values.shape[:2] == (rows, length)),
            f"{name} attaches {key!r} as {found}. It should be a tensor by row, [{rows}], or by token, "
            f"[{rows}, {length}, ...].",
        )


class Masked(NamedTuple):
    """The first four are [rows, length]."""

    inputs: Tensor
    chosen: Tensor
    maskable: Tensor
    shows_mask: Tensor
    attached: Mapping[str, Tensor] = {}


class Corruption:
    def __init__(self, vocabulary: Vocabulary, device: torch.device | str = "cpu") -> None:
        is_ordinary = torch.ones(vocabulary.size, dtype=torch.bool)
        is_ordinary[list(vocabulary.special_ids)] = False
        self._is_ordinary = is_ordinary.to(device)
        self._ordinary_ids = is_ordinary.nonzero().flatten().to(device)
        self._mask_id = vocabulary.mask_id

    def apply(
        self,
        masker: Masker,
        tokens: Tensor,
        rate: Rate,
        noise: Noise,
        spare_first: bool = False,
        shares: tuple[float, float] = BERT_SHARES,
    ) -> Masked:
        """`spare_first` is for objectives that predict a token from the position before it.

        `shares` are those of the chosen tokens that become the mask, and a random token.
        """
        maskable = self._is_ordinary[tokens]
        if spare_first:
            maskable[:, 0] = False
        choice = masker.choose(tokens, maskable, rate, noise)
        chosen, attached = choice if isinstance(choice, tuple) else (choice, {})
        require(
            isinstance(chosen, Tensor) and chosen.dtype == torch.bool and chosen.shape[-1:] in (tokens.shape[1:], (1,)),
            f"{type(masker).__name__}.choose should return a bool tensor of the tokens' shape, {list(tokens.shape)}.",
        )
        check_attached(attached, tokens, masker)
        chosen = chosen & maskable
        draw = masker.corruption_noise(maskable, noise)
        shows_mask, is_swapped = chosen & (draw < shares[0]), chosen & (draw >= 1 - shares[1])
        count = len(self._ordinary_ids)
        random_ids = self._ordinary_ids[(noise("random token") * count).long().clamp_(max=count - 1)]
        inputs = torch.where(is_swapped, random_ids, tokens).masked_fill_(shows_mask, self._mask_id)
        return Masked(inputs, chosen, maskable, shows_mask, attached)
