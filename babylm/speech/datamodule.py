"""Turns the planned update of a step into this rank's tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, Literal, NamedTuple

import lightning
import numpy as np
from torch.utils.data import DataLoader

from babylm.data.loading import step_loader, whole_batches
from babylm.errors import require
from babylm.seeds import generator
from babylm.speech.batch_plan import BatchPlan, PlannedBatch
from babylm.speech.batches import Batch, collate
from babylm.speech.preparation import SpeechData
from babylm.speech.settings import DataSettings
from babylm.speech.vocabulary import BOS, EOS

# What training does to its inputs: SpecAugment on features, and noise on source text.


@dataclass(frozen=True)
class SpecAugment:
    time_warp: float = 0.2
    freq_masks: int = 2
    freq_mask_bins: int = 10
    time_masks: int = 2
    time_mask_share: float = 0.1

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            require(value >= 0, f"spec_augment.{key}={value}: it cannot be negative.")
        require(self.time_warp < 1, f"spec_augment.time_warp={self.time_warp}: it must be below 1.")
        require(self.time_mask_share <= 1, "spec_augment.time_mask_share is a share, between 0 and 1.")

    def __call__(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A changed copy of normalised features [frames, bins], of the same shape."""
        features = self._warped(features, rng)
        frames, bins = features.shape
        for _ in range(self.freq_masks):
            features[:, _span(bins, self.freq_mask_bins, rng)] = 0
        for _ in range(self.time_masks):
            features[_span(frames, int(self.time_mask_share * frames), rng)] = 0
        return features

    def _warped(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        last = len(features) - 1
        if last < 2 or not self.time_warp:
            return features.copy()
        anchor = rng.uniform(0.2, 0.8) * last
        moved = anchor + rng.uniform(-1, 1) * self.time_warp * min(anchor, last - anchor)
        places = np.interp(np.arange(last + 1), [0, moved, last], [0, anchor, last])
        before = np.minimum(places.astype(np.int64), last - 1)
        weight = (places - before).astype(np.float32)[:, None]
        return (1 - weight) * features[before] + weight * features[before + 1]


def _span(size: int, widest: int, rng: np.random.Generator) -> slice:
    width = rng.integers(min(widest, size) + 1)
    start = rng.integers(size - width + 1)
    return slice(start, start + width)


@dataclass(frozen=True)
class TextNoise:
    ratio: float
    kind: Literal["random", "tail"]
    token: int

    def __call__(self, ids: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.kind == "random":
            chosen = rng.random(len(ids)) < self.ratio
        else:
            # In floating point, 10 × (1 − 0.9) is just under 1.
            chosen = np.arange(len(ids)) >= math.floor(len(ids) * (1 - Fraction(str(self.ratio))))
        return np.where(chosen & (ids != BOS) & (ids != EOS), self.token, ids)


class StepBatches(NamedTuple):
    batches: list[Batch]
    weights: list[float]  # 0 for a stand-in, which keeps a rank without rows in step with the others
    tokens: int  # target tokens of the whole update, over all ranks
    speech_share: float  # of those tokens


class BatchSource:
    """Every rank takes its rows of every batch, so ranks always agree on the number and kind of batches."""

    def __init__(self, data: SpeechData, settings: DataSettings, spec_augment: SpecAugment, seed: int) -> None:
        self.plan = BatchPlan(data.speech, data.text, settings, seed)
        self._datasets = {"speech": data.speech, "text": data.text}
        self._spec_augment, self._seed = spec_augment, seed
        self._noise = TextNoise(settings.mask_text_ratio, settings.mask_text_type, data.noise_id)

    def step_batches(self, step: int, rank: int = 0, world_size: int = 1) -> StepBatches:
        batches, weights, tokens = [], [], {"speech": 0, "text": 0}
        for number, planned in enumerate(self.plan.update(step)):
            datasets = self._datasets[planned.kind]
            tokens[planned.kind] += sum(int(datasets[i].targets.lengths[row]) for i, row in planned.examples)
            places = range(rank, len(planned.examples), world_size)
            batches.append(self._batch(planned, places or range(1), (step, number)))
            weights.append(1.0 if places else 0.0)
        total = sum(tokens.values())
        return StepBatches(batches, weights, total, tokens["speech"] / total)

    def _batch(self, planned: PlannedBatch, places: range, occasion: tuple[int, int]) -> Batch:
        def rng(place: int) -> np.random.Generator:
            return generator(self._seed, "augmentation", *occasion, place)

        examples = []
        for place in places:
            index, row = planned.examples[place]
            example = self._datasets[planned.kind][index].example(row)
            if example.features is not None:
                example = example._replace(features=self._spec_augment(example.features, rng(place)))
            elif self._noise.ratio:
                example = example._replace(source=self._noise(example.source, rng(place)))
            examples.append(example)
        return collate(examples)


class SpeechDataModule(lightning.LightningDataModule):
    """The source is an object of its own, since workers pickle it and a Trainer cannot be pickled."""

    def __init__(self, source: BatchSource, num_workers: int = 0, validation: Sequence[Any] = ()) -> None:
        super().__init__()
        self._source, self._num_workers = source, num_workers
        self._validation = list(validation)

    def train_dataloader(self) -> DataLoader:
        trainer = self.trainer
        assert trainer is not None
        batches_at = partial(self._source.step_batches, rank=trainer.global_rank, world_size=trainer.world_size)
        return step_loader(batches_at, trainer, self._num_workers)

    def val_dataloader(self) -> DataLoader:
        return whole_batches(self._validation)
