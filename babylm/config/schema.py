"""A typed model of each command's settings. Defaults and what the keys mean are in the YAML files.

A section that names a class stays a dictionary here, and is checked against that class's annotations when it is built.
"""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from omegaconf import DictConfig, OmegaConf
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from babylm.config import CONF
from babylm.config.building import VALIDATION, complaint, plain
from babylm.errors import UserError
from babylm.evaluation.formats import Columns
from babylm.files import read_yaml
from babylm.trees import flatten

Value = str | int | float | bool | None
Section = dict[str, Any]
Devices = PositiveInt | str | list[int | str]
Quotes = Literal["csv", "text"] | None


class Schema(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", protected_namespaces=(), **VALIDATION)
    # The YAML file whose defaults stand in for the keys that a config of the user's own making lacks.
    file: ClassVar[str | None] = None

    @classmethod
    def of(cls, config: DictConfig | Mapping[str, Any]) -> Self:
        """Raises a UserError that names the first key that is wrong."""
        written = read_yaml(CONF / f"{cls.file}.yaml") if cls.file else {}
        defaults = {key: value for key, value in written.items() if key in cls.model_fields and value != "???"}
        settings = defaults | plain(config)
        try:
            return cls.model_validate(settings)
        except pydantic.ValidationError as error:
            first, values = error.errors()[0], flatten(settings) | settings
            # The place goes on into the members of a list or a union.
            key = ".".join(map(str, first["loc"][:2]))
            key = key if key in values or first["type"] in ("missing", "extra_forbidden") else str(first["loc"][0])
            known = {"missing": f"{key} is required.", "extra_forbidden": f"{key} is not a setting of this command."}
            raise UserError(known.get(first["type"]) or complaint(key, values[key], error)) from None


class _OfAModel(Schema):
    """What the commands that score a model share."""

    model_path: str
    output_dir: str | None
    revision: str | None
    trust_remote_code: bool
    batch_tokens: PositiveInt | None
    eval_encoding: str | None
    eval_revision: str | None
    cache_dir: str | None


class EvaluateConfig(_OfAModel):
    file = "evaluate"
    eval_data: str | None
    backend: str | None
    tasks: list[str] | str | None
    device: str
    eval_tsv_quotes: Quotes
    eval_max_tokens: PositiveInt | None
    milestones: bool | str | None
    surprisal: str | None
    stimuli: str | None
    start_token: bool | None
    word_boundary: bool | None
    within_word: bool
    model: dict[str, Any] = {}
    eval_columns: Columns = Columns()


class FinetuneConfig(_OfAModel):
    """Without the hyperparameters."""

    file = "finetune"
    eval_data: str
    tasks: list[str] | str | None
    devices: Devices
    text_columns: list[str] | str | None
    label_column: str
    metric: Literal["accuracy", "f1", "matthews", "pearson", "spearman"] | None
    eval_tsv_quotes: Quotes


class SubmitConfig(_OfAModel):
    file = "submit"
    finetune: Section
    eval_data: str | list[str]
    backend: str | None
    track: str | None
    milestones: bool | str
    check: bool
    keep_short: bool
    devices: Devices


class ReportConfig(Schema):
    file = "report"
    runs: str | list[str]
    baseline: Value | list[Value]
    output_dir: str | None
    names: dict[Value, str] | list[str] | None
    models: str | list[str] | None
    metrics: str | list[str] | None
    by_phenomenon: bool
    decimals: Annotated[int, Field(ge=0, le=12)] | None
    spread: Literal["interval", "sd", "none"]
    mean: bool
    chance: bool


class ExportConfig(Schema):
    file = "export"
    checkpoint: Path
    output_dir: Path
    push_to_hub: str | None
    private: bool
    trust_remote_code: bool
    license: str | None


class MergeConfig(Schema):
    file = "merge"
    models: list[str] | str
    output_dir: Path
    weights: list[NonNegativeFloat] | None


class CountsConfig(Schema):
    file = "counts"
    data_file: str
    token_counts_dump: str
    vocab_size: int
    overwrite: bool


class _Open(Schema):
    """A user may add keys for others to refer to. `refuse_unread_keys` sees to the rest."""

    model_config = pydantic.ConfigDict(extra="ignore")


class PrepareConfig(_Open):
    file = "text"
    data: Section
    tokenizer: Section
    packing: Section
    budget: Section
    cache_dir: str | None
    eval_data: str | None
    eval_encoding: str | None
    eval_tsv_quotes: Quotes
    eval_revision: str | None
    eval_max_tokens: PositiveInt
    eval_columns: Columns = Columns()
    gold_morphemes: Path | None = None  # `train` does not have it


class Validation(_Open):
    every_steps: PositiveInt | None
    at_start: bool


class RunConfig(_Open):
    """What every command that trains has."""

    seed: int
    optimized_metric: str | None
    trainer: Section
    optimizer: Section
    schedule: Section
    checkpoint: Section
    validation: Validation
    logger: Section
    callbacks: dict[str, Section | None]


class TextValidation(Validation):
    max_tokens: PositiveInt


class Distill(Schema):
    teachers: list[str] | str | None
    alpha: Annotated[float, Field(ge=0, le=1)]
    temperature: PositiveFloat
    backend: Literal["causal", "mlm", "mntp"] | None


class Scoring(Schema):
    every_steps: PositiveInt | None
    tasks: list[str] | None
    backend: str | None


class TrainConfig(PrepareConfig, RunConfig):
    validation: TextValidation
    evaluation: Scoring
    init_from: str | None
    distill: Distill
    trust_remote_code: bool
    z_loss: NonNegativeFloat
    ema_decay: Annotated[float, Field(gt=0, lt=1)] | None
    tail_average: Annotated[float, Field(gt=0, le=1)] | None


_ADDED_BY_A_RUN = ("choices", "overridden", "contents", "sweep", "format_version", "hydra")
_READ_KEY_BY_KEY = ("validation", "tokenizer")


def refuse_unread_keys(config: DictConfig, command: str) -> None:
    """A section with a class refuses its own. A key that another refers to, as in `${rate}`, is read."""
    known = {*keys_of(command), *_ADDED_BY_A_RUN}
    raw: Any = OmegaConf.to_container(config)
    present = list(raw)
    for name in _READ_KEY_BY_KEY:
        if isinstance(section := raw.get(name), dict) and "_target_" not in section:
            present += [f"{name}.{key}" for key in section]
    texts = " ".join(map(str, flatten(raw).values()))
    for key in present:
        if key not in known and not re.search(rf"\$\{{[^}}]*\b{re.escape(str(key))}\b", texts):
            leaves = [name for name in flatten(raw) if name != key and name.endswith(f".{key}")]
            close = (leaves or difflib.get_close_matches(str(key), known, n=1))[:1]
            advice = f"Did you mean {close[0]}?" if close else "Remove it."
            raise UserError(f"{key} is not a setting: nothing reads it. {advice}")


def keys_of(file: str) -> set[str]:
    content = read_yaml(CONF / f"{file}.yaml")
    keys = {*content, *flatten(content)}
    for entry in content.get("defaults", ()):
        keys |= set(entry) if isinstance(entry, dict) else set() if entry == "_self_" else _included(entry)
    return keys


def _included(entry: str) -> set[str]:
    file, _, package = entry.partition("@")
    return {package} if package else keys_of(file)
