"""No figure of the user's own text is read at a position that the model was not trained on."""

import csv

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from babylm import load_config
from babylm.evaluate import evaluate
from babylm.evaluation.loading import load_scored_model, locate
from babylm.models.inputs import window_columns, window_of
from tests.evaluation.support import write_pairs
from tests.lab import slow_but


@given(st.integers(4, 40), st.integers(1, 90), st.booleans())
def test_each_place_is_read_in_a_window_with_its_neighbours(window, more, causal):
    length = window + more
    columns, places = window_columns(length, window), np.arange(length)
    numbers, inside = window_of(places, length, window, causal)
    assert (columns[numbers, inside] == places).all() and columns.max() == length - 1 and not columns[:, 0].any()
    assert (inside >= np.minimum(places, window // (2 if causal else 4))).all()
    assert causal or (window - 1 - inside >= np.minimum(length - 1 - places, (window - 1) // 4)).all()
    as_tensors = window_of(torch.from_numpy(places), length, window, torch.full((length,), causal))
    assert [part.tolist() for part in as_tensors] == [numbers.tolist(), inside.tolist()]


@pytest.fixture(scope="module")
def gpt2(lab, tmp_path_factory):
    return lab.whole(tmp_path_factory.mktemp("gpt2"), "model=gpt2", "objective=clm", "trainer.max_steps=2").run_dir


def scramble_untrained_positions(run):
    loaded = load_scored_model(locate(str(run)))
    with torch.no_grad():
        loaded.model.transformer.wpe.weight[16:].normal_()
    loaded.model.save_pretrained(run / "model")


def test_pairs_surprisals_and_teaching_do_not_depend_on_untrained_positions(lab, gpt2, tmp_path):
    story = " ".join(lab.lines[:6])
    (tmp_path / "story.txt").write_text(story)
    pairs = write_pairs(tmp_path / "pairs.jsonl", [(story, story[::-1])])

    def entries(folder):
        given = [f"model_path={gpt2}", f"eval_data={pairs}", f"surprisal={tmp_path / 'story.txt'}"]
        scored = (
            evaluate(load_config("evaluate", [*given, "word_boundary=false", f"output_dir={folder}"]))
            .results[0]
            .log_probs[0]
        )
        words = [float(row["surprisal"]) for row in csv.DictReader((folder / "surprisal.csv").open())]
        taught = ["objective=clm", "data.max_seq_len=48", f"distill.teachers={gpt2}", "trainer.max_steps=1"]
        return scored, words, lab.fit(folder / "student", *taught)[1][0]["train/teacher_kl"]

    before = entries(tmp_path / "before")
    scramble_untrained_positions(gpt2)
    assert entries(tmp_path / "after") == before
    # Each token is scored once, with much the same context.
    assert before[0][0] == pytest.approx(-sum(before[1]), rel=0.01)


@pytest.mark.parametrize("model", slow_but(["tiny", "rotary_tiny"], "rotary_tiny"))
def test_a_stage_with_shorter_rows_keeps_its_parents_length(lab, tmp_path, model):
    usual = [f"model={model}", "trainer.max_steps=1"]
    parent = lab.whole(tmp_path / "parent", *usual, "data.max_seq_len=32").run_dir
    stage = lab.whole(tmp_path / "stage", *usual, f"init_from={parent}").run_dir
    assert load_scored_model(locate(str(stage))).model.config.trained_length == 32
