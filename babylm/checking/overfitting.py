"""One batch can be learnt by heart, from the initial weights and with the configured optimizer."""

import math

from torch.nn import functional

from babylm.checking.findings import Fault, NotApplicable
from babylm.checking.trial import Trial, predictions
from babylm.objectives.base import NO_TARGET
from babylm.training.optimizers.recipe import OptimizerRecipe

# Judged by the logits: a user's loss may have any floor, or fall while nothing is learnt.
_ENOUGH = 0.8
_MOST_STEPS = 500
# It gives up when the cross-entropy has not fallen by this share in so many steps.
_PROGRESS, _PATIENCE = 0.01, 30


def check_overfitting(trial: Trial, recipe: OptimizerRecipe) -> None:
    trial.reset()
    examples = trial.examples(trial.tokens(), trial.steps[0])
    # In a row of nothing but masks, relative positions cannot tell one target from another.
    scored = (examples.targets != NO_TARGET) & (examples.inputs != trial.vocabulary.mask_id).any(dim=1, keepdim=True)
    if not scored.any():
        raise NotApplicable("the rows that have targets show nothing but masks")
    targets, optimizer = examples.targets[scored], recipe.build(trial.trained)
    losses, lowest, lowest_at = [], math.inf, 0
    for step in range(1, _MOST_STEPS + 1):
        loss = trial.loss(examples)
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            raise Fault(f"the loss is {losses[-1]} in step {step}")
        if not loss.requires_grad:
            raise Fault("the loss depends on no trainable parameter")
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        logits = predictions(trial.predictor, examples, scored)
        right = int((logits.argmax(dim=1) == targets).sum())
        if right >= _ENOUGH * len(targets):
            return
        if (error := float(functional.cross_entropy(logits, targets))) < (1 - _PROGRESS) * lowest:
            lowest, lowest_at = error, step
        elif step - lowest_at >= _PATIENCE:
            break
    raise Fault(
        f"after {len(losses)} steps on one batch, {right} of its {len(targets)} targets are predicted, "
        f"and the loss went from {losses[0]:.3g} to {losses[-1]:.3g}"
    )
