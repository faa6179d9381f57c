"""Which metrics validate a model.

The built-in metrics are always measured by the built-in objectives, from the model's logits. So a subclass
with another loss or other targets cannot change what they mean.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from babylm.objectives.base import Objective, backend_of
from babylm.objectives.clm import Clm
from babylm.objectives.mlm import Mlm
from babylm.objectives.mntp import Mntp
from babylm.objectives.rtd import Rtd

BUILT_IN_FIGURES = frozenset(Clm.metrics + Mlm.metrics + Rtd.metrics)


class Validator(NamedTuple):
    objective: Objective
    # For each of its losses, the metric that it is reported as, or None.
    names: tuple[str | None, ...]
    # From all that is trained to the model that `objective` takes.
    part: Callable[[Any], Any] = lambda model: model
    # Whether it masks as the run does. The built-in metrics have the same masks in every run.
    is_own: bool = False


def validators(objective: Objective) -> list[Validator]:
    fixed: list[Objective] = [kind() for kind in (Mlm, Mntp) if kind.scorer == backend_of(objective)]
    fixed += [Clm()] if "causal" in objective.attention and backend_of(objective) != Rtd.scorer else []
    found = [Validator(own, own.metrics, objective.exported) for own in fixed]
    found += [Validator(Rtd(), Rtd.metrics)] if isinstance(objective, Rtd) else []
    for own in objective.validators():
        names = tuple(None if name in BUILT_IN_FIGURES else name for name in own.metrics)
        found += [Validator(own, names, is_own=True)] if any(names) else []
    return found


def validation_metrics(objective: Objective) -> list[str]:
    return [name for validator in validators(objective) for name in validator.names if name]


def of_language(metric: str, language: str | None) -> str:
    return f"valid/{language}/{metric.removeprefix('valid/')}" if language else metric
