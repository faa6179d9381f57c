"""`transcribe` as a function, on an untrained model. test_commands.py checks what a trained one writes."""

import json
import shutil
from pathlib import Path

import pytest

from babylm import load_config
from babylm.errors import UserError
from babylm.speech import transcription
from babylm.speech.transcribe import transcribe
from babylm.speech.translator import Translator
from babylm.speech.vocabulary import SPECIAL_SYMBOLS, Vocabulary
from tests.speech.toy import WORDS, tiny_model, write_lines, write_manifest


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = Vocabulary([*SPECIAL_SYMBOLS, *WORDS]).with_tags(["en"])
    model = tiny_model(len(words.symbols), len(words.symbols))
    Translator(model, words, words, ["en"], ["speech", "text"], 8000).save(tmp_path / "model")
    write_lines(tmp_path / "in.txt", ["red green", "", "blue"])
    return load_config("speech.transcribe", ["model_path=model", "input=in.txt", "output_dir=out", "beam=1"])


def test_the_function_returns_the_hypotheses_and_scores_that_it_writes(config):
    first = transcribe(config)
    assert (first.ids, first.scores, first.folder) == (["1", "2", "3"], {}, Path("out"))
    assert list(map(bool, first.hypotheses)) == [True, False, True]
    written = (first.folder / "hypotheses.tsv").read_text().splitlines()[1:]
    assert [line.split("\t")[1] for line in written] == first.hypotheses

    config.references, config.output_dir = write_lines(Path("same.txt"), first.hypotheses).name, "again"
    second = transcribe(config)
    assert second.scores["wer"] == 0 and second.scores == json.loads(Path("again/scores.json").read_text())


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [("input", "???", "input is required"), ("beam", 0, "beam=0"), ("output_dir", "in.txt/out", "in.txt")],
)
def test_the_function_raises_a_mistake_as_a_user_error(config, key, value, cause):
    config[key] = value
    with pytest.raises(UserError, match=cause):
        transcribe(config)


def scored():
    return [line.split("\t")[::2] for line in Path("out/scored.tsv").read_text().splitlines()[1:]]


def test_a_folder_meets_its_references_in_natural_order_and_the_output_shows_it(config, toy):
    names = ["1", "2", "10", "a2", "A10", "b/9", "b/11"]
    Path("clips/b").mkdir(parents=True)
    for name in names:
        shutil.copy(toy / "0.wav", f"clips/{name}.wav")
    config.input, config.references = "clips", write_lines(Path("refs.txt"), [f"of {name}" for name in names]).name
    assert transcribe(config).ids == names
    assert scored() == [[name, f"of {name}"] for name in names]


def test_a_blank_reference_is_named_and_not_scored_and_a_language_has_any_case(config, toy, capsys):
    rows = [["a", toy / "0.wav", "", "EN"], ["b", toy / "1.wav", "green", "En"]]
    config.input = write_manifest(Path("m.tsv"), rows, ["id", "audio", "tgt_text", "tgt_lang"]).name
    assert transcribe(config).ids == ["a", "b"] and scored() == [["b", "green"]]
    assert "not scored: m.tsv, line 2" in capsys.readouterr().err


def test_all_unusable_rows_are_listed_before_any_features(config, toy, monkeypatch):
    monkeypatch.delattr(transcription, "write_features")
    # Take n has 20 + n frames.
    rows = [[n, toy / f"{n}.wav", "cs" if n == 0 else "en"] for n in (5, 6, "gone", 7, 0)]
    config.input = write_manifest(Path("m.tsv"), rows, ["id", "audio", "tgt_lang"]).name
    config.max_source_positions = 25
    with pytest.raises(UserError, match="4 recordings") as error:
        transcribe(config)
    assert all(part in str(error.value) for part in ("has 26 frames", "has 27 frames", "is missing", "tgt_lang cs"))


def test_the_output_folder_is_checked_before_the_model_is_loaded(config):
    config.model_path, config.output_dir = "nowhere", "in.txt/out"
    with pytest.raises(UserError, match="output_dir="):
        transcribe(config)
