"""The weighted mean of models with one config and one tokenizer."""

import ast
import math
import re
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from babylm.cache import cache_root, file_digest, fingerprint
from babylm.console import note, warn
from babylm.corpus.sketch import united
from babylm.errors import UserError, require
from babylm.files import atomic_folder, read_json, write_text
from babylm.hf import stages
from babylm.hf.card import lineage_card
from babylm.hf.save import write_card
from babylm.hf.stages import Stage
from babylm.lineage.parent import training_sketch
from babylm.lineage.pretrained import OtherModel
from babylm.output import OutputFolder
from babylm.trees import flatten

_FILES = ("*.json", "*.txt", "*.model", "*.py", "*.safetensors")
_TOKENIZER_FILES = ("vocab.json", "vocab.txt", "merges.txt", "tokenizer.model", "spiece.model")
# Branches of one model may differ in these and still compute alike.
_OF_TRAINING = re.compile(r"dropout|pdrop|_version$|dtype$|_name_or_path|trained_length|max_seq_len|use_cache|_map\.")


def merge_models(models: Sequence[OtherModel], weights: Sequence[float], output: OutputFolder) -> None:
    """`weights` sum to 1."""
    folders = [model.folder(*_FILES) for model in models]
    with ExitStack() as stack:
        tensors = [_open_weights(model, folder, stack) for model, folder in zip(models, folders, strict=True)]
        for model, folder, own in zip(models[1:], folders[1:], tensors[1:], strict=True):
            pair = f"{models[0].path} and {model.path}"
            _require_equal(_shapes(tensors[0]), _shapes(own), f"{pair} differ in shape")
            _require_equal(_settings(folders[0]), _settings(folder), f"{pair} differ in their config")
            require(_tokens(folders[0]) == _tokens(folder), f"{pair} have other token ids, so they cannot be merged.")
        history = _history(models, weights)
        mean = {name: _mean(name, [own[name].get_tensor(name) for own in tensors], weights) for name in tensors[0]}
    with output.created() as place, atomic_folder(place) as draft:
        for file in (file for pattern in _FILES[:-1] for file in folders[0].glob(pattern)):
            if not file.name.endswith(".index.json"):
                shutil.copyfile(file, draft / file.name)
        save_file(mean, draft / "model.safetensors", {"format": "pt"})
        shutil.copymode(draft / "config.json", draft / "model.safetensors")
        if sketches := [each for model in models if (each := training_sketch(model, cache_root(None))) is not None]:
            np.save(draft / stages.SKETCH_FILE, united(*sketches))
        parts = [{"model": model.name, "weight": weight} for model, weight in zip(models, weights, strict=True)]
        facts = stages.as_facts(history) | {"config": {"merge": parts}}
        if "babylm_backend" in models[0].config:
            write_card(draft, facts)
        else:
            write_text(draft / "README.md", lineage_card(facts))
    unknown = f", not counting {', '.join(names)}" if (names := stages.uncounted(history)) else ""
    note(f"The mean of {len(models)} models is in {output.path}. It has seen {facts['words_seen']:,} words{unknown}.")


def _open_weights(model: OtherModel, folder: Path, stack: ExitStack) -> dict[str, Any]:
    """For each tensor, the open file that has it. Nothing but the headers is read yet."""
    files = sorted(folder.glob("*.safetensors"))
    require(files, f"{model} has no .safetensors file. Load it with transformers and save it again.")
    try:
        opened = [stack.enter_context(safe_open(file, "pt")) for file in files]
    except SafetensorError as error:
        raise UserError(f"the weights of {model} are cut off or damaged ({error}).") from None
    return {name: file for file in opened for name in file.keys()}  # noqa: SIM118


def _shapes(tensors: dict[str, Any]) -> dict[str, Any]:
    return {name: file.get_slice(name).get_shape() for name, file in tensors.items()}


def _settings(folder: Path) -> dict[str, Any]:
    config = read_json(folder / "config.json")
    if code := config.get("babylm_code"):
        config["arguments"] = ast.literal_eval(config.get("arguments", "{}"))
        config["the code"] = {stem: file_digest(folder / f"{stem}.py")[:7] for stem in code["files"]}
    return {key: value for key, value in flatten(config).items() if not _OF_TRAINING.search(key)}


def _tokens(folder: Path) -> object:
    if not (folder / "tokenizer.json").exists():
        return [file_digest(folder / name) for name in _TOKENIZER_FILES if (folder / name).exists()]
    backend, morphs = read_json(folder / "tokenizer.json"), folder / "morfessor.json"
    added = {token["id"]: token["content"] for token in backend["added_tokens"]}
    return backend["model"].get("type"), backend["model"]["vocab"], added, morphs.exists() and read_json(morphs)


def _require_equal(one: dict[str, Any], other: dict[str, Any], problem: str) -> None:
    for key in one | other:
        require(
            one.get(key) == other.get(key),
            f"{problem}, so they cannot be merged: {key} is {one.get(key, 'missing')} and {other.get(key, 'missing')}.",
        )


def _history(models: Sequence[OtherModel], weights: Sequence[float]) -> list[Stage]:
    """The trunk and every branch, and the merge itself as a stage that sees no word."""
    histories = [model.history for model in models]
    if not set.intersection(*({stage.id for stage in own if stage.role == "weights"} for own in histories)):
        warn(
            "these models are not known to come from one trained checkpoint. Independent runs order their units "
            "differently, so their mean is usually worse than each. Branch them with init_from."
        )
    lasts = [own[-1] for own in histories]
    key = fingerprint([(stage.id, stage.words_seen) for stage in lasts], list(weights))
    attention = set.intersection(*(set(stage.attention) for stage in lasts))
    return [*stages.joined(*histories), Stage(key, 0, attention=tuple(sorted(attention)))]


def _mean(name: str, tensors: Sequence[torch.Tensor], weights: Sequence[float]) -> torch.Tensor:
    first = tensors[0]
    if all(torch.equal(first, other) for other in tensors[1:]):
        return first
    require(first.is_floating_point(), f"{name} holds whole numbers that differ between the models, and has no mean.")
    mean = torch.stack([weight * tensor.double() for weight, tensor in zip(weights, tensors, strict=True)]).sum(dim=0)
    require(math.isfinite(mean.sum()), f"{name} is not finite in one of the models.")
    return mean.to(first.dtype)
