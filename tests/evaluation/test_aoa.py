import math

import numpy as np
import pytest

from babylm.corpus.reading import ReadOptions
from babylm.errors import UserError
from babylm.evaluation.aoa import AoaResult, child_age, model_age, read_aoa
from babylm.evaluation.scoring import score_task
from babylm.evaluation.token_scores import TokenScorer
from babylm.models.heads import GPT_BERT
from benchmarks.plain_human import completion_surprisal
from tests.evaluation.made_up import shares, write_aoa
from tests.evaluation.support import byte_tokenizer, small_model

MILLIONS = [*range(1, 10), *range(10, 101, 10)]
MONTHS = {f"word{index}": 18 + index for index in range(10)}


def curve(midpoint):
    """From chance, 9, down to 3, and halfway at 10 ** midpoint words."""
    return [9 - 6 / (1 + math.exp(-12 * (math.log10(m * 1e6 + 1) - midpoint))) for m in MILLIONS]


def result(tmp_path, midpoints):
    curves = dict(zip(MONTHS, map(curve, midpoints), strict=True))
    stages = {
        f"chck_{m}M": {
            "surprisals": {w: [c[i] - 1, c[i] + 1] for w, c in curves.items()},
            "chance": dict.fromkeys(MONTHS, 9),
        }
        for i, m in enumerate(MILLIONS)
    }
    return AoaResult(read_aoa(write_aoa(tmp_path, MONTHS), ReadOptions()), stages)


def test_the_ages_are_where_the_curves_are_halfway():
    words = [m * 10**6 for m in MILLIONS]
    assert child_age(list(shares(21.5).values())) == pytest.approx(21.5, abs=0.01)
    assert model_age(words, curve(6.8), 9) == pytest.approx(6.8, abs=0.01)
    assert child_age(list(shares(40).values())) is None and child_age([0.2, 0.8] + [math.nan] * 13) is None
    # Known from the start, never learnt, and too few points.
    assert model_age(words, curve(5), 9) is model_age(words, [9.5] * 19, 9) is model_age(words[:2], [9, 3], 9) is None


@pytest.mark.parametrize("sign", [1, -1])
def test_a_planted_correlation_is_found(tmp_path, sign):
    midpoints = 7 + sign * np.linspace(-0.4, 0.4, 10) + np.random.default_rng(0).normal(0, 0.1, 10)
    planted = 100 * np.corrcoef(midpoints, list(MONTHS.values()))[0, 1]
    assert 80 < sign * planted < 99
    assert result(tmp_path, midpoints).scores == {"aoa": pytest.approx(planted, abs=0.3)}


def test_without_a_correlation_the_score_is_zero(tmp_path):
    found = result(tmp_path, [6.6, 7.3, 6.9, 7.1, 6.7, 7.4, 6.6, 7.2, 6.8, 7.1])
    assert found.details["words"] == 10 and 0.05 < found.details["r"] < 0.4 and found.scores == {"aoa": 0}


@pytest.mark.parametrize("model_type, backend", [("gpt2", "causal"), ("bert", "mlm"), (GPT_BERT, "mntp")])
def test_a_word_is_scored_as_the_completion_of_each_context(tmp_path, model_type, backend):
    model, tokenizer = small_model(model_type, backend), byte_tokenizer()
    found = score_task(TokenScorer(model, tokenizer, backend), read_aoa(write_aoa(tmp_path), ReadOptions()))
    expected = [
        completion_surprisal(model, tokenizer, backend, text, "dog") for text in ("Look at the", "I want a big")
    ]
    assert found["surprisals"]["dog"] == pytest.approx(expected, abs=1e-3)
    assert found["chance"]["dog"] == pytest.approx(len(" dog") * math.log(260))


@pytest.mark.parametrize(
    "file, change, words",
    [
        ("cdi_childes.json", lambda text: "\n".join(text.splitlines()[:6]), "line 6 is not valid JSON"),
        ("cdi_childes.json", lambda text: text.replace("context", "text"), "'ball' lacks a context"),
        ("cdi_human.csv", lambda text: text.replace(",30", ",31", 1), "no column '30'"),
        ("cdi_human.csv", lambda text: text.replace("dog,0.", "dog,12."), "line 3: a share"),
    ],
)
def test_a_faulty_file_is_named(tmp_path, file, change, words):
    path = write_aoa(tmp_path) / file
    path.write_text(change(path.read_text()))
    with pytest.raises(UserError, match=f"{file}.*{words}"):
        read_aoa(tmp_path, ReadOptions())
