import numpy as np
import pytest
from scipy import stats

from babylm.reporting.comparison import compare
from babylm.reporting.items import compare_items
from babylm.reporting.runs import find_runs
from tests.reporting.simulated import AMLM, save, save_items, seeds


def items_of(root, before, after, **layout):
    for config, answers in (({}, before), (AMLM, after)):
        runs = seeds([100 * np.average(own, weights=layout.get("weights")) for own in answers], config)
        for run, own in zip(runs, answers, strict=True):
            save_items(save(root, run) / run.name, own, **layout)
    return again(root)


def again(root):
    return compare_items(compare(find_runs([root])[0], baseline=["standard"]))


def test_items_are_paired_as_in_a_paired_t_test(tmp_path):
    before, after = [1, 1, 0, 0, 0, 1, 0.5, 0], [1, 0, 1, 1, 1, 1, 1, 0]
    (found,), warnings = items_of(tmp_path, [before], [after])
    low, high = stats.ttest_rel(after, before).confidence_interval()
    assert (found.overall.gained, found.overall.lost, warnings) == (4, 1, [])
    assert (found.overall.difference.low, found.overall.difference.high) == pytest.approx((100 * low, 100 * high))
    assert [item[1] for item, _, _ in found.changed] == [1, 2, 3, 4, 6]


def test_items_are_averaged_over_the_paired_seeds_and_weighted_as_in_the_score(tmp_path):
    before, after = [[0, 1, 1], [1, 1, 0], [0, 0, 0]], [[1, 0, 1], [1, 1, 0]]
    (found,), _ = items_of(tmp_path, before, after, weights=[0.5, 0.25, 0.25], subtasks=["a", "b", "b"])
    assert found.overall.difference.value == 12.5
    assert {name: tally.difference.value for name, tally in found.subtasks.items()} == {"a": 50, "b": -25}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_text(path.read_text()[:-9]), "line 2 is not a scored item"),
        (lambda path: path.write_text(path.read_text().partition("\n")[0]), "different items"),
    ],
)
def test_items_that_cannot_be_paired_cost_a_warning_and_not_the_report(tmp_path, spoil, cause):
    items_of(tmp_path, [[1, 0]], [[1, 1]])
    spoil(tmp_path / "1" / "evaluation" / "items.jsonl")
    found, (warning,) = again(tmp_path)
    assert not found and cause in warning
