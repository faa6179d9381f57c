import json

import pytest
import torch
from transformers import LlamaConfig

from babylm.errors import UserError
from babylm.models.base import BIDIRECTIONAL, CAUSAL
from tests.models.helpers import architecture, small_model, token_ids, vocabulary


def built(option, length=64, **changes):
    chosen = architecture(option, **changes)
    return chosen.build(vocabulary(), length, attention=chosen.attention).pretrained


@pytest.mark.parametrize(
    ("option", "name", "attention"),
    [
        ("gpt2", "GPT2LMHeadModel", CAUSAL),
        ("llama", "LlamaForCausalLM", CAUSAL),
        ("deberta", "DebertaV2ForMaskedLM", BIDIRECTIONAL),
        ("hf", "GPTNeoXForCausalLM", CAUSAL),
    ],
)
def test_each_option_is_the_native_class_at_about_the_size_of_tiny(option, name, attention):
    chosen = architecture(option)
    model = chosen.build(vocabulary(4096), 128, attention=attention).pretrained
    assert type(model).__name__ == name and chosen.attention == attention
    assert model.num_parameters() == pytest.approx(1_473_324, rel=0.2)


@pytest.mark.parametrize(
    ("option", "changes"), [("gpt2", {}), ("llama", {}), ("deberta", {}), ("hf", {"config": "distilbert"})]
)
def test_the_size_keys_shape_the_weights(option, changes):
    model = built(option, layers=3, width=24, heads=3, feed_forward=40, context=100, **changes)
    matrices = [sorted(weight.shape) for weight in model.parameters()]
    assert matrices.count([24, 40]) == 3 * (3 if option == "llama" else 2)
    assert (model.config.num_attention_heads, model.config.max_position_embeddings) == (3, 100)


def test_an_override_changes_what_the_model_computes():
    plain, changed = (small_model("gpt2", True, overrides=o) for o in ({}, {"activation_function": "relu"}))
    assert not torch.allclose(plain(token_ids(), None, True, None), changed(token_ids(), None, True, None))


def test_an_override_beats_the_general_dropout_rate():
    config = built("gpt2", layers=1, dropout=0.3, overrides={"attn_pdrop": 0.0}).config
    assert (config.attn_pdrop, config.resid_pdrop) == (0.0, 0.3)


def test_a_stored_config_keeps_its_sizes_but_those_that_are_set(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 20, "num_attention_heads": 4, "num_key_value_heads": 2}
    LlamaConfig(num_hidden_layers=3, dtype="bfloat16", **sizes).save_pretrained(tmp_path)
    for source in (tmp_path, tmp_path / "config.json"):
        model = built("hf", config=str(source), layers=1)
        assert {key: getattr(model.config, key) for key in sizes} == sizes
        assert (len(model.model.layers), model.config.vocab_size, model.dtype) == (1, 60, torch.float32)
    assert built("hf", config=str(tmp_path), width=32).config.head_dim == 8


def test_a_name_on_the_hub_gives_its_architecture_and_not_its_weights():
    model = built("hf", config="distilbert/distilgpt2", width=24)
    assert (len(model.transformer.h), model.config.n_head) == (6, 12)
    assert model.get_input_embeddings().weight.shape == (60, 24)


@pytest.mark.parametrize(
    ("option", "changes", "message"),
    [
        ("gpt2", {"overrides": {"attn_pdorp": 0}}, "attn_pdorp is not a setting of gpt2. Did you mean attn_pdrop"),
        ("gpt2", {"overrides": {"n_embd": 64}}, "repeats model.width"),
        ("gpt2", {"overrides": {"vocab_size": 64}}, "comes from the tokenizer"),
        ("hf", {"config": "lama"}, "Did you mean llama"),
        ("hf", {"config": "t5"}, "an encoder and a decoder"),
        ("hf", {"config": "vit"}, "no language model"),
        ("hf", {"heads": 3}, "multiple of model.heads"),
        ("hf", {"config": "mamba"}, "has no dropout"),
        ("hf", {"config": "bloom", "feed_forward": 8}, "model.feed_forward has no counterpart"),
    ],
)
def test_a_wrong_setting_is_refused_before_a_model_is_built(option, changes, message):
    with pytest.raises(UserError, match=message):
        architecture(option, **changes)


@pytest.mark.parametrize("content", [None, "{", "[]", json.dumps({"model_type": "home_made"})])
def test_a_folder_without_a_usable_config_is_named(tmp_path, content):
    if content:
        (tmp_path / "config.json").write_text(content)
    with pytest.raises(UserError, match=tmp_path.name):
        architecture("hf", config=str(tmp_path))


def test_rows_beyond_the_context_are_refused():
    with pytest.raises(UserError, match=r"model\.context=32.*at least 64"):
        built("gpt2", layers=1, context=32)
    with pytest.raises(UserError, match="at least 68"):
        built("hf", config="roberta", layers=1, context=64)


def test_an_attention_that_the_model_lacks_is_refused():
    with pytest.raises(UserError, match="only causal"):
        architecture("llama").build(vocabulary(), 64, attention=CAUSAL | BIDIRECTIONAL)


def test_a_causal_class_that_a_setting_makes_bidirectional_is_refused():
    with pytest.raises(UserError, match="not causal"):
        built("hf", config="gemma3_text", layers=1, overrides={"use_bidirectional_attention": True})
