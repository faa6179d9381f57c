import numpy as np
import pytest
from scipy import stats

from babylm.errors import UserError
from babylm.reporting.comparison import compare
from tests.reporting.simulated import AMLM, seeds, simulated

ORDER = {"masking": ["standard"]}
METRICS = ["eval/demo", "valid/bits_per_byte", "valid/masked_loss", "train/loss"]


def labels(runs, **options):
    return [setting.label for setting in compare(runs, **{"order": ORDER, **options}).settings]


def verdict(before, after, metric="eval/demo"):
    comparison = compare(seeds(before, metric=metric) + seeds(after, AMLM, metric), order=ORDER)
    return comparison.results[1].verdict, *comparison.conclusions()


def test_a_group_option_is_one_setting_whatever_keys_it_brings():
    assert labels(seeds([1, 2], AMLM) + seeds([1, 2])) == ["masking=standard", "masking=amlm"]


def test_a_key_that_varies_within_an_option_is_a_setting_too():
    runs = seeds([1]) + seeds([1], AMLM | {"masking.amlm_lambda": 0.15}) + seeds([1], AMLM)
    assert labels(runs) == ["masking=standard", *(f"masking=amlm masking.amlm_lambda={x}" for x in (0.15, 0.2))]


def test_an_experiment_is_one_setting_across_groups():
    recipe = AMLM | {"choices.experiment": "strict", "optimizer.lr": 0.1}
    assert labels(seeds([1]) + seeds([1], recipe), baseline=["masking=standard"]) == [
        "experiment=null",
        "experiment=strict",
    ]


def test_where_a_run_went_and_keys_that_follow_the_seed_make_no_setting():
    def incidental(n):
        keys = ["trainer.devices", "data.num_workers", "logger.project", "choices.logger", "data.train"]
        return dict.fromkeys([*keys, "data.sample_seed"], n)

    assert labels([simulated(n, config=incidental(n)) for n in (1, 2)]) == ["all runs"]


def test_a_repeated_run_is_listed_and_not_counted_as_a_seed():
    comparison = compare([*seeds([1, 2]), simulated(2, {"eval/demo": 2}, {"trainer.devices": 2}, name="again")])
    assert len(comparison.results[0].by_seed) == 2
    assert [run.name for run in comparison.left_out] == ["again"]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ([], "masking=standard optimizer.lr=0.001"),
        (["amlm"], "masking=amlm optimizer.lr=0.001"),
        (["masking=amlm", "optimizer.lr=1e-2"], "masking=amlm optimizer.lr=0.01"),
        (["0.01_1/"], "masking=standard optimizer.lr=0.01"),
    ],
)
def test_the_baseline_is_the_first_setting_that_fits(terms, expected):
    runs = [simulated(1, config=group | {"optimizer.lr": lr}) for group in (AMLM, {}) for lr in (0.01, 0.001)]
    assert labels(runs, baseline=terms)[0] == expected


def test_an_unknown_baseline_is_refused_with_the_settings():
    with pytest.raises(UserError, match=r"baseline=span .* masking=standard; masking=amlm"):
        labels(seeds([1]) + seeds([1], AMLM), baseline=["span"])


@pytest.mark.parametrize(
    ("metric", "side"),
    [
        ("eval/demo", "better"),
        ("valid/masked_loss", "worse"),
        ("valid/wer", "worse"),
        ("valid/bleu", "better"),
        ("valid/own", "higher"),
    ],
)
def test_a_steady_rise_under_large_seed_noise_is_found_and_called_by_its_direction(metric, side):
    row, sentence = verdict([50, 70, 60], [51.0, 71.1, 60.9], metric)
    assert row == f"{side}: distinguishable from noise" and f"{side} on {metric}" in sentence


@pytest.mark.parametrize(
    ("before", "after", "row", "sentence"),
    [
        ([50, 52, 51], [53, 50, 52], "not distinguishable from noise", "no difference is distinguishable"),
        ([50], [90], "cannot tell with one seed", "with one seed, the report cannot tell"),
        ([50, 51, 52], [90], "cannot tell with one seed", "with one seed, the report cannot tell"),
        ([50, 52], [60, 62.001], "cannot tell with two seeds", "with two seeds, the report cannot tell"),
        ([50, 52, 54], [60, 62.001], "cannot tell with two seeds", "needs three seeds"),
        ([50, 52], [50, 52], "identical", "identical"),
        ([99, 99], [100, 100], "cannot tell: no spread between seeds", "cannot tell"),
    ],
)
def test_nothing_is_claimed_without_evidence(before, after, row, sentence):
    found = verdict(before, after)
    assert found[0] == row and sentence in found[1]


def test_three_seeds_of_which_two_are_paired_claim_no_win():
    runs = seeds([1, 50, 52]) + seeds([60, 62.001, 99], AMLM, first_seed=2)
    assert compare(runs, order=ORDER).results[1].verdict == "cannot tell with two seeds"


@pytest.mark.parametrize("after", [[51, 53.1, 51.9], [53, 50, 52], [51, 53.1]])
def test_a_conclusion_has_the_size_its_interval_and_the_baselines_figure(after):
    before = [50, 52, 51][: len(after)]
    low, high = stats.ttest_rel(after, before).confidence_interval()
    size = np.mean(after) - np.mean(before)
    assert f"eval/demo {size:+.2f} [{low:+.2f}, {high:+.2f}] (baseline 51.00)" in verdict(before, after)[1]


def test_a_tiny_effect_is_not_rounded_to_nothing():
    sentence = verdict([3, 4, 5], [3.000019, 4.00002, 5.000021], "valid/bits_per_byte")[1]
    assert "+0.000020 [+0.000018, +0.000022] (baseline 4.0000)" in sentence


def test_a_narrow_win_among_many_comparisons_is_only_a_maybe():
    narrow = seeds([50, 50, 50]) + seeds([51.4, 52, 52.6], AMLM)
    others = [run for name in "xyz" for run in seeds([49, 52, 50], {"choices.masking": name})]
    assert compare(narrow, order=ORDER).results[1].distinguishable
    assert compare(narrow + others, order=ORDER).results[1].verdict.startswith("maybe better")


@pytest.mark.parametrize(
    ("others", "metrics", "first_seed"),
    [(1, 1, 0), pytest.param(1, 1, 10, marks=pytest.mark.slow), pytest.param(2, 3, 0, marks=pytest.mark.slow)],
)
def test_without_a_true_difference_about_one_report_in_twenty_claims_one(others, metrics, first_seed):
    random, claims, trials = np.random.default_rng(0), 0, 1500
    for _ in range(trials):
        luck_of_seed = random.normal(size=(20, metrics))
        runs = [
            simulated(
                seed,
                dict(zip(METRICS, (luck_of_seed[seed] + random.normal(size=metrics)).tolist(), strict=False)),
                {"optimizer.lr": setting},
            )
            for setting in range(1 + others)
            for seed in np.arange(3) + first_seed * setting
        ]
        claims += any("That is distinguishable" in sentence for sentence in compare(runs).conclusions())
    print(f"false claims: {claims / trials:.3f}")
    assert 0.025 < claims / trials < 0.067


OTHER_SET = {"evaluation": {"demo": {"fingerprint": "full", "backend": "mlm"}}}
MORE = {"data.max_words": 5}


@pytest.mark.parametrize(
    ("config", "summary", "withheld", "warning"),
    [
        ({"optimizer.lr": 1}, {"words_seen": 2010}, [], None),
        (AMLM, {}, ["train/loss"], None),
        ({"masking.mask_ratio": 0.4}, {}, ["train/loss"], None),
        ({"choices.shuffle": "words"}, {}, ["train/loss"], None),
        ({"choices.objective": "mntp"}, {}, ["train/loss"], None),
        ({"choices.objective": "rtd"}, {}, ["valid/masked_loss", "train/loss"], None),
        (MORE, {"tokenizer_fingerprint": "other"}, ["valid/masked_loss", "train/loss"], "their tokenizer"),
        (MORE, {"text_fingerprint": "other"}, METRICS[1:], "their data"),
        ({"eval_data": "full"}, OTHER_SET, ["eval/demo"], None),
        (
            MORE,
            {"evaluation": {"demo": {"fingerprint": "pairs", "backend": "rtd"}}},
            ["eval/demo"],
            "scorers: mlm, rtd",
        ),
        (MORE, {"steps": 21}, [], "budget: from 20 to 21 steps"),
        (MORE, {"words_seen": 4000}, [], "budget: from 2,000 to 4,000 words"),
        (MORE, {"warnings": ["masking has no effect"]}, [], "2 runs: masking has no effect"),
        (MORE | {"masking.added": None}, {}, [], None),
        ({}, {"task": "speech"}, METRICS, None),
    ],
)
def test_only_figures_of_the_same_thing_are_compared(config, summary, withheld, warning):
    runs = [simulated(seed, dict.fromkeys(METRICS, seed), name=f"base{seed}") for seed in (1, 2)]
    runs += [simulated(seed, dict.fromkeys(METRICS, seed**2) | summary, config) for seed in (1, 2)]
    comparison = compare(runs, baseline=["base1"])
    results = [result for result in comparison.results if result.setting is not comparison.baseline]
    assert [result.metric for result in results if result.difference is None] == withheld
    assert [result.metric for result in results if result.verdict.startswith("not compared: ")] == withheld
    assert [warning in found for found in comparison.warnings] == ([True] if warning else [])


def test_other_training_text_is_compared_on_the_same_validation_text():
    runs = [
        simulated(1, {"valid/bits_per_byte": 2, "text_fingerprint": t}, {"data.train": t, "data.valid": "dev"})
        for t in "ab"
    ]
    assert compare(runs).results[1].difference is not None


def test_seeds_that_measured_different_things_are_not_averaged():
    result = compare([simulated(1, {"eval/demo": 60}), simulated(2, {"eval/demo": 70} | OTHER_SET)]).results[0]
    assert result.mean is None and "among its seeds" in result.verdict


def test_a_metric_that_the_baseline_lacks_is_shown_without_a_difference():
    results = compare(seeds([1, 2]) + seeds([3, 5], AMLM, "valid/masked_loss"), order=ORDER).results
    assert (results[1].mean.value, results[1].difference) == (4, None)


def test_a_figure_that_is_not_finite_and_seeds_without_partners_are_named():
    warnings = compare(seeds([1, 2, float("nan")]) + seeds([1, 2], AMLM), order=ORDER).warnings
    assert "3: eval/demo is nan" in warnings[0] and "seeds 1, 2, and the baseline 1, 2, 3" in warnings[1]


def test_a_run_that_stopped_early_is_named():
    assert "1: a callback ended it early, at step 20." in compare([simulated(1, {"stopped_early": True})]).warnings
