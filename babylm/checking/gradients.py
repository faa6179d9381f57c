"""Every trainable parameter gets a gradient in some kind of step."""

from babylm.checking.findings import Fault
from babylm.checking.trial import ROWS, Trial

# Experts and layers that are chosen by token or by chance may need several batches to be reached.
_BATCHES = 4
_MOST_NAMED = 5


def check_gradients(trial: Trial) -> None:
    trial.trained.train()
    trainable = {name: weight for name, weight in trial.trained.named_parameters() if weight.requires_grad}
    unreached = list(trainable)
    for batch, tokens in enumerate(trial.tokens(_BATCHES * ROWS).split(ROWS)):
        for number in trial.steps:
            examples = trial.examples(tokens, number)
            trial.reseed("dropout", batch, number)
            if (loss := trial.loss(examples)).requires_grad:
                loss.backward()
        gradients = {name: weight.grad for name, weight in trainable.items() if weight.grad is not None}
        if broken := [name for name, gradient in gradients.items() if not gradient.sum().isfinite()]:
            raise Fault(f"the gradient is not finite for {_some(broken)}")
        unreached = [name for name in unreached if name not in gradients or not gradients[name].any()]
        if not unreached:
            return
    raise Fault(f"no gradient reaches {_some(unreached)}")


def _some(names: list[str]) -> str:
    shown = ", ".join(name.replace(".pretrained.", ".", 1) for name in names[:_MOST_NAMED])
    return shown + (f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else "")
