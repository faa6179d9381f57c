"""Exports under the installed transformers, and under the interpreter in BABYLM_COMPAT_PYTHON."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from babylm.tokenization.loading import load_tokenizer
from babylm.tokenization.recipes import Bpe, MorfessorBpe
from tests.models.helpers import exported, prepared_text, with_hidden

CAUSAL, MASKED, REPLACED = "AutoModelForCausalLM", "AutoModelForMaskedLM", "AutoModelForTokenClassification"
ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}
EXPORTS = {
    "hybrid": ("tiny", "mntp", [CAUSAL, MASKED], {}),
    "masked": ("tiny", "mlm", [MASKED], {}),
    "detector": ("tiny", "rtd", [REPLACED], {}),
    "gpt2": ("gpt2", "causal", [CAUSAL], {}),
    "llama": ("llama", "causal", [CAUSAL], {"overrides": ROPE}),
    "deberta": ("deberta", "mlm", [MASKED], {}),
    "neox": ("hf", "causal", [CAUSAL], {}),
}
EXPORTS |= {f"{name}_bpe": EXPORTS[name] for name in ("hybrid", "gpt2", "llama", "deberta")}
EXPORTS |= {
    "rotary": ("rotary_tiny", "mntp", [CAUSAL, MASKED], {}),
    "rotary_looped": ("rotary_tiny", "causal", [CAUSAL], {"loops": 2, "rank": 16, "tied": True, "values": "first"}),
    "deberta_mntp": ("deberta", "mntp", [MASKED], {}),
    "lstm": ("lstm.Lstm", "causal", [CAUSAL], {}),
    "plain": ("networks.Transformer", "mntp", [CAUSAL, MASKED], {}),
    "plain_detector": ("networks.Transformer", "rtd", [REPLACED], {}),
    "block": ("squared_relu.SquaredReluGptBert", "mntp", [CAUSAL, MASKED], {}),
    "subclass": ("variants.Shifted", "mntp", [CAUSAL, MASKED], {}),
    "gpt2_subclass": ("variants.WarmGpt2", "causal", [CAUSAL], {"config": "gpt2"}),
}
UNSEEN = ["Unlocking  the Café's repainted door, 42 times!", "Players replayed."]
MASKED_TEXT = "The children are<mask> at home."
RECOMPUTED = ["hybrid", "detector", "gpt2", "lstm", "plain", "block", "subclass"]
# Every built-in architecture, and a user's plain network.
CONFORMING = ["hybrid_bpe", "detector", "rotary", "rotary_looped", "gpt2_bpe", "llama_bpe", "deberta_bpe", "plain"]
GENERATING = [name for name in CONFORMING if CAUSAL in EXPORTS[name][2]]
# What stands for another release. The tokenizer's edit puts a space at each cut.
SPACED = {"segmenter.py": ('boundary == "space"', 'boundary != "space"')}
EDITS = {
    "hybrid": SPACED | {"modeling_gpt_bert.py": ("_EPSILON = 1e-5", "_EPSILON = 1e-1")},
    "block": SPACED | {"fast_ops.py": ("states[0] * weights[0]", "states[0] * 2")},
}


def with_head(head):
    return pytest.mark.parametrize("name", [name for name in EXPORTS if head in EXPORTS[name][2]])


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """The folder of all exports, and what training knows about each."""
    folder, known, requests = tmp_path_factory.mktemp("exports"), {}, {}
    facts = {"config": {"data": {"max_seq_len": 48}}}
    by_recipe = {recipe: prepared_text(folder, recipe) for recipe in (Bpe, MorfessorBpe)}
    for name, (option, backend, heads, changes) in EXPORTS.items():
        corpus, prepared = by_recipe[Bpe if name.endswith("_bpe") else MorfessorBpe]
        texts = [next(corpus.train[0].lines()), *UNSEEN]
        model = exported(folder / name, prepared, option, backend, facts, **changes).requires_grad_(False)
        tokenizer = load_tokenizer(prepared.tokenizer_folder)
        encoded = tokenizer(texts, return_offsets_mapping=True)
        known[name] = SimpleNamespace(model=model, store=prepared.train, tokenizer=tokenizer, encoded=encoded)
        requests[name] = {"texts": texts, "masked": MASKED_TEXT, "heads": heads, "ours": option == "tiny"}
        requests[name] |= {"recompute": name in RECOMPUTED, "edits": EDITS.get(name)}
        requests[name] |= {"conforms": name in CONFORMING, "static": not name.startswith("gpt2")}
        requests[name] |= {"plain": model.pretrained.config.model_type == "babylm_plain"}
    (folder / "request.json").write_text(json.dumps(requests))
    return folder, known


@pytest.fixture
def live(exports, name):
    return exports[1][name]


@pytest.fixture(scope="module", params=["installed", "4.51.3"])
def answer(request):
    python = sys.executable if request.param == "installed" else os.environ.get("BABYLM_COMPAT_PYTHON")
    if not python:
        pytest.skip("BABYLM_COMPAT_PYTHON is not set: run make test-compat")
    folder = request.getfixturevalue("exports")[0]
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_MODULES_CACHE": str(folder / f"code_{request.param}")}
    command = [python, "-I", Path(__file__).with_name("as_a_user.py"), folder]
    subprocess.run(command, env=environment, check=True, stdin=subprocess.DEVNULL)
    content = json.loads((folder / "answer.json").read_text())
    assert request.param in ("installed", content["version"])

    def result(name, use):
        found = content[f"{name}/{use}"]
        assert "error" not in found, found["error"]
        return found

    return result


@pytest.mark.parametrize("name", EXPORTS)
def test_raw_text_gets_the_ids_of_the_token_store_and_the_same_offsets(answer, live, name):
    store = live.store
    for encoded in answer(name, "encode").values():
        assert encoded["input_ids"][0] == [live.tokenizer.bos_token_id, *store.tokens[: store.line_starts[1]]]
        assert encoded["input_ids"] == live.encoded["input_ids"]
        assert encoded["offset_mapping"] == json.loads(json.dumps(live.encoded["offset_mapping"]))


@pytest.mark.parametrize("name", EXPORTS)
def test_each_head_gives_the_logits_of_training(answer, live, name):
    for head, logits in answer(name, "logits").items():
        rows = [torch.tensor([ids]) for ids in live.encoded["input_ids"]]
        expected = torch.cat([live.model(row, None, head == CAUSAL, None) for row in rows])
        torch.testing.assert_close(torch.tensor(logits), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", EXPORTS)
def test_the_headless_model_is_the_trained_one_and_a_classifier_learns_and_saves(answer, live, name):
    found = answer(name, "fine_tune")
    assert len(found["right"][0]) == found["width"] == 32
    rows, causal = [torch.tensor([ids]) for ids in live.encoded["input_ids"]], EXPORTS[name][1] == "causal"
    expected = torch.cat([with_hidden(live.model, row, None, causal, None)[1] for row in rows])
    torch.testing.assert_close(torch.tensor(found["right"]), expected, atol=1e-4, rtol=0)
    assert found["kept"] and found["saved"] and found["losses"][-1] < found["losses"][0] / 2
    # GPT-2 counts its positions from the first slot, padding or not.
    if not name.startswith("gpt2"):
        torch.testing.assert_close(torch.tensor(found["left"]), torch.tensor(found["right"]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", EXPORTS)
def test_the_tokenizer_numbers_whole_words_and_truncates_to_the_rows_of_training(answer, live, name):
    # "Players replayed." has words that end at these characters.
    expected = [None, *(sum(end > stop for stop in (7, 16)) for _, end in live.encoded["offset_mapping"][2][1:])]
    assert answer(name, "words") == {"words": expected, "kept": 48, "side": "right"}


@pytest.mark.parametrize("name", RECOMPUTED)
def test_gradient_checkpointing_keeps_less_and_gives_the_same_gradients(answer, name):
    found = answer(name, "recompute")
    assert found["moved"] < 1e-5 and found["kept"] < 0.7


@pytest.mark.parametrize("name", EDITS)
def test_two_releases_in_folders_of_one_name_each_keep_their_code(answer, name):
    found = answer(name, "side_by_side")
    assert all(found["other"][part] != found["before"][part] for part in ("ids", "logits"))
    assert found["after"] == [found["before"]] * 4


@with_head(CAUSAL)
def test_generate_and_its_pipeline_continue_with_the_likeliest_tokens(answer, live, name):
    ids = list(live.encoded["input_ids"][0])
    for _ in range(5):
        ids.append(int(live.model(torch.tensor([ids]), None, True, None)[-1].argmax()))
    assert answer(name, "generate") == {"generate": ids, "pipeline": ids}


@with_head(MASKED)
def test_fill_mask_reads_the_position_that_was_trained_to_predict_the_mask(answer, live, name):
    ids = live.tokenizer(MASKED_TEXT)["input_ids"]
    position = ids.index(live.tokenizer.mask_token_id) - (EXPORTS[name][1] == "mntp")
    score, token = live.model(torch.tensor([ids]), None, False, None)[position].softmax(0).max(0)
    for best in answer(name, "fill_mask")["best"]:
        assert best == {"token": int(token), "score": pytest.approx(float(score), rel=1e-3)}


@pytest.mark.parametrize("name", ["gpt2", "llama", "deberta", "neox"])
def test_a_native_export_has_no_model_code(exports, name):
    assert "auto_map" not in json.loads((exports[0] / name / "config.json").read_text())
    assert not list((exports[0] / name).glob("modeling*"))


@pytest.mark.parametrize("name", CONFORMING)
def test_trainer_gives_the_same_loss_and_gradient_with_and_without_accumulation(answer, name):
    for whole, accumulated in answer(name, "accumulation").values():
        assert accumulated == pytest.approx(whole, rel=2e-3)


@pytest.mark.parametrize("name", GENERATING)
def test_the_text_pipeline_keeps_the_space_before_the_first_new_word(answer, name):
    found = answer(name, "text_pipeline")
    assert found["whole"] == found["joined"] == found["decoded"] and found["whole"].startswith("The children a")


@pytest.mark.parametrize("name", GENERATING)
def test_no_cache_changes_greedy_or_beam_search_and_built_in_models_use_one(answer, name):
    result = answer(name, "decoding")
    assert all(found == result["found"]["none"] for found in result["found"].values())
    assert (result["last_length"] == 1) == (name != "plain")


@pytest.mark.parametrize("name", CONFORMING[:-1])
def test_all_layers_attentions_embedded_inputs_and_masks_of_pairs_agree_with_the_plain_call(answer, name):
    found, layers = answer(name, "inner_parts"), 2 * EXPORTS[name][3].get("loops", 1)
    # Only the embedding knows nothing of another position's token.
    assert found["hidden_states"]["context"] == [False] + [True] * layers and found["hidden_states"]["last"] < 1e-4
    shape, off_one, on_padding, sees_later = found["attentions"]
    assert shape == [layers, 2, 2, 6, 6] and off_one < 1e-5 and on_padding == 0
    assert sees_later == (EXPORTS[name][2][0] != CAUSAL)
    assert found["inputs_embeds"] < 1e-4 and (found["attention_mask"] or 0) < 1e-4


def test_what_a_users_network_cannot_give_is_an_error_that_says_so(answer):
    for use, message in answer("plain", "inner_parts").items():
        assert message.startswith("Transformer cannot give or take") and use in message
