"""Tells when a run's metrics are finite, but its model is of no use."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

# An untrained model is a little worse than even guessing, and a short run may not get far from it.
_OVER_UNIFORM, _STEPS_TO_LEARN, _OVER_BEST = 1.15, 200, 1.25


class Guessing(NamedTuple):
    """A loss under even guessing, and under the frequencies of tokens if these are known."""

    uniform: float
    unigram: float | None = None
    holds_from: int = 0  # the step by which a sound run has come down to `uniform`


def doubts(rows: Sequence[Mapping[str, Any]], guessing: Mapping[str, Guessing]) -> Iterator[str]:
    """At most one sentence on the logged `rows`. `guessing` has the run's main metric first."""
    last, advice = rows[-1], "Try a lower optimizer.lr."
    judged = [(name, last[name], *guesses) for name, guesses in guessing.items() if name in last]
    for name, value, uniform, _, holds_from in judged:
        if value > _OVER_UNIFORM * uniform and last["step"] >= holds_from:
            yield f"the run has diverged: {name} is {value:.3f}, and guessing at random gives {uniform:.3f}. {advice}"
            return
    for name, value, _, unigram, _ in judged[:1]:
        best = min((row for row in rows if name in row), key=lambda row: row[name])
        if unigram is not None and value > unigram and last["step"] >= _STEPS_TO_LEARN:
            yield f"the model is no better than token frequencies: {name} is {value:.3f}, and they give {unigram:.3f}."
        elif name.startswith("valid/") and value > _OVER_BEST * best[name]:
            yield (
                f"the run has diverged or overfitted: {name} rose from {best[name]:.3f} at step {best['step']} to "
                f"{value:.3f}, and the last weights are the ones exported."
            )
