"""A causal position sees no later one, and no row sees another."""

from collections.abc import Iterator

import torch
from torch import Tensor

from babylm.checking.findings import Fault, NotApplicable, largest_move
from babylm.checking.trial import ROWS, Trial, attention_arguments, causal_rows
from babylm.models.base import LanguageModel


def check_causality(trial: Trial) -> None:
    for network in trial.networks:
        for mode in _modes(trial, network):
            # Rows first: the other test changes several at once.
            _check_rows(trial, network, mode)
            _check_later_tokens(trial, network, mode)
    if "causal" not in trial.objective.attention:
        raise NotApplicable("the objective has no causal attention (its rows do not see each other)")


def _modes(trial: Trial, network: LanguageModel) -> Iterator[str]:
    """Batch normalisation leaks in training mode only, which can be tested if the seed fixes the dropout."""
    yield "eval"
    network.train()
    tokens, causal = trial.tokens(), "causal" in trial.objective.attention
    if not largest_move(*(_logits(trial, network, tokens, causal).flatten(0, 1) for _ in range(2))):
        yield "training"
    network.eval()


def _check_rows(trial: Trial, network: LanguageModel, mode: str) -> None:
    # The first row and the last stay, so that a leak in either direction shows.
    tokens, stays = trial.tokens(), torch.zeros((ROWS, trial.length), dtype=torch.bool)
    stays[[0, -1]] = True
    for causal in attention_arguments(trial.objective, ROWS):
        before, after = (_logits(trial, network, ids, causal) for ids in (tokens, trial.changed(tokens, ~stays)))
        if found := largest_move(before[stays], after[stays]):
            row, position = stays.nonzero()[found[0]].tolist()
            raise Fault(
                f"the logits at position {position} of row {row} move by {found[1]:.2g} "
                f"with the tokens of other rows ({mode} mode)"
            )


def _check_later_tokens(trial: Trial, network: LanguageModel, mode: str) -> None:
    # Row n changes after position n, so that one pass tries every cut.
    rows = trial.length - 1
    tokens, later = trial.tokens(rows), torch.arange(trial.length) > torch.arange(rows)[:, None]
    for causal in attention_arguments(trial.objective, rows):
        blind = ~later & causal_rows(causal, rows)[:, None]
        if not blind.any():
            continue
        before, after = (_logits(trial, network, ids, causal) for ids in (tokens, trial.changed(tokens, later)))
        if found := largest_move(before[blind], after[blind]):
            cut, position = blind.nonzero()[found[0]].tolist()
            mixed = ", causal rows among bidirectional ones" if isinstance(causal, Tensor) else ""
            raise Fault(
                f"the logits at position {position} move by {found[1]:.2g} "
                f"with the tokens after position {cut} ({mode} mode{mixed})"
            )


@torch.no_grad()
def _logits(trial: Trial, network: LanguageModel, tokens: Tensor, causal: bool | Tensor) -> Tensor:
    trial.reseed("dropout")
    return network(tokens, None, causal, None).unflatten(0, tokens.shape)
