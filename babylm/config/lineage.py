"""Builds what a run takes from other models: `init_from`, `distill` and a curriculum's scorer."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from babylm.cache import fingerprint
from babylm.config import CONF
from babylm.config.contents import OTHER_MODELS
from babylm.config.schema import TrainConfig
from babylm.config.upgrade import earliest_form, is_of_an_earlier_release
from babylm.console import caution, note
from babylm.data.datamodule import TextDataModule
from babylm.data.preparation import text_fingerprint
from babylm.errors import require
from babylm.evaluation.history import tokenizer_settings_fingerprint
from babylm.evaluation.passes import usable_length
from babylm.evaluation.submission.rules import track_of
from babylm.files import read_yaml
from babylm.hf.stages import Stage, in_role, joined
from babylm.lineage.difficulty import ModelLoss
from babylm.lineage.parent import give_weights, model_settings, passed_milestones, training_sketch
from babylm.lineage.pretrained import OtherModel, counted, judge_corpora
from babylm.lineage.teachers import as_network, gather_teachers
from babylm.models.base import Architecture
from babylm.objectives.base import Objective
from babylm.objectives.distillation import Teachers
from babylm.tokenization.folder import whole_vocabulary
from babylm.tokenization.recipes import Pretrained
from babylm.training.inheritance import Inheritance
from babylm.training.run_folder import decisive

_TAKEN_FROM_PARENTS = ("tokenizer.path", "model.config")


def _parent(settings: dict[str, Any]) -> OtherModel | None:
    config = TrainConfig.of(settings)
    return None if config.init_from is None else OtherModel("init_from", config.init_from, config.trust_remote_code)


def _tokenizer_settings(settings: dict[str, Any]) -> str:
    return tokenizer_settings_fingerprint(earliest_form(settings)["tokenizer"])


def with_parents_settings(settings: dict[str, Any], overridden: Collection[str]) -> dict[str, Any]:
    """The parent's tokenizer and architecture in place of the defaults, so that config.yaml says what is trained."""
    if (parent := _parent(settings)) is None:
        return settings
    groups = [entry for entry in read_yaml(CONF / "train.yaml")["defaults"] if isinstance(entry, dict)]
    usual = {g: read_yaml(CONF / g / f"{e[g]}.yaml") for e in groups for g in ("tokenizer", "model") if g in e}
    taken: dict[str, Any] = {}
    # The parent's own recipe stands for its tokenizer too: on other text it would give other ids.
    tokenizers = {stage.tokenizer for stage in parent.history if stage.role == "weights"}
    asked = set() if is_of_an_earlier_release(settings) else set(overridden)
    is_default = not any(key.partition(".")[0] == "tokenizer" for key in asked) and _tokenizer_settings(
        settings
    ) == _tokenizer_settings(usual)
    if "path" not in settings["tokenizer"] and (is_default or _tokenizer_settings(settings) in tokenizers):
        taken["tokenizer"] = read_yaml(CONF / "tokenizer/pretrained.yaml") | {"path": str(parent.location.source)}
    dropout = {"dropout": settings["model"].get("dropout")}
    is_default = not any(key.partition(".")[0] == "model" for key in asked - {"model.dropout"})
    if is_default and settings["model"] == usual["model"] | dropout:
        has_dropout = "model.dropout" in asked or settings["model"] != usual["model"]
        taken["model"] = model_settings(parent) | (dropout if has_dropout else {})
    if taken:
        note(f"Taking the {' and the '.join(taken)} of {parent}")
    return settings | taken | {"choices": settings["choices"] | dict.fromkeys(taken, "parent")}


def _teacher_paths(settings: dict[str, Any]) -> list[str]:
    paths = TrainConfig.of(settings).distill.teachers
    return [paths] if isinstance(paths, str) else paths or []


def keep_validation_unseen(settings: dict[str, Any], data: TextDataModule) -> None:
    """Validate only on text that no parent or teacher trained on."""
    others = [OtherModel("distill.teachers", path) for path in _teacher_paths(settings)]
    for other in filter(None, [_parent(settings), *others]):
        if (sketch := training_sketch(other, data.cache_root)) is not None:
            data.leave_out_seen(sketch, str(other))


def check_other_models(settings: dict[str, Any], data: TextDataModule, objective: Objective) -> None:
    """Load the teachers and a curriculum's scorer, which a check does not use."""
    _teachers(settings, data, objective)
    if isinstance(data.curriculum, ModelLoss):
        as_network(data.curriculum.scorer)


def _setting(settings: dict[str, Any]) -> str:
    """Equal for the seeds of one setting, whose own parents and teachers may lie in a folder for each seed."""
    of_others = tuple(f"{start}{key}" for key in (*OTHER_MODELS, *_TAKEN_FROM_PARENTS) for start in ("", "contents."))
    keys = decisive(earliest_form(settings))
    return fingerprint({key: x for key, x in keys.items() if "seed" not in key and key not in of_others})


def build_inheritance(
    settings: dict[str, Any], data: TextDataModule, architecture: Architecture, objective: Objective
) -> Inheritance:
    """Refuses what it can before the tokenizer is trained, and the rest before the text is encoded."""
    parent, (others, teachers) = _parent(settings), _teachers(settings, data, objective)
    histories = [parent.history if parent else [], *(in_role(each.history, "teacher") for each in others)]
    if isinstance(data.curriculum, ModelLoss):
        as_network(data.curriculum.scorer)
        histories.append(in_role(data.curriculum.scorer.history, "scorer"))
    earlier = counted(joined(*histories), data.budget)
    sharing_ids = [parent, *others] if parent else others
    _require_same_ids(sharing_ids, data)
    own = Stage(
        fingerprint(decisive(earliest_form(settings))),
        words_seen=0,
        tokenizer=_tokenizer_settings(settings),
        foreign_tokenizer=isinstance(data.tokenizer, Pretrained) and not sharing_ids,
        attention=tuple(sorted(objective.attention)),
    )
    if not is_of_an_earlier_release(settings):
        own = replace(own, setting=_setting(settings), track=track_of(settings))
    if earlier:
        words, text = sum(source.words for source in data.corpus.train), text_fingerprint(data.corpus)
        judge_corpora([*earlier, replace(own, corpus_words=words, text_fingerprint=text)], data.budget)
    if parent is None:
        return Inheritance(own, earlier, teachers=teachers)
    model = objective.build(architecture, whole_vocabulary(data.given_tokenizer), data.batches.max_seq_len)
    give_weights(parent, objective.exported(model))
    if objective.exported(model) is not model:
        caution("init_from gives weights to the exported network only. The objective's others start anew.")
    milestones = passed_milestones(parent) if data.budget.milestones else []
    trained_length = usable_length(parent.loaded.model)
    return Inheritance(own, earlier, partial(give_weights, parent), teachers, milestones, trained_length)


def _teachers(
    settings: dict[str, Any], data: TextDataModule, objective: Objective
) -> tuple[list[OtherModel], Teachers | None]:
    config, usual = TrainConfig.of(settings), read_yaml(CONF / "train.yaml")["distill"]
    distill = config.distill
    if not (paths := _teacher_paths(settings)):
        for key in sorted(key for key, value in distill if key != "teachers" and value != usual[key]):
            caution(f"distill.{key} has no effect without distill.teachers.")
        return [], None
    if distill.alpha == 1:
        caution("with distill.alpha=1 the teachers have no effect, and their words still count.")
    others = [OtherModel("distill.teachers", path, config.trust_remote_code) for path in paths]
    others = [each if "babylm_backend" in each.config else replace(each, backend=distill.backend) for each in others]
    teachers = gather_teachers(others, objective, distill.alpha, distill.temperature)
    require(
        getattr(data.packing, "bos", True) or all(each.lag <= teachers.student_lag for each in teachers.members),
        "with packing.bos=false, an mntp teacher has no position from which to predict a row's first token.",
    )
    return others, teachers


def _require_same_ids(others: list[OtherModel], data: TextDataModule) -> None:
    most = getattr(data.tokenizer, "vocab_size", None)
    for other in others:
        if most and (size := len(other.loaded.tokenizer)) > most:
            raise other.other_ids(f"it has {size:,}, and tokenizer.vocab_size={most}")
    for other in others:
        lines = (line[:1000] for source in data.corpus.train[:8] for line in islice(source.lines(), 300))
        other.require_same_ids(data.given_tokenizer, lines)
