"""What was measured otherwise gets no difference and no bold, and every table says what else differs."""

import pytest

from babylm import load_config
from babylm.report import report
from babylm.reporting.comparability import obstacle
from tests.reporting.simulated import save, simulated

BITS, MASKED = "valid/bits_per_byte", "valid/masked_loss"
EARLIER = {"valid_fingerprint": "all", "valid_is_sampled": True}
NOW = EARLIER | {"valid_sample_fingerprint": "some"}
OTHER_TOKENS = {"tokenizer_fingerprint": "other"}
WHOLE = {"valid_fingerprint": "all", "valid_is_sampled": False}


@pytest.mark.parametrize(
    "metric, one, other, config, compares",
    [
        (BITS, NOW, NOW | OTHER_TOKENS, {"data.max_seq_len": 64}, True),
        (BITS, NOW, NOW | {"valid_sample_fingerprint": "more"}, {}, False),
        (BITS, NOW, NOW, {"packing.bos": False}, False),
        (BITS, EARLIER, EARLIER, {"optimizer.lr": 1}, True),
        (BITS, EARLIER, EARLIER | OTHER_TOKENS, {}, False),
        (BITS, EARLIER, EARLIER, {"data.max_seq_len": 64}, False),
        (BITS, EARLIER, NOW, {}, False),
        (BITS, WHOLE, WHOLE | OTHER_TOKENS | {"valid_sample_fingerprint": "all"}, {}, True),
        (MASKED, NOW, NOW, {"data.max_seq_len": 64}, False),
    ],
)
def test_validation_is_compared_on_one_sample_and_one_set_of_masks_only(metric, one, other, config, compares):
    assert (obstacle(metric, simulated(1, one), simulated(1, other, config)) is None) == compares


def scored(seed, backend, value, config=None, **facts):
    on = {"demo": {"folder": "pairs", "fingerprint": "pairs", "backend": backend}}
    return simulated(seed, {"eval/demo": value, "evaluation": on, **facts}, config)


def written(folder, *runs):
    comparison = report(load_config("report", [f"runs={save(folder, *runs)}"]))
    return comparison, {file.name: file.read_text() for file in folder.glob("*.*") if file.is_file()}


def test_seeds_under_different_scorers_get_no_mean(tmp_path):
    comparison, files = written(tmp_path, scored(1, "causal", 60.0), scored(2, "mntp", 70.0))
    assert [result.mean for result in comparison.results] == [None]
    assert not any("65.0" in files[name] for name in ("table.md", "table.tex", "results.csv"))


def test_scorers_may_differ_only_with_the_objective(tmp_path):
    runs = [scored(1, "causal", 60.0), scored(1, "mlm", 70.0, {"optimizer.lr": 0.1})]
    comparison, files = written(tmp_path, *runs)
    assert comparison.results[1].difference is None and "**" not in files["table.md"]
    assert obstacle("eval/demo", runs[0], scored(1, "mlm", 70.0, {"objective._target_": "Mlm"})) is None


def test_every_table_shows_that_the_budgets_differ(tmp_path):
    _, files = written(tmp_path, scored(1, "mlm", 60.0), scored(1, "mlm", 70.0, {"optimizer.lr": 0.1}, words_seen=500))
    for name in [f"{stem}.{kind}" for stem in ("table", "results") for kind in ("md", "csv", "tex")]:
        shown = [line for line in files[name].splitlines() if not line.startswith("%")]
        assert "from 500 to 2,000 words seen" in " ".join(shown), name
