"""Which rows each step trains on: a function of the seed and the step."""

import numpy as np

from babylm.corpus.mixing import draw_epoch
from babylm.data.packing import Packing, Rows
from babylm.data.settings import BatchSettings
from babylm.data.store import TokenStore
from babylm.errors import require
from babylm.seeds import generator


class _Stage:
    """The part of a run with one row length. It has its own epochs."""

    def __init__(self, rows: Rows, seq_len: int, until: float, settings: BatchSettings, seed: int) -> None:
        self.rows, self.until = rows, until
        self._key = (seed, "order", seq_len)
        self._alpha = settings.sampling_alpha
        self._batch_size = settings.tokens_per_step // seq_len
        self.steps_per_epoch = len(rows) // self._batch_size
        require(
            self.steps_per_epoch,
            f"data.train has too little text for one batch: {len(rows.store.tokens):,} tokens give "
            f"{len(rows):,} rows ({rows.losses}), and a step takes {self._batch_size}. "
            "Add text, or lower data.batch_size or data.max_seq_len.",
        )
        self._epoch, self._order = -1, np.empty(0, dtype=np.int64)

    def row_ids(self, step: int) -> np.ndarray:
        epoch, number = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch = epoch
            self._order = draw_epoch(self.rows.per_source, self._alpha, generator(*self._key, epoch))
        return self._order[number * self._batch_size : (number + 1) * self._batch_size]


class RowOrder:
    def __init__(self, store: TokenStore, packing: Packing, settings: BatchSettings, seed: int) -> None:
        lengths = [*settings.seq_len_schedule, (settings.max_seq_len, 1.0)]
        self._stages = [_Stage(packing.rows(store, n), n, until, settings, seed) for n, until in lengths]
        self.rows = self._stages[-1].rows
        self.steps_per_epoch = self._stages[-1].steps_per_epoch

    def at(self, step: int, total_steps: int) -> tuple[Rows, np.ndarray]:
        """The rows of the length that `step` has, and the numbers of those that it takes."""
        first = 0
        for stage in self._stages[:-1]:
            if step < (end := round(stage.until * total_steps)):
                return stage.rows, stage.row_ids(step - first)
            first = end
        return self.rows, self._stages[-1].row_ids(step - first)

    def steps_within(self, max_words: int, total_steps: int) -> int:
        """The length of a run of at most `total_steps` that sees at most `max_words` words."""
        while True:
            fitting = self._steps_before_passing(max_words, total_steps)
            # In a shorter run the rows grow earlier, and so hold other words.
            if fitting == total_steps or len(self._stages) == 1:
                return fitting
            total_steps = fitting

    def _steps_before_passing(self, max_words: int, total_steps: int) -> int:
        words = 0
        for step in range(total_steps):
            rows, row_ids = self.at(step, total_steps)
            words += rows.words(row_ids)
            if words > max_words:
                return step
        return total_steps
