"""The architectures of transformers, from random weights. They export as their own classes."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from babylm.errors import UserError, require
from babylm.files import read_json
from babylm.hub import is_hub_id
from babylm.models.adapter import Adapter
from babylm.models.base import (
    BIDIRECTIONAL,
    CAUSAL,
    REPLACED_LABELS,
    Head,
    LanguageModel,
    check_sizes,
    halved_sizes,
)
from babylm.models.heads import Kind, model_class
from babylm.tokenization.vocabulary import Vocabulary

# Makes a transformers config from a model type, a folder or a name, and the user's changes to it.

# What architectures call each size. transformers itself translates the first name for many of them.
_NAMES = {
    "layers": ("num_hidden_layers", "num_layers", "n_layers"),
    "width": ("hidden_size", "d_model"),
    "heads": ("num_attention_heads", "num_heads", "n_heads"),
    "feed_forward": ("intermediate_size", "n_inner", "ffn_dim", "hidden_dim", "decoder_ffn_dim", "dff"),
    "context": ("max_position_embeddings", "max_seq_len", "n_positions"),
}
_TINY = {"layers": 4, "width": 128, "heads": 2, "feed_forward": 384, "context": 1024}
_FROM_TOKENIZER = ("vocab_size", "bos_token_id", "eos_token_id", "pad_token_id")
# The model reads these, although its config class does not list them.
_UNDECLARED = {
    "deberta-v2": ("position_buckets", "share_att_key", "norm_rel_ebd", "conv_kernel_size", "conv_act"),
}
# Facts about the weights that a published config came with, and not about its architecture.
_DROPPED = (
    *("architectures", "auto_map", "custom_pipelines", "dtype", "torch_dtype", "quantization_config"),
    *("id2label", "label2id", "task_specific_params", "babylm_backend", "babylm_format_version", "babylm_code"),
    *("trained_length", "babylm_transform", "babylm_scorer"),
)


def read_settings(source: str) -> tuple[Any, dict[str, Any]]:
    """The config class of `source` and its stored settings, which are empty for a bare model type."""
    from transformers import CONFIG_MAPPING, PretrainedConfig

    path = Path(source).expanduser()
    if source in CONFIG_MAPPING:
        settings = {"model_type": source}
    elif path.exists():
        file = path / "config.json" if path.is_dir() else path
        require(file.is_file(), f"model.config={source}: the folder has no config.json.")
        settings = read_json(file)
    else:
        close = difflib.get_close_matches(source, list(CONFIG_MAPPING.keys()), n=1)
        unknown = f"model.config={source} is not a model type, a folder or a model that the Hub would serve."
        unknown += f" Did you mean {close[0]}?" if close else ""
        # Only owner/name is looked up, so that a misspelt type stays off the network.
        require(is_hub_id(source, needs_owner=True), unknown)
        try:
            settings = PretrainedConfig.get_config_dict(source)[0]
        except OSError:
            raise UserError(unknown) from None
    model_type = settings.pop("model_type", None) if isinstance(settings, dict) else None
    require(
        isinstance(model_type, str) and model_type in CONFIG_MAPPING,
        f"model.config={source} has model_type={model_type}, which is not built into transformers.",
    )
    return CONFIG_MAPPING[model_type], {key: value for key, value in settings.items() if key not in _DROPPED}


def make_config(
    source: str,
    sizes: Mapping[str, int | None],
    dropout: float,
    overrides: Mapping[str, Any],
    vocabulary: Mapping[str, int],
) -> Any:
    """A size of None is left as the stored config has it, and is tiny's for a bare model type."""
    config_class, stored = read_settings(source)
    defaults = _construct(config_class, stored)
    kind = config_class.model_type
    known = {*defaults.to_dict(), *stored, *_UNDECLARED.get(kind, ())}

    def spelt(name: str) -> str:
        return config_class.attribute_map.get(name, name)

    for key in overrides:
        require(key not in _FROM_TOKENIZER, f"model.overrides.{key} comes from the tokenizer: remove it.")
        close = difflib.get_close_matches(key, known, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        require(spelt(key) in known, f"model.overrides.{key} is not a setting of {kind}.{hint}")
    chosen = {spelt(key): value for key, value in overrides.items()}

    changes: dict[str, Any] = {}
    resolved = {}
    for size, names in _NAMES.items():
        name = next((spelt(name) for name in names if spelt(name) in known), None)
        if (value := sizes.get(size)) is not None:
            require(name, f"model.{size} has no counterpart in {kind}. Use model.overrides.")
            require(name not in chosen, f"model.overrides.{name} repeats model.{size}. Set only model.{size}.")
        elif not stored:
            value = _TINY[size]
        if name:
            changes |= {} if value is None else {name: value}
            resolved[size] = (changes | chosen).get(name, getattr(defaults, name))
    changes |= _dependent_sizes(defaults, known, resolved, changes | chosen, bare=not stored)

    rates = [key for key in known if re.search("dropout(_prob|_rate)?$|pdrop$", key)]
    rates = [key for key in rates if type(getattr(defaults, key, None)) in (int, float)]
    require(rates or not dropout, f"{kind} has no dropout. Set model.dropout=0.")
    changes |= dict.fromkeys(rates, dropout)
    # Other special ids of a published config belong to its own tokenizer.
    changes |= {key: None for key in known if key.endswith("_token_id") and key in stored}
    return _construct(config_class, stored | changes | chosen | dict(vocabulary))


def _dependent_sizes(
    defaults: Any, known: set[str], sizes: Mapping[str, int], changed: Mapping[str, Any], bare: bool
) -> dict[str, Any]:
    """Settings that a stored config spells out although they follow from the width, heads and layers."""
    width, heads = sizes.get("width"), sizes.get("heads")
    old_width, old_heads = (getattr(defaults, name, None) for name in ("hidden_size", "num_attention_heads"))
    following: dict[str, Any] = {}
    if width and heads and (width, heads) != (old_width, old_heads):
        require(width % heads == 0, f"model.width={width} should be a multiple of model.heads={heads}.")
        following |= dict.fromkeys(("embedding_size", "word_embed_proj_dim", "pooler_hidden_size"), width)
        following["head_dim"] = width // heads
    if heads and (bare or heads != old_heads):
        following["num_key_value_heads"] = heads
    if (types := getattr(defaults, "layer_types", None)) and "layers" in sizes:
        following["layer_types"] = [types[index % len(types)] for index in range(sizes["layers"])]
    return {key: value for key, value in following.items() if key in known and key not in changed}


def _construct(config_class: Any, settings: Mapping[str, Any]) -> Any:
    try:
        return config_class(**settings)
    except Exception as error:
        # Configs validate themselves, each with an exception of its own.
        raise refusal(config_class.model_type, error) from None


def refusal(model_type: str, error: Exception) -> UserError:
    reason = " ".join(str(error).split())[:300].rstrip(".")
    return UserError(f"transformers cannot make a {model_type} from the model.* settings: {reason}.")


@dataclass(frozen=True)
class Native:
    """`config` is a model type, a folder, a JSON file or a name on the Hub. `overrides` are its own keys."""

    config: str
    layers: int | None = None
    width: int | None = None
    heads: int | None = None
    feed_forward: int | None = None
    context: int | None = None
    dropout: float = 0.1
    overrides: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_sizes(self.dropout, **self._sizes)
        _ = self.attention

    @property
    def _sizes(self) -> dict[str, int | None]:
        return {name: getattr(self, name) for name in ("layers", "width", "heads", "feed_forward", "context")}

    def _config(self, **vocabulary: int) -> Any:
        return make_config(self.config, self._sizes, self.dropout, self.overrides, vocabulary)

    @property
    def attention(self) -> frozenset[str]:
        config = self._config()
        kind = config.model_type
        require(not config.is_encoder_decoder, f"model.config={self.config} has an encoder and a decoder.")
        if model_class(kind, "masked") and not getattr(config, "is_decoder", False):
            return BIDIRECTIONAL
        require(
            model_class(kind, "causal"),
            f"model.config={self.config}: transformers has no language model of this kind for {kind}.",
        )
        return CAUSAL

    def build(
        self, vocabulary: Vocabulary, max_seq_len: int, *, attention: frozenset[str], head: Head = "tokens"
    ) -> LanguageModel:
        (given,) = self.attention
        require(
            attention == {given},
            f"model.config={self.config} gives only {given} attention. Choose another objective.",
        )
        config = self._config(
            vocab_size=vocabulary.size,
            bos_token_id=vocabulary.bos_id,
            eos_token_id=vocabulary.eos_id,
            pad_token_id=vocabulary.pad_id,
        )
        kind: Kind = "causal" if given == "causal" else "masked"
        if head == "replaced":
            kind = "replaced"
            config.id2label = dict(REPLACED_LABELS)
            config.label2id = {label: index for index, label in REPLACED_LABELS.items()}
        chosen = model_class(config.model_type, kind)
        require(chosen, f"transformers has no token classifier for {config.model_type}, which rtd needs.")
        try:
            model = Adapter(chosen(config).float(), causal=given == "causal")
            _check_context(model, max_seq_len)
            _probe(model, vocabulary)
        except UserError:
            raise
        except Exception as error:
            raise refusal(config.model_type, error) from error
        return model.train()

    def shrunk(self) -> "Native":
        layers, width, heads, feed_forward = self.layers, self.width, self.heads, self.feed_forward
        if layers and width and heads and feed_forward and "num_key_value_heads" not in self.overrides:
            halved: dict[str, Any] = halved_sizes(layers, width, heads, feed_forward)
            return replace(self, **halved)
        config = self._config()
        names = {"num_hidden_layers", config.attribute_map.get("num_hidden_layers"), "layer_types"}
        overrides = {key: value for key, value in self.overrides.items() if key not in names}
        return replace(self, layers=max(1, config.num_hidden_layers // 2), overrides=overrides)


def _check_context(model: Adapter, max_seq_len: int) -> None:
    config = model.pretrained.config
    context = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
    table = getattr(getattr(model.pretrained.base_model, "embeddings", None), "position_embeddings", None)
    # RoBERTa counts positions from after its padding id.
    needed = max_seq_len + (0 if getattr(table, "padding_idx", None) is None else table.padding_idx + 1)  # type: ignore[union-attr]
    require(
        not context or context < 0 or needed <= context,
        f"Rows of {max_seq_len} tokens do not fit model.context={context}. Raise it to at least {needed}.",
    )


@torch.no_grad()
def _probe(model: Adapter, vocabulary: Vocabulary) -> None:
    """Check that the model has the attention it is taken for, and see whether its head can be narrowed."""
    first, second = [index for index in range(vocabulary.size) if index not in vocabulary.special_ids][:2]
    ids = torch.tensor([[first, second, first], [first, second, second]])
    model.eval()
    with torch.random.fork_rng(devices=[]):
        full = model.pretrained(input_ids=ids).logits
        try:
            narrowed = model(ids, None, model.causal, torch.tensor([4, 1]))
            model.narrows = torch.allclose(narrowed, full[[1, 0], 1], atol=1e-4)
        except Exception:
            # An architecture may reject the shortcut in any way it likes.
            model.narrows = False
        # Each row has a pass of its own, so that equal inputs give equal bits.
        before, after = (model.pretrained(input_ids=row[None]).logits[0, :2] for row in ids)
    sees_later = not torch.allclose(before, after, rtol=0, atol=1e-6 if model.causal else 0)
    require(
        sees_later != model.causal,
        f"With these model.* settings, {model.pretrained.config.model_type} is "
        f"{'not ' if sees_later else ''}causal, although its class says otherwise. Check model.overrides.",
    )
