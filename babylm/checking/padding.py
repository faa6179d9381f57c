"""Padding changes no logit, on either side and whatever ids stand under it."""

import torch

from babylm.checking.findings import Fault, largest_move
from babylm.checking.trial import ROWS, Trial, attention_arguments, causal_rows


@torch.no_grad()
def check_padding(trial: Trial) -> None:
    tokens = trial.tokens()
    # From a full row down to a quarter of one.
    lengths = (trial.length * torch.arange(ROWS, 0, -1) // ROWS).clamp(min=1)
    first = torch.arange(trial.length) < lengths[:, None]
    fillers = {"the padding id": torch.full_like(tokens, trial.vocabulary.pad_id), "other ids": tokens.flip(0)}
    for network in trial.networks:
        for causal in attention_arguments(trial.objective, ROWS):
            rows = zip(tokens, lengths, causal_rows(causal, ROWS).tolist(), strict=True)
            alone = torch.cat([network(row[None, :length], None, flag, None) for row, length, flag in rows])
            for side, real in {"right": first, "left": first.flip(1)}.items():
                for name, filler in fillers.items():
                    padded = filler.masked_scatter(real, tokens[first])
                    logits = network(padded, real, causal, real.flatten().nonzero().flatten())
                    if found := largest_move(alone, logits):
                        row, position = first.nonzero()[found[0]].tolist()
                        raise Fault(
                            f"the logits of token {position} in a row of {int(lengths[row])} move by {found[1]:.2g} "
                            f"when it is padded on the {side} with {name}"
                        )
