"""Starts a run from another model: its architecture as settings, its weights, and its milestones."""

import ast
import re
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter

from babylm.console import note, silenced
from babylm.corpus.sketch import sketch_of
from babylm.corpus.sources import CorpusSettings, load_corpus
from babylm.data.preparation import text_fingerprint
from babylm.errors import UserError, require
from babylm.evaluation.milestones import is_milestone, run_of, words_of
from babylm.lineage.pretrained import OtherModel
from babylm.models.base import LanguageModel
from babylm.models.heads import GPT_BERT
from babylm.models.plain import SUPPLIED
from babylm.models.probing import agree, probe_mode

_ROTARY = "babylm.models.rotary.Rotary"
_GPT_BERT_KEYS = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "feed_forward": "intermediate_size",
    "dropout": "dropout",
}
_ADVICE = "Leave out model= and its keys to take its architecture, or set them as in its run."


def model_settings(parent: OtherModel) -> dict[str, Any]:
    """The section `model` that builds its architecture. A class of the user's is never taken from a file."""
    config = parent.config
    if code := config.get("babylm_code"):
        require(
            code["recipe"]["own_classes"].get("network") == "babylm.models.rotary:Rotary" and not code["files"],
            f"{parent} is built from classes of your own. Name them as its run did, with model=...",
        )
        arguments = ast.literal_eval(config["arguments"])
        return {key: value for key, value in arguments.items() if key not in SUPPLIED} | {"_target_": _ROTARY}
    if config.get("model_type") == GPT_BERT:
        sizes = {key: config[name] for key, name in _GPT_BERT_KEYS.items()}
        return {"_target_": "babylm.models.gpt_bert.GptBert", **sizes}
    from transformers import CONFIG_MAPPING

    require(
        config.get("model_type") in CONFIG_MAPPING,
        f"{parent} has model_type={config.get('model_type')}, which is not built into transformers and cannot be "
        "trained on. It can still be one of distill.teachers.",
    )
    rates = [rate for key, rate in config.items() if re.search("dropout(_prob|_rate)?$|^(resid|attn|embd)_pdrop$", key)]
    dropout = min((rate for rate in rates if isinstance(rate, float) and rate > 0), default=0.0)
    return {"_target_": "babylm.models.native.Native", "config": str(parent.location.source), "dropout": dropout}


def give_weights(parent: OtherModel, model: LanguageModel) -> None:
    """Afterwards `model` gives the parent's logits, which shows settings that differ without changing a shape."""
    theirs, size = parent.loaded.model, model.pretrained.config.get_text_config().vocab_size
    if theirs.config.get_text_config().vocab_size != size:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            theirs.resize_token_embeddings(size)
    weights, own = theirs.state_dict(), model.pretrained.state_dict()
    for name in [*own, *weights]:
        shapes = [list(side[name].shape) if name in side else "missing" for side in (weights, own)]
        if shapes[0] != shapes[1]:
            raise UserError(
                f"{parent} does not fit this model: {name} is {shapes[0]} there and {shapes[1]} here. {_ADVICE}"
            )
    model.pretrained.load_state_dict(weights)
    ids = size // 2 + torch.arange(4)[None]
    with probe_mode(model):
        found = model(ids, None, parent.loaded.backend == "causal", None)
        require(
            agree(found, theirs(input_ids=ids).logits[0]),
            f"with the weights of {parent}, this model gives other logits than it does. {_ADVICE}",
        )


def passed_milestones(parent: OtherModel) -> list[Path]:
    """Those of its run up to the parent itself. The challenge wants them with the final model."""
    run, own = run_of(parent.location), parent.location.revision
    found = [path for path in sorted(run.milestones.glob("chck_*")) if is_milestone(path.name)] if run else []
    return [path for path in found if not is_milestone(own) or words_of(path.name) <= words_of(own)]


def training_sketch(other: OtherModel, cache_root: Path) -> np.ndarray | None:
    """Earlier releases wrote none. Their text is read again, if it is still where the run found it."""
    if other.sketch is not None or "babylm_backend" not in other.config:
        return other.sketch
    if run := run_of(other.location):
        stored = {"rules": 1} | run.read_config()["data"]
        settings = {field.name: stored[field.name] for field in fields(CorpusSettings) if field.name in stored}
        # Without data.train, it would be a download.
        with suppress(UserError), silenced():
            if stored["train"] is not None or stored["name"] == "demo":
                corpus = load_corpus(TypeAdapter(CorpusSettings).validate_python(settings), cache_root)
                if text_fingerprint(corpus) == other.history[-1].text_fingerprint:
                    return sketch_of(corpus.train, cache_root)
    note(f"{other} does not tell which text it trained on, so validation cannot be checked against that.")
    return None
