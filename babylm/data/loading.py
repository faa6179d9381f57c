"""What the loader delivers, and a DataLoader over the steps of a run."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import lightning
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

# What the loader delivers: token ids, and no masks or labels.


class Batch(NamedTuple):
    """The rows of one step over all ranks. Each rank masks them all, alike, and computes only its share."""

    number: int
    tokens: Tensor  # int64 [rows, length]
    attention_mask: Tensor | None  # bool [rows, length], false at padding; None if there is none
    real_tokens: int
    words: int
    widths: Tensor | None = None  # in validation: the bytes of raw text behind each token
    word_starts: Tensor | None = None  # bool [rows, length]
    documents: Tensor | None = None  # int64 [rows, length], the number of each token's document in its row
    metrics: Mapping[str, float] | None = None  # of the text, for the log
    language: str | None = None  # in validation: the one whose own metrics it counts for


# A DataLoader over the steps of a run.


class _Steps(Dataset):
    def __init__(self, batch_at: Callable[[int], Any]) -> None:
        self._batch_at = batch_at

    def __getitem__(self, step: int) -> Any:
        return self._batch_at(step)


class _Remaining:
    """Has no length on purpose: from one, a resumed Trainer would subtract the steps done a second time."""

    def __init__(self, start: int, stop: int) -> None:
        self._steps = range(start, stop)

    def __iter__(self) -> Iterator[int]:
        return iter(self._steps)


def _unchanged(batch: Any) -> Any:
    return batch


def step_loader(batch_at: Callable[[int], Any], trainer: lightning.Trainer, num_workers: int = 0) -> DataLoader:
    """Yields `batch_at(n)` for each step that `trainer` has yet to do: resuming replays nothing."""
    return DataLoader(
        _Steps(batch_at),
        sampler=_Remaining(trainer.global_step, trainer.max_steps),
        batch_size=None,
        collate_fn=_unchanged,
        num_workers=num_workers,
        pin_memory=trainer.strategy.root_device.type == "cuda",
    )


def whole_batches(batches: list[Any]) -> DataLoader:
    """Yields each as it is."""
    return DataLoader(_Steps(batches.__getitem__), sampler=range(len(batches)), batch_size=None, collate_fn=_unchanged)
