import json

import numpy as np
import pytest
from scipy.stats import binomtest

from babylm.evaluation.results import Evaluation, TaskResult, accuracy, credit, print_evaluation
from tests.evaluation.support import PAIRS, load, write_all_tasks, write_pairs

RIGHT, WRONG, TIE = [-1.0, -2.0], [-2.0, -1.0], [-1.0, -1.0]


@pytest.mark.parametrize(
    ("log_probs", "expected"), [(RIGHT, 1), (WRONG, 0), (TIE, 1 / 2), ([0, -1, 0, 0], 1 / 3), ([-1, 0, 0], 0)]
)
def test_a_tie_counts_as_its_expected_share(log_probs, expected):
    assert credit(log_probs) == expected


@pytest.mark.parametrize(("right", "total"), [(0, 10), (7, 10), (10, 10), (130, 200)])
def test_equal_weights_give_wilsons_interval(right, total):
    found = accuracy([RIGHT] * right + [WRONG] * (total - right), [1] * total)
    expected = binomtest(right, total).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx((100 * expected.low, 100 * expected.high), abs=1e-9)


def test_the_interval_covers_the_truth_when_subtasks_differ_in_size():
    chance, weights = np.repeat([0.6, 0.7], [20, 200]), [1 / 40] * 20 + [1 / 400] * 200
    draws = np.random.default_rng(0).random((600, 220)) < chance
    intervals = [accuracy([RIGHT if hit else WRONG for hit in draw], weights) for draw in draws]
    assert 0.92 < np.mean([found.low < 65 < found.high for found in intervals]) < 0.98


def test_the_files_hold_the_mean_over_subtasks_and_each_items_part_in_it(tmp_path):
    write_pairs(tmp_path / "mine/a.jsonl", PAIRS[:1])
    write_pairs(tmp_path / "mine/b.jsonl", PAIRS[:2])
    (task,) = load(tmp_path / "mine")
    Evaluation("mlm", [TaskResult(task, [RIGHT, WRONG, TIE])]).write(tmp_path / "out")
    assert json.loads((tmp_path / "out/scores.json").read_text()) == {"mine": (100 + 25) / 2}
    last = json.loads((tmp_path / "out/items.jsonl").read_text().splitlines()[-1])
    place = {"task": "mine", "file": "b.jsonl", "line": 1, "subtask": "b"}
    assert last == {**place, "log_probs": TIE, "correct": 0.5, "weight": 0.25, "sentences": list(PAIRS[1])}
    details = json.loads((tmp_path / "out/details.json").read_text())["tasks"]["mine"]
    assert (details["folder"], details["fingerprint"], details["backend"]) == ("mine", task.fingerprint, "mlm")
    assert (details["ties"], details["subtasks"]["b"]["score"]) == (1, 25)
    assert load(tmp_path) == [task]


def second_wins(tasks):
    scores = [[[-abs(k - 1) for k in range(len(item.sentences))] for item in task.items] for task in tasks]
    return Evaluation("causal", [TaskResult(*pair) for pair in zip(tasks, scores, strict=True)])


def test_predictions_have_the_challenges_paths_keys_and_texts(tmp_path):
    second_wins(load(write_all_tasks(tmp_path / "data"))).write(tmp_path, model_name="mine", revision="chck_1M")
    for path, key, text in [
        ("blimp/blimp_fast", "number", "The cats sleeps."),
        ("blimp/supplement_fast", "turns", "A: Hi?\nB: Ten."),
        ("entity_tracking/entity_tracking_fast", "regular_2_ops", "a map."),
        ("comps/comps", "base", "A rock can fly."),
        ("global_piqa_parallel/global_piqa_parallel", "towel", " swim."),
    ]:
        file = tmp_path / "results/mine/chck_1M/zero_shot/causal" / path / "predictions.json"
        assert json.loads(file.read_text())[key]["predictions"][0] == {"id": f"{key}_0", "pred": text}


def test_no_output_holds_the_text_of_ewok(tmp_path, capsys):
    evaluation = second_wins(load(write_all_tasks(tmp_path / "data")))
    evaluation.write(tmp_path / "out")
    print_evaluation(evaluation)
    outputs = [capsys.readouterr().out, *(file.read_text() for file in (tmp_path / "out").rglob("*.json*"))]
    assert "ewok" in outputs[0] and not any("Zib" in output for output in outputs)


def test_predictions_do_not_give_ties_to_the_right_candidate(tmp_path):
    (task,) = load(write_pairs(tmp_path / "blimp_fast/a.jsonl", [("good", "bad")] * 400).parent)
    Evaluation("causal", [TaskResult(task, [TIE] * 400)]).write(tmp_path)
    assert 160 < next(tmp_path.rglob("predictions.json")).read_text().count('"good"') < 240


def test_the_table_shows_phenomena_as_text_and_says_that_rtd_does_not_compare(tmp_path, capsys):
    write_pairs(tmp_path / "mine/a.jsonl", PAIRS[:1], linguistics_term="[red]\x1b[2J")
    write_pairs(tmp_path / "mine/b.jsonl", PAIRS[:1], linguistics_term="binding")
    print_evaluation(Evaluation("rtd", [TaskResult(load(tmp_path)[0], [RIGHT, TIE])]))
    printed = capsys.readouterr().out
    rows = [line.split() for line in printed.splitlines()]
    # Wilson's lower bound for one success in one trial is 1 / (1 + 1.96²).
    assert ["[red]\\x1b[2J", "100.00", "20.7", "to", "100.0", "1", "0"] in rows
    assert ["mine", "75.00"] in [row[:2] for row in rows]
    assert "not comparable" in printed
