"""Builds the architecture, and says which settings cannot go together or would have no effect."""

from collections.abc import Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf
from torch import nn

from babylm.config import CONF
from babylm.config.building import arguments_for, build, plain, target_of
from babylm.errors import UserError, require
from babylm.masking.adaptive import AdaptiveMasker
from babylm.masking.schedule import RateSchedule
from babylm.masking.standard import StandardMasker
from babylm.masking.whole_word import WholeWordMasker
from babylm.models.base import Architecture
from babylm.models.plain import SUPPLIED, Plain
from babylm.objectives.base import Objective, backend_of
from babylm.objectives.validation import validation_metrics
from babylm.training.pretraining import PretrainingModule

# Builds the architecture that the section `model` names.


def build_architecture(model: DictConfig | Mapping[str, Any]) -> Architecture:
    section = plain(model)
    target = target_of(section, "model")
    if not (isinstance(target, type) and issubclass(target, nn.Module)):
        return build(section, "model")
    del section["_target_"]
    return Plain(target, arguments_for(target, section, "model", given=SUPPLIED))


# Which settings cannot go together, and which would have no effect.


def require_fitting_model(objective: Objective, architecture: Architecture, choices: dict[str, str]) -> None:
    if objective.attention <= architecture.attention:
        return
    models = [name for name, other in _options("model").items() if objective.attention <= other.attention]
    objectives = [name for name, other in _options("objective").items() if other.attention <= architecture.attention]
    chosen_objective, chosen_model = (f"{group}={choices.get(group)}" for group in ("objective", "model"))
    raise UserError(
        f"{chosen_objective} needs {' and '.join(sorted(objective.attention))} attention, which {chosen_model} "
        f"cannot give. {chosen_objective} fits model={'|'.join(models)}, and {chosen_model} fits "
        f"objective={'|'.join(objectives)}."
    )


def choose_backend(asked: str | None, objective: Objective, choices: dict[str, str]) -> str:
    fitting = sorted({backend_of(objective)} | (objective.attention & {"causal"}))
    require(
        asked is None or asked in fitting,
        f"evaluation.backend={asked} does not fit objective={choices.get('objective')}. Choose {' or '.join(fitting)}.",
    )
    return asked or backend_of(objective)


def _options(group: str) -> dict[str, Any]:
    """The shipped options of a group that need no further setting."""
    options = {}
    for file in sorted((CONF / group).glob("*.yaml")):
        content: Any = OmegaConf.load(file)
        section = content.get(group, content)  # a file that sets other groups too is written from the root
        if not OmegaConf.missing_keys(section):
            options[file.stem] = build_architecture(section) if group == "model" else build(section, group)
    return options


def idle_settings(config: dict[str, Any], module: PretrainingModule, has_tasks: bool) -> list[str]:
    """A sentence for each setting that this run cannot honour. None of them stops it."""
    data, steps, masker, choices = module.data, module.total_steps, module.masker, config["choices"]
    sentences = module.objective.idle_settings(data.batches.batch_size, steps)
    if not validation_metrics(module.objective):
        sentences.append(f"objective={choices.get('objective')} has no validation metric: none suits its scorer.")
    changed = [key for key, rate in vars(module.rates).items() if rate != getattr(RateSchedule, key)]
    if module.objective.draws_rates:
        sentences += [
            f"masking.{key} has no effect: objective={choices.get('objective')} draws its own rates." for key in changed
        ]
    if not module.objective.uses_masking:
        reason = f"has no effect: objective={choices.get('objective')} masks nothing."
        if not isinstance(masker, StandardMasker):
            sentences.append(f"masking={choices.get('masking')} {reason}")
        sentences += [f"masking.{key} {reason}" for key in changed]
    elif isinstance(masker, AdaptiveMasker) and masker.update_interval >= steps:
        sentences.append(
            f"masking={choices.get('masking')} has no effect: a run of {steps} steps is too short for one "
            f"update at masking.amlm_update_interval={masker.update_interval}."
        )
    if not isinstance(masker, AdaptiveMasker) and config["masking"]["amlm_update_interval"] is not None:
        sentences.append(
            f"masking.amlm_update_interval has no effect: masking={choices.get('masking')} is not adaptive."
        )
    if data.batches.sampling_alpha != 1 and len(data.corpus.train) == 1:
        sentences.append("data.sampling_alpha has no effect: the corpus has one source.")
    if isinstance(masker, WholeWordMasker) and module.objective.uses_masking and data.surveyed.train_unspaced:
        sentences.append("masking=whole_word takes all between two spaces for a word, also in scripts without spaces.")
    if not has_tasks:
        sentences += [
            f"evaluation.{key} has no effect without eval_data."
            for key, set_to in config["evaluation"].items()
            if set_to
        ]
    return sentences
