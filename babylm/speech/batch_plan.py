"""Which examples each update holds: a function of the seed and the step, whatever the number of devices."""

import bisect
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from babylm.corpus.mixing import draw_epoch
from babylm.errors import require
from babylm.seeds import generator
from babylm.speech.feature_store import FeatureStore
from babylm.speech.settings import DataSettings

# Examples as ids and features, ready to be put into batches.


class Sentences:
    """Many id sequences in one array."""

    def __init__(self, sentences: Sequence[np.ndarray]) -> None:
        self.lengths = np.array([len(ids) for ids in sentences], np.int64)
        self.ids = np.concatenate([np.empty(0, np.int32), *sentences], dtype=np.int32)
        self._ends = np.cumsum(self.lengths)

    def __getitem__(self, row: int) -> np.ndarray:
        return self.ids[self._ends[row] - self.lengths[row] : self._ends[row]]


class Example(NamedTuple):
    features: np.ndarray | None
    source: np.ndarray
    tag: int
    target: np.ndarray


@dataclass(frozen=True)
class Dataset:
    """One manifest, or one language pair. Sources and targets end with `</s>`; a missing source is empty."""

    name: str
    sources: Sentences
    targets: Sentences
    tags: np.ndarray
    rows: np.ndarray  # those that are in use
    features: FeatureStore | None = None

    def example(self, row: int) -> Example:
        features = self.features[row] if self.features else None
        return Example(features, self.sources[row], int(self.tags[row]), self.targets[row])

    @property
    def widths(self) -> np.ndarray:
        """What each row counts for in a batch: its frames, or the tokens of its longer side."""
        if self.features is not None:
            return self.features.lengths
        return np.maximum(self.sources.lengths, self.targets.lengths)

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.features.folder.name.encode() if self.features else b"")
        for values in (self.sources.ids, self.sources.lengths, self.targets.ids, self.tags):
            digest.update(values.tobytes())
        return digest.hexdigest()


Kind = Literal["speech", "text"]


@dataclass(frozen=True)
class PlannedBatch:
    kind: Kind
    examples: np.ndarray  # int64 [n, 2]: the data set's place among those of its kind, and the row in it


Update = list[PlannedBatch]


def by_length(widths: np.ndarray, max_tokens: int, batch_size: int | None) -> list[np.ndarray]:
    """Indices in batches of similar width, padded to `max_tokens` at most. A wider example is alone."""
    order = np.argsort(-widths, kind="stable")
    batches, start = [], 0
    while start < len(order):
        size = max(1, min(max_tokens // max(1, int(widths[order[start]])), batch_size or len(order)))
        batches.append(order[start : start + size])
        start += size
    return batches


class _Pool:
    """The examples of one kind."""

    def __init__(self, kind: Kind, datasets: Sequence[Dataset], max_tokens: int, ratio: float) -> None:
        self.kind, self.max_tokens, self.ratio = kind, max_tokens, ratio
        self.sizes = [len(dataset.rows) for dataset in datasets]
        self.widths = np.concatenate([dataset.widths[dataset.rows] for dataset in datasets])
        places = np.repeat(np.arange(len(datasets)), self.sizes)
        self.examples = np.stack([places, np.concatenate([dataset.rows for dataset in datasets])], axis=1)

    def batches(self, settings: DataSettings, rng: np.random.Generator) -> list[PlannedBatch]:
        drawn = draw_epoch(self.sizes, settings.sampling_alpha, rng)
        batches = by_length(self.widths[drawn], self.max_tokens, settings.batch_size)
        whole, extra = divmod(math.floor(len(batches) * self.ratio + 1e-9), len(batches))
        chosen = [*range(len(batches))] * whole + rng.choice(len(batches), extra, replace=False).tolist()
        return [PlannedBatch(self.kind, self.examples[drawn[batches[i]]]) for i in chosen]


class BatchPlan:
    def __init__(self, speech: Sequence[Dataset], text: Sequence[Dataset], settings: DataSettings, seed: int) -> None:
        self._settings, self._seed = settings, seed
        self._pools = []
        if speech:
            self._pools.append(_Pool("speech", speech, settings.max_tokens, settings.speech_sample_ratio))
        if text:
            self._pools.append(_Pool("text", text, settings.max_tokens_text, settings.text_sample_ratio))
        self._latest: tuple[int, list[Update]] = (-1, [])
        self._starts = [0]
        self.first_step(1)

    def epoch(self, epoch: int) -> list[Update]:
        if self._latest[0] != epoch:
            self._latest = epoch, self._draw(epoch)
        return self._latest[1]

    def _draw(self, epoch: int) -> list[Update]:
        groups = [
            pool.batches(self._settings, generator(self._seed, "batches", pool.kind, epoch)) for pool in self._pools
        ]
        if self._settings.update_mix_data:
            groups = [[batch for group in groups for batch in group]]
        rng, size = generator(self._seed, "updates", epoch), self._settings.batches_per_update
        updates = []
        for group in groups:
            shuffled = [group[i] for i in rng.permutation(len(group))]
            updates += [shuffled[start : start + size] for start in range(0, len(group), size)]
        require(updates, "an epoch has no batch. Raise data.speech_sample_ratio or data.text_sample_ratio.")
        return [updates[i] for i in rng.permutation(len(updates))]

    def first_step(self, epoch: int) -> int:
        """The number of updates in the epochs before this one."""
        while len(self._starts) <= epoch:
            known = len(self._starts) - 1
            # Only resampling changes the widths in an epoch, and so its number of batches.
            like_the_first = known and self._settings.sampling_alpha == 1
            self._starts.append(self._starts[-1] + (self._starts[1] if like_the_first else len(self.epoch(known))))
        return self._starts[epoch]

    def epoch_of(self, step: int) -> int:
        while self._starts[-1] <= step:
            self.first_step(len(self._starts))
        return bisect.bisect_right(self._starts, step) - 1

    def update(self, step: int) -> Update:
        """Steps count from 0."""
        epoch = self.epoch_of(step)
        return self.epoch(epoch)[step - self._starts[epoch]]

    def steps_in(self, epochs: float) -> int:
        whole = self.first_step(int(epochs))
        return whole + math.ceil(epochs % 1 * (self.first_step(int(epochs) + 1) - whole))
