"""Padded tensors from examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from babylm.speech.batch_plan import Example
from babylm.speech.vocabulary import PAD


class Batch(NamedTuple):
    """Only speech has `features` and `frames`. Speech without a transcript has only padding in `sources`."""

    features: Tensor | None  # [rows, frames, 80]
    frames: Tensor | None  # int64 [rows]
    sources: Tensor  # int64 [rows, length]
    tags: Tensor  # int64 [rows]
    targets: Tensor  # int64 [rows, length]

    @property
    def previous(self) -> Tensor:
        """What the decoder reads: the tag, then the target up to its last token."""
        return torch.cat([self.tags[:, None], self.targets[:, :-1]], dim=1)


def padded_ids(sentences: Sequence[np.ndarray]) -> Tensor:
    return pad_sequence([torch.tensor(ids, dtype=torch.int64) for ids in sentences], True, PAD)


def padded_features(utterances: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
    frames = torch.tensor([len(features) for features in utterances])
    return pad_sequence([torch.from_numpy(features) for features in utterances], True), frames


def collate(examples: Sequence[Example]) -> Batch:
    spoken = [example.features for example in examples if example.features is not None]
    features, frames = padded_features(spoken) if spoken else (None, None)
    sources = padded_ids([example.source for example in examples])
    tags = torch.tensor([example.tag for example in examples])
    return Batch(features, frames, sources, tags, padded_ids([example.target for example in examples]))
