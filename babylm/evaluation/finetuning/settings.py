"""The hyperparameters of fine-tuning. The defaults are the challenge's."""

import math
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from babylm.errors import require
from babylm.evaluation.finetuning.data import Classification, Glue

_Share = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True)
class Hyperparameters:
    seed: NonNegativeInt = 42
    # None stands for each task's own.
    epochs: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    valid_batch_size: PositiveInt = 64
    lr: PositiveFloat = 3e-5
    betas: tuple[_Share, _Share] = (0.9, 0.999)
    eps: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0.01
    warmup: _Share = 0.06
    final_ratio: Annotated[float, Field(ge=0, le=1)] = 0.1
    max_length: Annotated[int, Field(ge=8)] = 512
    padding_side: Literal["left", "right"] = "left"
    pooling: Literal["last", "first", "mean"] = "last"
    head_dropout: _Share = 0.1
    head_norm_eps: PositiveFloat = 1e-5
    model_dropout: bool = True

    def for_task(self, task: Classification) -> dict[str, Any]:
        """Every value, with the task's own filled in."""
        usual = task.official._asdict() if task.official else Glue._field_defaults
        return {name: usual[name] if value is None else value for name, value in asdict(self).items()}

    def check(self, task: Classification, prefix: str = "") -> None:
        rows, size = len(task.train.labels), self.for_task(task)["batch_size"]
        require(
            rows >= size,
            f"{task.name} has {rows} training rows, less than a batch of {size}. Lower {prefix}batch_size.",
        )

    def factor(self, step: int, steps: int) -> float:
        """Of the learning rate, at a step from 0."""
        warm = int(self.warmup * steps)
        if step < warm:
            return step / warm
        return self.final_ratio + (1 - self.final_ratio) * (1 + math.cos(math.pi * (step - warm) / (steps - warm))) / 2

    @property
    def changes(self) -> str:
        """The settings that are not the official ones, the seed aside."""
        usual = asdict(Hyperparameters(seed=self.seed))
        return " ".join(f"{name}={value}" for name, value in asdict(self).items() if value != usual[name])
