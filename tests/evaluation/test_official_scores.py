"""Public models against the log-probabilities that the challenge's own scorer gave them."""

import functools
import json
from dataclasses import replace

import numpy as np
import pytest

from babylm.evaluation.loading import load_scored_model, locate
from babylm.evaluation.scoring import evaluate, score_task
from babylm.evaluation.suite import load_suite
from babylm.evaluation.token_scores import TokenScorer
from babylm.models.cpu import tune_cpu
from tests.evaluation.support import flat_scores, load
from tests.lab import slow_but

GPT2, DISTILBERT = "openai-community/gpt2", "distilbert/distilbert-base-uncased"


@pytest.fixture(scope="module")
def subjects():
    loaded = functools.lru_cache(maxsize=1)(lambda model: load_scored_model(locate(model)))
    yield loaded
    loaded.cache_clear()


def compare(real_data, subjects, model, backend, folder, stride=1):
    """The largest difference of a candidate's score, and the task's score on the compared rows."""
    file = real_data / "eval/official_scores" / f"{model.split('/')[1]}.{backend}.{folder}.jsonl"
    rows = [json.loads(line) for line in file.read_text().splitlines()][::stride]
    (task,) = load(real_data / "eval/fast" / folder)
    items = {(item.path.name, item.line): item for item in task.items}
    task = replace(task, items=[items[row["file"], row["line"]] for row in rows])
    tune_cpu()  # as the command does
    loaded = subjects(model)
    assert loaded.backend == backend
    evaluation = evaluate(loaded.model, loaded.tokenizer, backend, [task])
    official = [value for row in rows for value in row["log_probs"]]
    difference = max(abs(a - b) for a, b in zip(flat_scores(evaluation), official, strict=True))
    return difference, evaluation.scores[task.name]


@pytest.mark.parametrize("folder", ["blimp_fast", "supplement_fast", "entity_tracking_fast"])
def test_gpt2_gets_the_official_values_on_every_twentieth_row(real_data, subjects, folder):
    difference, _ = compare(real_data, subjects, GPT2, "causal", folder, stride=20)
    assert difference < 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "official"),
    [("blimp_fast", 79.60), ("supplement_fast", 58.33), ("entity_tracking_fast", 19.05)],
)
def test_gpt2_gets_the_official_values_on_every_row(real_data, subjects, folder, official):
    difference, score = compare(real_data, subjects, GPT2, "causal", folder)
    assert difference < 0.01
    assert score == pytest.approx(official, abs=0.005)


def test_distilgpt2_gets_the_official_reading_values_on_every_fortieth_word(real_data, subjects):
    file = real_data / "eval/official_scores/distilgpt2.causal.reading.jsonl"
    rows = [json.loads(line) for line in file.read_text().splitlines()][::40]
    (task,) = load_suite(real_data / "eval/reading", real_data)
    scorer = TokenScorer(**vars(subjects("distilbert/distilgpt2")))
    found = score_task(scorer, replace(task, words=task.words[::40], previous=task.previous[::40]))
    for name in ("pred", "prev_pred"):
        ours, official = np.array(found[name], dtype=float), np.array([row[name] for row in rows], dtype=float)
        np.testing.assert_allclose(ours, official, rtol=0, atol=0.001)


@pytest.mark.parametrize("stride", slow_but([40, 10], 40))
def test_distilbert_gets_the_official_values_on_a_sample_of_the_rows(real_data, subjects, stride):
    difference, _ = compare(real_data, subjects, DISTILBERT, "mlm", "blimp_fast", stride)
    assert difference < 0.01
