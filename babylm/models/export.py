"""Writes a model as a Hugging Face folder.

A blueprint is all that an export needs besides the weights. It holds only built-in types, so a checkpoint can
carry it, and be exported without the cache or the corpus.
"""

import copy
import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from babylm.errors import require
from babylm.files import atomic_folder, read_json, write_json, write_text
from babylm.models.base import LanguageModel
from babylm.models.card import model_card
from babylm.models.loading import (
    FORMAT_VERSION,
    GPT_BERT,
    KIND_OF_BACKEND,
    load_model,
    model_class,
    quiet_transformers,
)
from babylm.tokenization.loading import load_tokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_PROBE = "The unhappiest children weren't walking home.  Café, 42!"
_MODELING, _PIPELINE = "modeling_gpt_bert", "pipeline_fill_mask"


def blueprint(model: LanguageModel, tokenizer_folder: Path, backend: str) -> dict[str, Any]:
    """`backend` is the scorer that suits the objective: causal, mlm, mntp or rtd."""
    own_class, model_type = type(model.pretrained), model.pretrained.config.model_type
    require(
        model_type == GPT_BERT or own_class is model_class(model_type, KIND_OF_BACKEND[backend]),
        f"{own_class.__name__} cannot be exported: it is neither GPT-BERT nor the class that transformers "
        f"loads for a {backend} model of type {model_type}.",
    )
    tokenizer = load_tokenizer(tokenizer_folder)
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save_pretrained(scratch)
        files = [file for file in sorted(Path(scratch).iterdir()) if file.is_file()]
        texts = {file.name: file.read_bytes().decode() for file in files}
    config = json.loads(model.pretrained.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    return {
        "format_version": FORMAT_VERSION,
        "backend": backend,
        "config": config,
        "tokenizer": texts,
        "probe": {"text": _PROBE, "ids": list(tokenizer(_PROBE)["input_ids"])},
    }


def materialise(blueprint: Mapping[str, Any], weights: Mapping[str, Tensor]) -> "PreTrainedModel":
    """A copy of the weights on their device, in eval mode, under the class that suits the backend."""
    from transformers import CONFIG_MAPPING

    require(
        blueprint["format_version"] <= FORMAT_VERSION,
        "This checkpoint was written by a newer babylm. Upgrade babylm to export it.",
    )
    settings = copy.deepcopy(blueprint["config"])
    model_type = settings["model_type"]
    chosen = model_class(model_type, KIND_OF_BACKEND[blueprint["backend"]])
    config = (chosen.config_class if model_type == GPT_BERT else CONFIG_MAPPING[model_type]).from_dict(settings)
    config.babylm_backend, config.babylm_format_version = blueprint["backend"], FORMAT_VERSION
    with torch.random.fork_rng(devices=[]):
        model = chosen(config).float()
    model.load_state_dict(weights)
    return model.to(next(iter(weights.values())).device).eval()


def write_export(
    folder: Path, blueprint: Mapping[str, Any], weights: Mapping[str, Tensor], facts: Mapping[str, Any]
) -> None:
    """Replace `folder` with an export that has been loaded again and checked."""
    model = materialise(blueprint, {name: weight.cpu() for name, weight in weights.items()})
    with atomic_folder(Path(folder)) as draft, torch.random.fork_rng(devices=[]), quiet_transformers():
        model.save_pretrained(draft)
        config = read_json(draft / "config.json")
        if config["model_type"] == GPT_BERT:
            config |= _attach_code(draft, blueprint["backend"])
            # Without it, the pipelines of transformers 4 load no tokenizer for an architecture of our own.
            config["tokenizer_class"] = json.loads(blueprint["tokenizer"]["tokenizer_config.json"])["tokenizer_class"]
        write_json(draft / "config.json", _with_older_rope_keys(config))
        for name, text in blueprint["tokenizer"].items():
            require(Path(name).name == name, f"The checkpoint names a file outside the export: {name}.")
            write_text(draft / name, text)
        # safetensors writes a file that only its owner can read.
        for file in draft.glob("*.safetensors"):
            shutil.copymode(draft / "config.json", file)
        write_card(draft, facts)
        _verify(draft, blueprint, model)


def write_card(folder: Path, facts: Mapping[str, Any]) -> None:
    """`facts` is a run's summary, or the part known so far, with its resolved settings under "config"."""
    write_text(Path(folder) / "README.md", model_card(read_json(Path(folder) / "config.json"), facts))


def _attach_code(folder: Path, backend: str) -> dict[str, Any]:
    """Copy GPT-BERT's code into `folder`, and return the entries of config.json that point to it."""
    heads = ["ForSequenceClassification", "ForTokenClassification"]
    heads += [] if backend == "rtd" else ["ForMaskedLM", "ForCausalLM"]
    classes = {"AutoConfig": "GptBertConfig", "AutoModel": "GptBertModel"}
    classes |= {f"AutoModel{head}": f"GptBert{head}" for head in heads}
    entries: dict[str, Any] = {"auto_map": {auto: f"{_MODELING}.{name}" for auto, name in classes.items()}}
    modules = [_MODELING, "fast_ops"]
    if backend == "mntp":
        pipeline = {
            "impl": f"{_PIPELINE}.NextTokenFillMaskPipeline",
            "pt": ["AutoModelForMaskedLM"],
            "tf": [],
        }
        entries["custom_pipelines"] = {"fill-mask": pipeline}
        modules.append(_PIPELINE)
    for module in modules:
        shutil.copyfile(Path(__file__).with_name(f"{module}.py"), folder / f"{module}.py")
    return entries


def _with_older_rope_keys(config: dict[str, Any]) -> dict[str, Any]:
    """transformers 4 does not know `rope_parameters`, and would fall back to its defaults in silence."""
    rope = dict(config.get("rope_parameters") or {})
    if "rope_theta" not in rope:
        return config
    older = {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    if config["model_type"] == "gpt_neox":
        older = {
            "rotary_emb_base": older["rope_theta"],
            "rotary_pct": older.get("partial_rotary_factor", 1.0),
        }
    if rope.get("rope_type", "default") != "default":
        older["rope_scaling"] = config["rope_parameters"]
    return older | config


def _verify(folder: Path, blueprint: Mapping[str, Any], live: "PreTrainedModel") -> None:
    probe = blueprint["probe"]
    if list(load_tokenizer(folder)(probe["text"])["input_ids"]) != probe["ids"]:
        raise RuntimeError("The exported tokenizer gives other ids than the one used in training.")
    loaded = load_model(folder, KIND_OF_BACKEND[blueprint["backend"]])
    input_ids = torch.tensor([probe["ids"][:8]])
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        expected, found = live(input_ids=input_ids).logits, loaded(input_ids=input_ids).logits
    require(expected.isfinite().all(), "The model's logits are not finite. Train with a lower optimizer.lr.")
    if not torch.allclose(found, expected, rtol=1e-4, atol=1e-4):
        raise RuntimeError("The exported model gives other logits than the one that was trained.")
