"""Finds and loads the model to score: a run, an export, or any Hugging Face model."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from babylm.cache import file_digest, fingerprint
from babylm.console import warn
from babylm.errors import UserError, require
from babylm.hf.load import is_our_export, load_model, quiet_transformers
from babylm.hub import is_hub_id, loaded_commit
from babylm.models.heads import AUTO_CLASSES, KIND_OF_BACKEND, PLAIN

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from babylm.data.transforms import Language
    from babylm.objectives.base import ScoringRule

_WEIGHTS = "model.safetensors"
_OF_THE_MODEL = (".json", ".safetensors", ".bin", ".py", ".txt", ".model")


@dataclass(frozen=True)
class Location:
    """A folder or a Hub id, and the name and revision under which its results are filed."""

    source: Path | str
    name: str
    revision: str

    def commit(self) -> str | None:
        """Of a model from the Hub, once it is loaded."""
        return None if isinstance(self.source, Path) else loaded_commit(self.source, self.revision)

    def fingerprint(self) -> str:
        """Of the model's files, or of its commit on the Hub."""
        if isinstance(self.source, Path):
            files = [file for file in self.source.iterdir() if file.is_file() and file.suffix in _OF_THE_MODEL]
            return fingerprint({file.name: file_digest(file) for file in files})
        from huggingface_hub import hf_hub_download

        with explained(self.source, f"is no folder, and the Hub does not give its revision {self.revision}"):
            commit = Path(hf_hub_download(self.source, "config.json", revision=self.revision)).parent.name
        return fingerprint(self.source, commit)


@dataclass(frozen=True)
class LoadedModel:
    model: "PreTrainedModel"
    tokenizer: "PreTrainedTokenizerBase"
    backend: str


def locate(model_path: str, revision: str | None = None) -> Location:
    """Refuses a wrong path at once, without torch or the network."""
    require(model_path.strip(), "model_path is empty. Give a run folder, a model folder or a Hub id.")
    path = Path(model_path).expanduser()
    if not path.exists():
        # outputs/typo is a wrong path, but babylm/name is a Hub id even beside the package's folder.
        in_folder = len(path.parts) > 1 and path.parent.is_dir() and not (path.parent / "__init__.py").exists()
        require(
            is_hub_id(model_path) and not in_folder,
            f"model_path={model_path} does not exist. Give a run folder, a model folder or a Hub id.",
        )
        return Location(model_path, path.name, revision or "main")
    require(revision is None, f"revision applies to a model on the Hub, but {model_path} is on this machine.")
    export = "python -m babylm.export checkpoint=FILE output_dir=FOLDER"
    require(path.is_dir(), f"model_path={model_path} is a file. Give a folder; a checkpoint needs {export}.")
    if not (path / "config.json").is_file():
        require(
            path.name != "milestones",
            f"model_path={model_path} holds several models. To score all, give the run and milestones=true.",
        )
        require(
            (path / "model").is_dir() or not (path / "checkpoints").is_dir(),
            f"the run {model_path} has no model/ yet. Finish it, or use {export}.",
        )
        path /= "model"
        require(
            (path / "config.json").is_file(),
            f"model_path={model_path} holds no model: it has neither config.json nor model/config.json.",
        )
    whole = Path(os.path.abspath(path))
    if whole.parent.name == "milestones":
        return Location(path, whole.parents[1].name, whole.name)
    return Location(path, whole.parent.name if whole.name == "model" else whole.name, "main")


def load_scored_model(
    location: Location,
    backend: str | None = None,
    *,
    trust_remote_code: bool = False,
    overrides: Mapping[str, Any] | None = None,
) -> LoadedModel:
    """Without `backend`, the export's own is taken, or the one that suits the architecture."""
    source, config, options = _opened(location)
    require(
        not overrides or config.get("model_type") == PLAIN,
        f"model.{next(iter(overrides or ['']))} cannot be changed in {location.source}. "
        "Only a rotary model, or a network of your own, is built again with other arguments.",
    )
    if isinstance(source, Path) and is_our_export(source):
        return _load_export(source, config["babylm_backend"], backend, trust_remote_code, overrides)
    return _load_foreign(str(source), config, backend, {**options, "trust_remote_code": trust_remote_code})


def load_body(location: Location, *, trust_remote_code: bool = False) -> tuple[Any, "PreTrainedTokenizerBase"]:
    """The model as `AutoModel` gives it, without a head, and its tokenizer."""
    source, config, options = _opened(location)
    if isinstance(source, Path) and is_our_export(source):
        loaded = _load_export(source, config["babylm_backend"], None, trust_remote_code)
        return loaded.model.base_model, loaded.tokenizer
    options["trust_remote_code"] = trust_remote_code
    _check_foreign(str(source), config, options)
    model, missing = _from_pretrained("AutoModel", str(source), "does not load as an AutoModel", options)
    # BERT's pooler is made anew, and never read.
    missing = [name for name in missing if "pooler" not in name]
    require(not missing, f"model_path={source} lacks the weights {', '.join(missing[:2])}, which would be random.")
    return model, _foreign_tokenizer(str(source), options)


def read_config(location: Location) -> dict[str, Any]:
    return _opened(location)[1]


def _opened(location: Location) -> tuple[Path | str, dict[str, Any], dict[str, Any]]:
    """Where to load from, the config, and the options that loading needs."""
    from huggingface_hub import snapshot_download
    from transformers import PretrainedConfig

    source = location.source
    options: dict[str, Any] = {} if isinstance(source, Path) else {"revision": location.revision}
    unknown = "is no folder, and the Hub does not give it. Check the name, the revision, your login and network"
    with explained(source, "cannot be read" if isinstance(source, Path) else unknown):
        config = PretrainedConfig.get_config_dict(str(source), **options)[0]
        if "babylm_backend" in config and not isinstance(source, Path):
            source = Path(snapshot_download(source, **options))
    return source, config, options


def _load_export(
    folder: Path, trained: str, backend: str | None, trust_remote_code: bool, overrides: Mapping[str, Any] | None = None
) -> LoadedModel:
    from babylm.tokenization.loading import load_tokenizer

    backend = backend or trained
    model = load_model(folder, KIND_OF_BACKEND[backend], trust_remote_code=trust_remote_code, overrides=overrides)
    # A hybrid's export names mntp, and it has learnt the causal task as well.
    if backend != trained and (trained, backend) != ("mntp", "causal"):
        warn(f"this model was trained for backend={trained}, so backend={backend} will score it too low.")
    tokenizer = load_tokenizer(folder)
    if getattr(model.config, "trained_length", None) is None and tokenizer.model_max_length < 1 << 20:
        model.config.trained_length = tokenizer.model_max_length  # where earlier releases have it
    language_of(model.config, trust_remote_code)
    return LoadedModel(model, tokenizer, backend)


def _check_foreign(source: str, config: dict[str, Any], options: dict[str, Any]) -> None:
    import transformers
    from transformers.models.auto.tokenization_auto import get_tokenizer_config

    require(config, f"model_path={source} has no config.json, so it is not a transformers model.")
    require(
        not config.get("is_encoder_decoder"),
        f"model_path={source} is an encoder-decoder. Only causal and masked language models can be scored.",
    )
    with explained(source, "has a tokenizer that cannot be read"):
        tokenizer_config = get_tokenizer_config(source, revision=options.get("revision"))
    if not options["trust_remote_code"] and ("auto_map" in config or "auto_map" in tokenizer_config):
        advice = "If you trust its authors, add trust_remote_code=true."
        require(
            config.get("model_type") in transformers.CONFIG_MAPPING and "auto_map" not in tokenizer_config,
            f"model_path={source} needs to run its own Python code. {advice}",
        )
        warn(f"{source} brings its own code, but transformers' code for its type is used. {advice}")


def _from_pretrained(auto_class: str, source: str, problem: str, options: dict[str, Any]) -> tuple[Any, list[str]]:
    """The model in float32, and the weights that its files lack."""
    import torch
    import transformers

    dtype_key = "torch_dtype" if transformers.__version__.startswith("4.") else "dtype"
    with explained(source, problem), quiet_transformers():
        model, report = getattr(transformers, auto_class).from_pretrained(
            source, output_loading_info=True, **{dtype_key: torch.float32}, **options
        )
    return model, sorted(report["missing_keys"])


def _load_foreign(source: str, config: dict[str, Any], backend: str | None, options: dict[str, Any]) -> LoadedModel:
    _check_foreign(source, config, options)
    backend = backend or _backend_of(config)
    require(backend, f"the architecture of {source} does not tell how to score it. Set backend=causal or mlm.")
    assert backend is not None
    auto_class = AUTO_CLASSES[KIND_OF_BACKEND[backend]]
    model, missing = _from_pretrained(auto_class, source, f"does not load for backend={backend}", options)
    require(
        not missing,
        f"model_path={source} lacks weights that backend={backend} needs ({', '.join(missing[:2])}), "
        "and would be scored with random ones. Give a language model, or another backend.",
    )
    require(
        backend != "rtd" or model.config.num_labels == 2,
        f"backend=rtd needs a classifier of tokens into original and replaced, which {source} is not.",
    )
    return LoadedModel(model.eval(), _foreign_tokenizer(source, options), backend)


def _foreign_tokenizer(source: str, options: dict[str, Any]) -> "PreTrainedTokenizerBase":
    import transformers

    with explained(source, "has no tokenizer that loads"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
    # Without tokenizer files, transformers 5 makes up one that knows only the special tokens.
    require(
        len(tokenizer) > len(tokenizer.all_special_ids),
        f"model_path={source} has no tokenizer files. Save the model's tokenizer into its folder.",
    )
    return tokenizer


def language_of(config: Any, trust_remote_code: bool = False) -> "Language | None":
    """The transform of a model's training text."""
    if not (record := getattr(config, "babylm_transform", None)):
        return None
    from babylm.data.transforms import Language, Transform
    from babylm.hf.recorded import rebuilt

    return Language(rebuilt(record, Transform, "this model has learnt the language of", trust_remote_code), record)


def rule_of(record: Mapping[str, Any] | None, trust_remote_code: bool = False) -> "ScoringRule | None":
    """The way of scoring that a model's objective has brought, from the `babylm_scorer` of its config."""
    if not record:
        return None
    from babylm.hf.recorded import rebuilt
    from babylm.objectives.base import ScoringRule

    return rebuilt(record, ScoringRule, "unless you name a backend, this model is scored by", trust_remote_code)  # type: ignore[type-abstract]


def backend_of_model(model: Any) -> str:
    """For one in memory."""
    names = [each.__name__ for each in type(model).__mro__]
    backend = _backend_of({"architectures": names})
    require(backend, f"{names[0]} is no causal or masked language model, as far as its class tells. Give backend=...")
    return "mntp" if backend == "mlm" and getattr(model.config, "babylm_backend", None) == "mntp" else str(backend)


def differ_in_weights_only(one: Location, other: Location) -> bool:
    """As the milestones and seeds of one setting do. Also checks that `other`'s weights can be read."""
    from safetensors import SafetensorError, safe_open

    def layout(folder: Path) -> object:
        with safe_open(folder / _WEIGHTS, "pt") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        files = (f for f in folder.iterdir() if f.is_file() and f.suffix in _OF_THE_MODEL and f.name != _WEIGHTS)
        return shapes, {file.name: file.read_bytes() for file in files}

    if not (isinstance(one.source, Path) and isinstance(other.source, Path) and is_our_export(one.source)):
        return False
    try:
        return layout(one.source) == layout(other.source)
    except (OSError, SafetensorError):
        return False


def swap_weights(model: "PreTrainedModel", location: Location) -> bool:
    """Far quicker than loading a model. It fails if transformers has renamed the weights in saving them."""
    from safetensors.torch import load_file

    weights = load_file(Path(location.source, _WEIGHTS))
    if fits := weights.keys() <= model.state_dict().keys():
        model.load_state_dict(weights, strict=False)  # tied weights are saved once
    return fits


def _backend_of(config: dict[str, Any]) -> str | None:
    from transformers.models.auto import modeling_auto

    masked, causal = (
        modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
        modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    )
    for name in config.get("architectures") or []:
        if name.endswith("ForMaskedLM") or name in masked.values():
            return "mlm"
        if name.endswith("ForCausalLM") or name in causal.values():
            return "causal"
    model_type, own_code = config.get("model_type"), config.get("auto_map", {})
    if model_type in masked or AUTO_CLASSES["masked"] in own_code:
        return "mlm"
    return "causal" if model_type in causal or AUTO_CLASSES["causal"] in own_code else None


@contextmanager
def explained(source: Path | str, problem: str) -> Iterator[None]:
    """transformers, safetensors and the Hub's client raise errors of many kinds, often pages long."""
    try:
        yield
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
        raise UserError(f"model_path={source} {problem} ({reason}).") from None
