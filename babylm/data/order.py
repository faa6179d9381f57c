"""Which rows each step trains on, as a function of the seed and the step, and the share of each source in them."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from babylm.console import caution
from babylm.corpus.files import named
from babylm.corpus.mixing import draw_epoch, sampling_ratios
from babylm.corpus.sources import Source
from babylm.data.curriculum import Ranking
from babylm.data.packing import Packing, Rows
from babylm.data.settings import BatchSettings
from babylm.data.store import TokenStore
from babylm.errors import require
from babylm.seeds import generator

_GOLDEN_RATIO = (5**0.5 - 1) / 2
_MOST_WATCHED_TOKENS = 1_000_000


class _Stage:
    """The part of a run with one row length. It has its own epochs."""

    def __init__(
        self,
        rows: Rows,
        seq_len: int,
        settings: BatchSettings,
        seed: int,
        weights: np.ndarray | None,
        ranking: Ranking | None,
    ) -> None:
        self.rows, self._key = rows, (seed, "order", seq_len)
        self._alpha, self._weights = settings.sampling_alpha, weights
        self._batch_size = settings.tokens_per_step // seq_len
        require(
            len(rows) >= self._batch_size,
            f"data.train has too little text for one batch: {len(rows.store.tokens):,} tokens give "
            f"{len(rows):,} rows ({rows.losses}), and a step takes {self._batch_size}. "
            "Add text, or lower data.batch_size or data.max_seq_len.",
        )
        self._empty_rows = -len(rows) % self._batch_size if rows.marks_documents else 0
        self.steps_per_epoch = (len(rows) + self._empty_rows) // self._batch_size
        self._epoch, self._epoch_rows, self._order = -1, rows, np.empty(0, dtype=np.int64)
        self._ranks = ranking.ranks(rows.middles, generator(*self._key, "ties")) if ranking else None
        self.paced = ranking.curriculum if ranking and ranking.curriculum.pacing != "sorted" else None
        if self._ranks is not None:
            ratios = sampling_ratios(rows.per_source, self._alpha) * (1 if weights is None else weights)
            self._ranked = self._ranks.argsort()
            self._weight_so_far = np.repeat(ratios, rows.per_source)[self._ranked].cumsum()
            self._first_draw = generator(*self._key, "draws").random()

    def at(self, step: int, progress: float) -> tuple[Rows, np.ndarray]:
        """`step` counts from the start of this stage, and `progress` is a share of the whole run."""
        if self.paced:
            return self.rows, self._among_easiest(step, self.paced.share_at(progress))
        epoch, number = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._begin(epoch)
        return self._epoch_rows, self._order[number * self._batch_size : (number + 1) * self._batch_size]

    def _begin(self, epoch: int) -> None:
        rng = generator(*self._key, epoch)
        self._epoch, self._epoch_rows = epoch, self.rows.anew(generator(*self._key, epoch, "cuts"))
        order = draw_epoch(self._epoch_rows.per_source, self._alpha, rng, self._weights)
        # What does not fill a step is left out before sorting, or it would always be the hardest.
        order = order[: self.steps_per_epoch * self._batch_size]
        if self._ranks is not None:
            order = order[self._ranks[order].argsort()]
        self._order = np.insert(order, rng.integers(len(order), size=self._empty_rows), -1)

    def _among_easiest(self, step: int, share: float) -> np.ndarray:
        # Multiples of the golden ratio spread evenly, so no row is repeated or passed over by chance.
        draws = (self._first_draw + _GOLDEN_RATIO * (step * self._batch_size + np.arange(self._batch_size))) % 1
        return self._ranked[np.searchsorted(self._weight_so_far, draws * share * self._weight_so_far[-1], side="right")]


class RowOrder:
    """`weights` has one for each source. With a `ranking`, rows are cut from its store."""

    def __init__(
        self,
        store: TokenStore,
        packing: Packing,
        settings: BatchSettings,
        seed: int,
        weights: np.ndarray | None = None,
        ranking: Ranking | None = None,
    ) -> None:
        store, lengths = ranking.store if ranking else store, [*dict(settings.seq_len_schedule), settings.max_seq_len]
        self._stages = [_Stage(packing.rows(store, n), n, settings, seed, weights, ranking) for n in lengths]
        self._ends = [until for _, until in settings.seq_len_schedule]
        self._follows_length = bool(ranking or self._ends)
        self.rows = self._stages[-1].rows
        self.steps_per_epoch = self._stages[-1].steps_per_epoch

    def at(self, step: int, total_steps: int) -> tuple[Rows, np.ndarray]:
        """The rows of the length that `step` has, and the numbers of those that it takes."""
        stage, own_step = self._stage_of(step, total_steps)
        return stage.at(own_step, step / total_steps)

    def _stage_of(self, step: int, total_steps: int) -> tuple[_Stage, int]:
        """With the number of `step` inside it."""
        first = 0
        for stage, until in zip(self._stages, self._ends, strict=False):
            if step < (end := round(until * total_steps)):
                return stage, step - first
            first = end
        return self._stages[-1], step - first

    def steps_within(self, max_words: int, total_steps: int) -> int:
        """The length of a run of at most `total_steps` that sees at most `max_words` words."""
        counted: dict[tuple[_Stage, int], int] = {}
        while True:
            fitting = self._steps_before_passing(max_words, total_steps, counted)
            # In a shorter run the rows grow longer or harder earlier, and so hold other words.
            if fitting == total_steps or not self._follows_length:
                return fitting
            total_steps = fitting

    def _steps_before_passing(self, max_words: int, total_steps: int, counted: dict[tuple[_Stage, int], int]) -> int:
        """`counted` keeps the words of a stage's steps, which only pacing makes depend on the run's length."""
        words = 0
        for step in range(total_steps):
            if (key := self._stage_of(step, total_steps)) not in counted or key[0].paced:
                rows, row_ids = self.at(step, total_steps)
                counted[key] = rows.words(row_ids)
            words += counted[key]
            if words > max_words:
                return step
        return total_steps

    def exposures(self, total_steps: int) -> np.ndarray:
        """How often a run sees each token or, of a large corpus, each of an evenly spaced sample."""
        size = len(self.rows.store.tokens)
        gap = 1 + size // _MOST_WATCHED_TOKENS
        counts = np.zeros(-(-size // gap), np.int64)
        for step in range(total_steps):
            rows, row_ids = self.at(step, total_steps)
            places = rows.places(row_ids)
            np.add.at(counts, places[(places >= 0) & (places % gap == 0)] // gap, 1)
        return counts


# What a run is fed when sources are weighted or ordered: the weights, and the metrics that show their effect.

_MOST_GROUPS = 9
# The challenge's limit.
_MOST_EXPOSURES = 10


def source_weights(given: Mapping[str, float] | None, sources: Sequence[Source]) -> np.ndarray | None:
    if not given:
        return None
    weights, names = np.ones(len(sources)), [source.name for source in sources]
    for name, weight in given.items():
        weights[named(name, names, "data.source_weights")] *= weight
    require(weights.any(), "data.source_weights gives every source the weight 0.")
    if len(set(weights)) == 1:
        caution("data.source_weights has no effect: every source gets the same weight.")
    return weights


class Shares:
    """Sources as few enough groups to plot: languages, or files, or their folders, with the smallest as one."""

    def __init__(self, sources: Sequence[Source]) -> None:
        few = len(sources) <= _MOST_GROUPS
        labels = [s.scan.language or (s.name if few else s.name.partition("/")[0]) for s in sources]
        words: Counter[str] = Counter()
        for label, source in zip(labels, sources, strict=True):
            words[label] += source.words
        kept = dict(words.most_common(_MOST_GROUPS - (len(words) > _MOST_GROUPS)))
        self._names, self._groups = np.unique([x if x in kept else "(others)" for x in labels], return_inverse=True)

    def of(self, sources: np.ndarray) -> dict[str, float]:
        """`sources` has the source of each token of a step."""
        shares = np.bincount(self._groups[sources], minlength=len(self._names)) / len(sources)
        return {f"data/share/{name}": share for name, share in zip(self._names, shares.tolist(), strict=True)}


def judge_exposures(counts: np.ndarray) -> None:
    if counts.max() > _MOST_EXPOSURES:
        caution(
            f"{np.mean(counts > _MOST_EXPOSURES):.1%} of the text is seen over {_MOST_EXPOSURES} times, and some "
            f"{counts.max()} times, where the mean is {counts.mean():.1f}. The challenge allows ten epochs. "
            "Shorten the run, or even out curriculum.pacing, data.source_weights or data.sampling_alpha."
        )
