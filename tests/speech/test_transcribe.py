"""`transcribe` as a function, on an untrained model. test_commands.py checks what a trained one writes."""

import json
from pathlib import Path

import pytest

from babylm import load_config
from babylm.errors import UserError
from babylm.speech.symbols import SPECIAL_SYMBOLS
from babylm.speech.transcribe import transcribe
from babylm.speech.translator import Translator
from babylm.speech.vocabulary import Vocabulary
from tests.speech.toy import WORDS, tiny_model, write_lines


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
