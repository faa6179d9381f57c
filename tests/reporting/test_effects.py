import csv
from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as models
from statsmodels.stats.anova import AnovaRM

from babylm import load_config
from babylm.files import write_json
from babylm.report import report
from babylm.reporting.comparison import compare
from tests.reporting import simulated as made
from tests.reporting.simulated import simulated

pytestmark = pytest.mark.slow

KEYS = {"choices.filter": ["none", "pattern"], "choices.transform": ["even_odd", "marker"]}


def crossed(rng, sizes=(0, 0, 0), metrics=("eval/demo",)):
    runs, luck = [], rng.normal(size=5)
    for (a, one), (b, other), seed in product(*map(enumerate, KEYS.values()), range(1, 5)):
        mean = 60 + luck[seed] + np.dot(sizes, [a, b, a * b])
        runs.append(
            simulated(seed, {m: mean + rng.normal() for m in metrics}, dict(zip(KEYS, (one, other), strict=True)))
        )
    return runs


def reported(folder, *settings):
    return report(load_config("report", [f"runs={folder}", *settings]))


def cells(folder):
    lines = [line for line in (folder / "table.md").read_text().splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[:1] + lines[2:]]


def test_effects_and_their_intervals_are_those_of_statsmodels(tmp_path):
    reported(made.save(tmp_path, *crossed(np.random.default_rng(0), (9, 1, -4))))
    runs, effects = pd.read_csv(tmp_path / "runs.csv"), pd.read_csv(tmp_path / "effects.csv").set_index("term")
    assert list(runs) == ["run", "seed", "filter", "transform", "metric", "value"] and len(runs) == 16
    table = AnovaRM(runs, "value", "seed", ["filter", "transform"]).fit().anova_table
    coded = runs.assign(a=(runs["filter"] == "pattern") - 0.5, b=(runs["transform"] == "marker") - 0.5)
    fit = models.ols("value ~ a * b", coded).fit().params
    for term, name in [("filter", "a"), ("transform", "b"), ("filter:transform", "a:b")]:
        own = effects.loc[term]
        assert (own.estimate, own.p) == pytest.approx((fit[name], table.loc[term, "Pr > F"]))
        # F is the square of t, and 3.182446 is t's 97.5th percentile at three degrees of freedom.
        half = 3.182446 * abs(fit[name]) / table.loc[term, "F Value"] ** 0.5
        assert (own.low, own.high) == pytest.approx((fit[name] - half, fit[name] + half), abs=1e-4)
    assert cells(tmp_path)[0] == ["filter", "transform", "Seeds", "Demo"]


def test_at_most_six_percent_of_sweeps_without_an_effect_claim_one():
    rng = np.random.default_rng(0)
    reports = (compare(crossed(rng, metrics=("eval/demo", "valid/loss"))) for _ in range(1000))
    claims = sum(any(own.distinguishable for own in [*each.results, *each.effects]) for each in reports)
    assert 0 < claims <= 60


@pytest.fixture
def sweep(tmp_path):
    for (option, gain), (seed, luck) in product([("none", 0), ("pattern", -9)], enumerate([0, 1, 3], 1)):
        blimp = 70 + gain + luck + gain * seed / 99
        parts = {"binding": blimp + 5, "ellipsis": 40 + luck - gain * (seed - 2)}
        scores = [("blimp", blimp, parts), ("demo", 60 + luck * (1 + gain / 9) ** 2, {})]
        run = simulated(seed, {"valid/bits_per_byte": 2 + seed * gain / 99}, {"choices.filter": option})
        common = {"folder": "sets", "backend": "mlm", "chance": 50.0, "by_training": True}
        listed = [{"name": n, "score": x, "fingerprint": n, "phenomena": own} | common for n, x, own in scores]
        write_json(
            made.save(tmp_path, run) / run.name / "scores/figures.json", {"format_version": 2, "figures": listed}
        )
    return tmp_path


def test_only_the_declared_metrics_are_tested_and_corrected_for(sweep):
    everything, declared = reported(sweep), reported(sweep, "metrics=[blimp/binding]")
    assert (everything.tests, declared.tests) == (3, 1)
    (result,) = (result for result in declared.results if result.adjusted_p is not None)
    assert result.adjusted_p == result.difference.estimate.p
    assert cells(sweep)[0][2:] == ["BLiMP: binding"] and cells(sweep)[2][2].endswith("*")


def test_the_keys_of_the_table(sweep):
    reported(sweep)
    assert cells(sweep)[0] == ["Setting", "Seeds", "BLiMP", "Demo", "Bits per byte"]
    assert cells(sweep)[-1] == ["Chance", "", "50.00", "50.00", ""]
    settings = ["metrics=[blimp,demo]", "names={demo:Gaps}", "decimals=1", "spread=sd", "mean=true", "chance=false"]
    reported(sweep, *settings)
    assert cells(sweep)[:2] == [
        ["Setting", "Seeds", "BLiMP", "Gaps", "Mean"],
        ["filter=none", "3", "**71.3 ± 1.5**", "**61.3 ± 1.5**", "**66.3 ± 1.5**"],
    ]
    assert len(cells(sweep)) == 3
    reported(sweep, "metrics=blimp", "by_phenomenon=true")
    assert cells(sweep)[0][2:] == ["BLiMP", "BLiMP: binding", "BLiMP: ellipsis"]


def test_labels_stay_short(tmp_path):
    values = [f"/a/long/way/down/to/the/corpus/{name}" for name in ("one", "two")] + [r"\b(what|who|whom|which|why)\b"]
    reported(
        made.save(tmp_path, *(simulated(1, {"eval/demo": 50.0}, {"note": v}, str(n)) for n, v in enumerate(values)))
    )
    labels = [row["setting"] for row in csv.DictReader((tmp_path / "table.csv").open())]
    assert len(set(labels)) == 3 and max(map(len, labels)) <= 25
