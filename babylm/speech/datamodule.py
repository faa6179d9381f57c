"""Turns the planned update of a step into this rank's tensors."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import lightning
import numpy as np
from torch.utils.data import DataLoader

from babylm.data.loading import step_loader, whole_batches
from babylm.seeds import generator
from babylm.speech.augmentation import SpecAugment, TextNoise
from babylm.speech.batch_plan import BatchPlan, PlannedBatch
from babylm.speech.batches import Batch, collate
from babylm.speech.preparation import SpeechData
from babylm.speech.settings import DataSettings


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
