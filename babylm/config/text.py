"""Builds the parts of a text run from its settings. Only `build_module` does long work."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import torch
from omegaconf import DictConfig

from babylm.config.attempt import changed_data
from babylm.config.building import build, checked, plain, target_of
from babylm.config.data import build_curriculum, build_tasks, text_arguments
from babylm.config.lineage import build_inheritance, check_other_models
from babylm.config.model import choose_backend, idle_settings, require_fitting_model
from babylm.config.schema import TrainConfig
from babylm.config.trainer import build_optimization
from babylm.config.upgrade import upgrade
from babylm.console import as_argument, caution
from babylm.corpus.sources import languages_of
from babylm.data.datamodule import TextDataModule
from babylm.data.preparation import text_fingerprint
from babylm.errors import require
from babylm.evaluation.callback import ScoringCallback
from babylm.evaluation.suite import WITHOUT_PROBABILITIES, possible, possible_when_transformed
from babylm.evaluation.tasks import Task, select_tasks
from babylm.masking.adaptive import AdaptiveMasker
from babylm.masking.base import Masker
from babylm.masking.schedule import RateSchedule
from babylm.models.base import Architecture
from babylm.models.cpu import sharing_cores
from babylm.objectives.base import Objective, backend_of, build_model
from babylm.objectives.validation import of_language, validation_metrics
from babylm.seeds import derive_seed
from babylm.tokenization.vocabulary import Vocabulary
from babylm.training.pretraining import PretrainingModule
from babylm.training.run_folder import Result, RunFolder
from babylm.training.settings import Interval

_TOY_VOCABULARY = Vocabulary(
    size=8,
    bos_id=1,
    eos_id=2,
    pad_id=3,
    mask_id=4,
    special_ids=(0, 1, 2, 3, 4),
    pieces=tuple("abcdefgh"),
    counts=(1,) * 8,
)


def build_data_module(config: DictConfig | Mapping[str, Any]) -> TextDataModule:
    settings = upgrade(plain(config))
    run = TrainConfig.of(settings)
    return TextDataModule(
        shuffle=build(settings["shuffle"], "shuffle"),
        seed=run.seed,
        validation_tokens=run.validation.max_tokens,
        curriculum=build_curriculum(settings.get("curriculum") or {}),
        **text_arguments(settings),
    )


def build_objective(settings: dict[str, Any], architecture: Architecture, data: TextDataModule) -> Objective:
    # Its constructor may draw parameters of its own.
    torch.manual_seed(derive_seed(TrainConfig.of(settings).seed, "objective"))
    objective = build(settings["objective"], "objective")
    require(isinstance(objective, Objective), f"objective._target_={type(objective).__name__} is not an Objective.")
    backend_of(objective)
    require_fitting_model(objective, architecture, settings["choices"])
    # Some mistakes in a model's settings only show when it is built, and the tokenizer may take minutes.
    if not getattr(architecture, "reads_vocabulary", False):
        build_model(objective, architecture, _TOY_VOCABULARY, data.batches.max_seq_len)
    return objective


def build_masking(settings: dict[str, Any]) -> tuple[Masker, RateSchedule]:
    masking = dict(settings["masking"])
    rates = {field.name: masking.pop(field.name) for field in fields(RateSchedule) if field.name in masking}
    masker = target_of(masking, "masking")
    is_adaptive = isinstance(masker, type) and issubclass(masker, AdaptiveMasker)
    if masking.get("amlm_update_interval") is None or not is_adaptive:
        masking.pop("amlm_update_interval", None)
    return build(masking, "masking"), checked(RateSchedule, rates, "masking")


def build_scoring(settings: dict[str, Any], objective: Objective, data: TextDataModule) -> ScoringCallback:
    evaluation = TrainConfig.of(settings).evaluation
    backend = choose_backend(evaluation.backend, objective, settings["choices"])
    tasks = build_tasks(settings, data)
    if tasks and evaluation.tasks is not None:
        tasks = select_tasks(tasks, evaluation.tasks)
    if backend == "rtd":
        tasks = possible(tasks, WITHOUT_PROBABILITIES, asked=evaluation.tasks is not None)
    if data.language:
        tasks = possible_when_transformed(tasks, asked=evaluation.tasks is not None)
    # The demo shows where it started from; on real tasks that would only cost time.
    return ScoringCallback(
        tasks,
        backend,
        Interval(evaluation.every_steps),
        at_start=settings["eval_data"] is None,
        is_told=bool(evaluation.backend),
    )


def changed_since(summary: dict[str, Any], settings: dict[str, Any], data: TextDataModule) -> str | None:
    """What a finished run read that is now otherwise."""
    change = changed_data(summary, "text_fingerprint", text_fingerprint(data.corpus))
    if change := change or changed_data(summary, "layout_fingerprint", data.layout_fingerprint):
        return change
    chosen, scored = settings["evaluation"].get("tasks"), summary.get("evaluation") or {}
    tasks = [task for task in build_tasks(settings, data) if not chosen or task.name in chosen]
    now, before = {task.fingerprint for task in tasks}, {each["fingerprint"] for each in scored.values()}
    differing = {name for name, each in scored.items() if each["fingerprint"] not in now}
    differing |= {task.name for task in tasks if isinstance(task, Task) and task.fingerprint not in before}
    if not differing:
        return None
    return (
        f"the items of {', '.join(sorted(differing))} have changed since. Its scores are of the earlier. Score the new "
        f"ones with python -m babylm.evaluate {as_argument('model_path', settings['run_dir'])} eval_data=..., or "
        "choose another run_dir."
    )


def metrics_of(objective: Objective, scoring: ScoringCallback, data: TextDataModule) -> list[str]:
    overall = validation_metrics(objective) if data.validates else []
    by_language = [of_language(name, code) for code in languages_of(data.validation_text) for name in overall]
    return [*overall, *by_language, *(f"eval/{task.name}" for task in scoring.tasks if task.kind != "aoa")]


def build_module(
    settings: dict[str, Any],
    data: TextDataModule,
    architecture: Architecture,
    objective: Objective,
    scoring: ScoringCallback,
    world_size: int,
) -> PretrainingModule:
    """Checks the remaining settings, and then prepares the data."""
    rows = data.batches.batch_size
    require(rows >= world_size, f"data.batch_size={rows} gives no row to some of the {world_size} devices.")
    config = TrainConfig.of(settings)
    require(
        not (config.tail_average and config.ema_decay), "tail_average and ema_decay are alternatives. Set one to null."
    )
    module = PretrainingModule(
        data,
        architecture,
        objective,
        *build_masking(settings),
        build_optimization(settings),
        z_loss=config.z_loss,
        ema_decay=config.ema_decay,
        tail_average=config.tail_average,
        inheritance=build_inheritance(settings, data, architecture, objective),
    )
    for sentence in idle_settings(settings, module, bool(scoring.tasks)):
        caution(sentence)
    scoring.check_lengths(module)
    return module


def run_checks(
    settings: dict[str, Any], data: TextDataModule, architecture: Architecture, objective: Objective, folder: RunFolder
) -> Result:
    from babylm.checks import check_parts

    (masker, rates), optimization = build_masking(settings), build_optimization(settings)
    check_other_models(settings, data, objective)
    outcomes = sharing_cores()(check_parts)(
        objective=objective,
        masker=masker,
        rate=rates.mask_ratio,
        architecture=architecture,
        optimizer=optimization.optimizer,
        max_seq_len=data.batches.max_seq_len,
        cache_root=data.cache_root,
        seed=optimization.seed,
    )
    return Result(folder.path, outcomes, finished=False)
