"""No target is visible to the position that predicts it.

A token of the text is changed. Where that changes a target, the logits for this target must stay as they were.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from babylm.checking.findings import Fault, NotApplicable, largest_move
from babylm.checking.trial import Trial, causal_rows, predictions
from babylm.objectives.base import NO_TARGET, Examples

# Corruption leaves a tenth of the chosen tokens in view on purpose. The rest is room for chance.
_MOST_KEPT = 0.2
_ROWS_FOR_SHARE = 512


class _Change(NamedTuple):
    column: int
    examples: Examples
    targets: Tensor  # bool [rows, length]: the targets that changed with the token
    kept: Tensor  # those of them whose token corruption may have left in view


def check_targets(trial: Trial) -> None:
    tokens, tested = trial.tokens(), False
    for number in trial.steps:
        examples = trial.examples(tokens, number)
        scored = examples.targets != NO_TARGET
        before = predictions(trial.predictor, examples, scored)
        causal = causal_rows(examples.causal, len(tokens))
        shares = _shares_kept(trial, number)[causal.long()]
        for change in _changes(trial, tokens, number):
            hidden = change.targets & ~(change.kept & (shares <= _MOST_KEPT)[:, None])
            tested |= bool(hidden.any())
            # Where the model is given the same row as before, as under a mask, the pass can be saved.
            hidden &= (change.examples.inputs != examples.inputs).any(dim=1, keepdim=True)
            if not hidden.any():
                continue
            after = predictions(trial.predictor, change.examples, scored)
            if found := largest_move(before[hidden[scored]], after[hidden[scored]]):
                row, position = hidden.nonzero()[found[0]].tolist()
                share = f"; {shares[row]:.0%} of the targets stand in the input" if change.kept[row, position] else ""
                raise Fault(
                    f"position {position} predicts the token at {change.column}, and its logits move by "
                    f"{found[1]:.2g} with that token ({'causal' if causal[row] else 'bidirectional'} attention{share})"
                )
    if not tested:
        raise NotApplicable("no target follows from a single token")


def _changes(trial: Trial, tokens: Tensor, number: int) -> Iterator[_Change]:
    """The step again, with each column of tokens changed in turn."""
    before = trial.examples(tokens, number)
    scored = before.targets != NO_TARGET
    for column in range(trial.length):
        after = trial.examples(trial.changed(tokens, torch.arange(trial.length) == column), number)
        # A masker may choose by the token. A row with other masks has other logits, and proves nothing.
        same_masks = ((after.targets != NO_TARGET) == scored).all(dim=1, keepdim=True)
        targets = (after.targets != before.targets) & same_masks
        kept = targets & (before.inputs == tokens)[:, column, None]
        if before.was_masked is not None and before.showed_mask is not None:
            kept &= before.was_masked & ~before.showed_mask
        yield _Change(column, after, targets, kept)


def _shares_kept(trial: Trial, number: int) -> Tensor:
    """The share of targets left in view, in bidirectional rows and in causal ones. Many rows, and no model."""
    kept, targets = torch.zeros((2, 2), dtype=torch.long)
    for change in _changes(trial, trial.tokens(_ROWS_FOR_SHARE), number):
        causal = causal_rows(change.examples.causal, _ROWS_FOR_SHARE).long()
        kept.index_add_(0, causal, change.kept.sum(dim=1))
        targets.index_add_(0, causal, change.targets.sum(dim=1))
    return kept / targets.clamp(min=1)
