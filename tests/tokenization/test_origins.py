"""Tokenizers from elsewhere: with BPE dropout, or at a revision on the Hub."""

import json
import shutil

import pytest
from transformers import AutoTokenizer

from babylm import load_config
from babylm.config.text import build_data_module
from babylm.errors import UserError
from babylm.evaluation.scoring import evaluate
from babylm.hf.load import load_model
from babylm.tokenization.folder import tokenizer_fingerprint
from babylm.tokenization.loading import load_tokenizer
from babylm.tokenization.recipes import Pretrained
from babylm.train import train
from tests.evaluation.support import load


@pytest.fixture(scope="module")
def folders(lab, tmp_path_factory):
    plain, dropping = lab.data().prepared.tokenizer_folder, tmp_path_factory.mktemp("dropout") / "tokenizer"
    file = shutil.copytree(plain, dropping) / "tokenizer.json"
    file.write_text(file.read_text().replace('"dropout": null', '"dropout": 0.5'))
    return plain, dropping


def _settings(lab, path):
    kept = [setting for setting in lab.settings() if not setting.startswith("tokenizer")]
    return [*kept, "tokenizer=pretrained", f"tokenizer.path={path}"]


def _data(lab, path, *more):
    return build_data_module(load_config("train", [*_settings(lab, path), *more]))


def test_dropout_reaches_neither_a_run_nor_its_export_nor_scores(lab, folders, tmp_path):
    plain, dropping = folders
    result = train(load_config("train", [*_settings(lab, dropping), f"run_dir={tmp_path}", "trainer.max_steps=1"]))
    assert result.summary["data_fingerprint"] == _data(lab, plain).prepared.fingerprint
    assert "BPE dropout of 0.5" in str(result.summary)
    assert json.loads((tmp_path / "model/tokenizer.json").read_text())["model"]["dropout"] is None

    model, theirs = load_model(tmp_path / "model", "causal"), AutoTokenizer.from_pretrained(dropping)
    first, second = (evaluate(model, t, "causal", load(lab.pairs)) for t in (theirs, load_tokenizer(plain)))
    assert first.results[0].log_probs == second.results[0].log_probs
    assert theirs.backend_tokenizer.model.dropout == 0.5
    assert load_tokenizer(dropping)(lab.lines[:20]) == load_tokenizer(plain)(lab.lines[:20])


def test_a_run_of_the_first_release_still_knows_its_tokenizer_with_dropout(lab, folders):
    given = Pretrained(path=str(folders[1])).folder(None, lab.cache)
    assert '"dropout": 0.5' in (given / "tokenizer.json").read_text()
    assert _data(lab, folders[1], "data.rules=1").prepared.tokenizer_fingerprint == tokenizer_fingerprint(given)


def test_a_revision_chooses_the_tokenizer_and_its_commit_is_recorded(lab, folders, tmp_path, monkeypatch):
    from huggingface_hub import constants

    repository = tmp_path / "models--me--words"
    (repository / "refs").mkdir(parents=True)
    for revision, commit in [("main", "a" * 40), ("v1", "b" * 40)]:
        (repository / "refs" / revision).write_text(commit)
        tokenizer = AutoTokenizer.from_pretrained(folders[0])
        tokenizer.add_tokens([f"<{revision}>"])
        tokenizer.save_pretrained(repository / "snapshots" / commit)
        (repository / "snapshots" / commit / "config.json").write_text("{}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for revision, commit in [("null", "a" * 40), ("v1", "b" * 40)]:
        data = _data(lab, "me/words", f"tokenizer.revision={revision}")
        assert data.facts()["tokenizer_commit"] == commit
        assert ("<v1>" in data.loaded_tokenizer.get_vocab()) == (revision == "v1")
    with pytest.raises(UserError, match=r"tokenizer\.revision applies"):
        Pretrained(path=str(folders[0]), revision="v1")
