"""Rows and paths that training cannot use."""

import json

import pytest

from babylm import load_config
from babylm.console import cautions, keeping_cautions
from babylm.errors import UserError
from babylm.speech.train import train
from tests.speech.toy import HEADER, TINY, load, write_lines, write_manifest, write_pair


@pytest.fixture
def untidy(tmp_path, toy):
    targets = [("rot", "de"), ("grün", "DE"), (" ", "de"), ("schwarz", "De")]
    rows = [[n, toy / f"{n}.wav", 1, text, "", language] for n, (text, language) in enumerate(targets)]
    return write_manifest(tmp_path / "m.tsv", rows)


def test_a_blank_target_is_left_out_and_named_also_from_a_warm_cache(tmp_path, untidy):
    for _ in range(2):
        with keeping_cautions():
            data, _ = load(tmp_path, train=["m.tsv"], valid=["m.tsv"])
            assert cautions() == [f"going on without 1 row with a blank tgt_text: {untidy}, line 4"]
        assert len(data.speech[0].rows) == 3 and data.references == [["rot", "grün", "schwarz"]]
        assert data.left_out == {"a blank tgt_text": 2}


def test_a_language_has_one_tag_however_it_is_spelt(tmp_path, untidy):
    write_pair(tmp_path / "text", "en-dE", ["red"], ["rot"])
    data, _ = load(tmp_path, train=["m.tsv"], langpairs=["en-dE"])
    assert data.languages == ["de"] and {*data.speech[0].tags, *data.text[0].tags} == set(data.target.tag_ids)
    dictionary = write_lines(tmp_path / "dict.txt", ["rot 1", "<lang:DE> 1"])
    assert load(tmp_path, train=["m.tsv"], tgt_dict=str(dictionary))[0].target.tag_ids == [5]


def test_a_run_of_the_first_rules_continues_on_its_rows_and_tags(tmp_path, untidy):
    keys = [f"model.{key}={value}" for key, value in TINY.items()]
    keys += [f"data.train={untidy}", f"cache_dir={tmp_path}/cache", f"run_dir={tmp_path}/run", "logger=none"]
    keys += ["trainer.max_steps=2"]
    first = train(load_config("speech.train", [*keys, "data.rules=1"])).summary
    (tmp_path / "run/summary.json").unlink()
    again = train(load_config("speech.train", keys)).summary
    assert again["data_fingerprint"] == first["data_fingerprint"]
    assert json.loads((tmp_path / "run/model/speech_config.json").read_text())["languages"] == ["de", "DE", "De"]
    assert len(load(tmp_path, train=["m.tsv"], rules=1)[0].speech[0].rows) == 4


def test_bad_audio_in_any_manifest_is_listed_before_any_features(tmp_path, toy):
    write_manifest(tmp_path / "v.tsv", [["x", "gone.wav", 1, "red"], ["y", toy / "0.wav", 1, "red"]], HEADER[:4])
    keys = {"train": [toy / "test.tsv"], "valid": ["v.tsv"]}
    with pytest.raises(UserError, match=r"v\.tsv, line 2.*is missing"):
        load(tmp_path, **keys)
    assert not list(tmp_path.glob("cache/**/frames.f16"))
    for _ in range(2):
        with keeping_cautions():
            load(tmp_path, **keys, skip_bad_audio=True)
            assert cautions() == [
                f"going on without 1 recording: {tmp_path}/v.tsv, line 2: {tmp_path}/gone.wav is missing"
            ]


@pytest.mark.parametrize(
    ("entry", "key"),
    [
        ("vocab_filename: gone", "vocab_filename"),
        ("src_vocab_filename: gone", "src_vocab_filename"),
        ("audio_root: gone", "audio_root"),
        ("bpe_tokenizer: {bpe: sentencepiece, sentencepiece_model: gone}", "bpe_tokenizer.sentencepiece_model"),
    ],
)
def test_a_dead_path_in_a_data_config_is_named_with_its_file_and_key(tmp_path, untidy, entry, key):
    file = write_lines(tmp_path / "config.yaml", [entry])
    with pytest.raises(UserError, match=f"{file}: {key} names {tmp_path}/gone"):
        load(tmp_path, train=["m.tsv"], config_yaml=str(file))
