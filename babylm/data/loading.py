"""A DataLoader over the steps of a run."""

from collections.abc import Callable, Iterator
from typing import Any

import lightning
from torch.utils.data import DataLoader, Dataset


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
