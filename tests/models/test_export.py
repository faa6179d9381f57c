import io
import json

import pytest
import torch
import yaml

from babylm.errors import UserError
from babylm.hf.load import is_our_export, load_model
from babylm.hf.save import blueprint, materialise, write_card, write_export
from babylm.tokenization.folder import tokenizer_fingerprint
from tests.models.helpers import exported, small_model, token_ids


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture
def model_and_plan(prepared):
    model = small_model("tiny", words=prepared.vocabulary)
    return model, blueprint(model, prepared.tokenizer_folder, "mntp")


def test_one_gpt_bert_export_loads_as_causal_and_as_bidirectional(tmp_path, prepared):
    model, ids = exported(tmp_path, prepared, "tiny", "mntp"), token_ids()
    for kind in ("causal", "masked"):
        loaded = load_model(tmp_path, kind)(ids).logits.flatten(0, 1)
        torch.testing.assert_close(loaded, model(ids, None, kind == "causal", None))


@pytest.mark.parametrize(
    ("option", "backend", "kind", "other"),
    [
        ("tiny", "rtd", "replaced", "masked"),
        ("deberta", "rtd", "replaced", "masked"),
        ("gpt2", "causal", "causal", "masked"),
    ],
)
def test_an_export_loads_only_under_a_head_that_it_has(tmp_path, prepared, option, backend, kind, other):
    model, ids = exported(tmp_path, prepared, option, backend), token_ids()
    loaded = load_model(tmp_path, kind)(ids).logits.flatten(0, 1)
    torch.testing.assert_close(loaded, model(ids, None, kind == "causal", None))
    with pytest.raises(UserError, match=f"backend={backend}"):
        load_model(tmp_path, other)


def test_a_blueprint_survives_a_checkpoint_that_runs_no_code(model_and_plan):
    file = io.BytesIO()
    torch.save(model_and_plan[1], file)
    file.seek(0)
    assert torch.load(file, weights_only=True) == model_and_plan[1]


def test_exporting_leaves_the_random_state_and_the_live_weights_alone(tmp_path, model_and_plan):
    model, plan = model_and_plan
    state, weights = torch.get_rng_state(), model.pretrained.state_dict()
    copy = materialise(plan | {"backend": "causal"}, weights)
    write_export(tmp_path, plan, weights, {})
    assert torch.equal(torch.get_rng_state(), state)
    assert type(copy).__name__ == "GptBertForCausalLM" and not copy.training
    assert torch.equal(copy.bias, weights["bias"]) and copy.bias.data_ptr() != weights["bias"].data_ptr()


def test_an_export_that_fails_its_check_leaves_the_earlier_one(tmp_path, model_and_plan):
    model, plan = model_and_plan
    folder, weights = tmp_path / "model", model.pretrained.state_dict()
    write_export(folder, plan, weights, {})
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    with pytest.raises(RuntimeError, match="other ids"):
        write_export(folder, plan | {"probe": plan["probe"] | {"text": "Other text."}}, weights, {})
    with pytest.raises(UserError, match="not finite"):
        write_export(folder, plan, weights | {"bias": weights["bias"] * torch.nan}, {})
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before
    assert list(tmp_path.iterdir()) == [folder]


def test_newer_formats_are_refused(tmp_path, prepared, model_and_plan):
    with pytest.raises(UserError, match="newer babylm"):
        materialise(model_and_plan[1] | {"format_version": 3}, {})
    exported(tmp_path, prepared, "tiny", "mlm")
    edit_config(tmp_path, babylm_format_version=3)
    with pytest.raises(UserError, match="newer babylm"):
        load_model(tmp_path, "masked")


def test_missing_or_cut_off_weights_are_refused_and_never_drawn_at_random(tmp_path, prepared):
    assert not is_our_export(tmp_path)
    exported(tmp_path, prepared, "tiny", "mlm")
    edit_config(tmp_path, num_hidden_layers=3)
    with pytest.raises(UserError, match="lacks the weights"):
        load_model(tmp_path, "masked")
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(UserError, match="cannot be read"):
        load_model(tmp_path, "masked")


def test_the_card_tells_data_words_settings_and_scores_and_no_private_folder(tmp_path, prepared):
    exported(tmp_path, prepared, "tiny", "mntp")
    assert "not been scored" in (tmp_path / "README.md").read_text()
    config = {
        "run_dir": "/home/someone/run",
        "data": {"train": "/home/someone/a|b `c`.txt", "name": "demo"},
        "optimizer": {"lr": 0.007},
        "choices": {"masking": "amlm"},
    }
    evaluation = {"blimp": {"folder": "/home/someone/blimp_fast", "backend": "mntp"}}
    write_card(tmp_path, {"words_seen": 1234567, "eval/blimp": 61.234, "evaluation": evaluation, "config": config})
    card = (tmp_path / "README.md").read_text()
    for part in ("1,234,567", "61.23%", "blimp_fast", "lr: 0.007", "`amlm`", r"| `` a\|b `c`.txt `` |"):
        assert part in card
    assert "someone" not in card
    assert yaml.safe_load(card.split("---")[1])["pipeline_tag"] == "fill-mask"


def test_a_class_that_an_export_could_not_load_is_refused_before_training(prepared):
    model = small_model("gpt2", causal=True)
    model.pretrained.__class__ = type("HomeMade", (type(model.pretrained),), {})
    with pytest.raises(UserError, match="HomeMade cannot be exported"):
        blueprint(model, prepared.tokenizer_folder, "causal")


@pytest.mark.parametrize(("backend", "token"), [("causal", "the last real token"), ("mlm", "the first token")])
def test_the_card_names_length_padding_and_pooling_and_the_tokenizer_keeps_its_fingerprint(
    tmp_path, prepared, backend, token
):
    exported(tmp_path, prepared, "tiny", backend, {"config": {"data": {"max_seq_len": 48}}})
    card = (tmp_path / "README.md").read_text()
    assert all(part in card for part in ("keeps 48 tokens", 'padding_side="right"', f"classify from {token}"))
    assert tokenizer_fingerprint(tmp_path) == tokenizer_fingerprint(prepared.tokenizer_folder)


def test_a_causal_native_model_is_never_shown_padding_without_a_mask(monkeypatch):
    model, ids, seen = small_model("gpt2", causal=True), token_ids(), []
    monkeypatch.setattr(model.pretrained.base_model, "warn_if_padding_and_no_attention_mask", lambda *x: seen.append(x))
    ids[0, -3:] = model.pretrained.config.pad_token_id
    model(ids, ids != model.pretrained.config.pad_token_id, True, None)
    ((shown, mask),) = seen
    assert mask is not None or model.pretrained.config.pad_token_id not in shown
