import csv
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

from babylm import load_config
from babylm.errors import UserError
from babylm.evaluate import evaluate
from babylm.report import report
from babylm.reporting import plots, statistics
from babylm.reporting.comparability import obstacle
from babylm.reporting.comparison import compare
from babylm.reporting.paper_table import paper_table
from babylm.reporting.sweep_plots import sweep_plots
from babylm.reporting.sweep_report import headlines
from babylm.reporting.tables import Table, as_latex
from tests.evaluation.support import PAIRS, save, small_model, write_all_tasks
from tests.reporting import simulated as made
from tests.reporting.pages import Page
from tests.reporting.simulated import AMLM, seeds, simulated

pytestmark = pytest.mark.slow

BEFORE, AFTER = [60, 62, 61], [63, 62.5, 64]


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def reported(folder, *settings):
    return report(load_config("report", [f"runs={folder}", *settings]))


def test_the_table_has_means_intervals_short_names_and_the_best_in_every_form(tmp_path):
    made.save(tmp_path, *seeds(BEFORE), *seeds(AFTER, AMLM))
    reported(tmp_path, "names={standard:MLM,amlm:'A&B_1'}")
    half = stats.sem(AFTER) * stats.t.ppf(0.975, 2)
    assert f"| A&amp;B_1 | 3 | **63.17 ± {half:.2f}** |" in (text := (tmp_path / "table.md").read_text())
    assert "| MLM | 3 | 61.00 ±" in text and "MLM is masking=standard." in text
    assert rf"A\&B\_1 & 3 & \textbf{{63.17 $\pm$ {half:.2f}}} \\" in (tmp_path / "table.tex").read_text()
    base, best = rows(tmp_path / "table.csv")
    assert (base["eval/demo mark"], best["eval/demo mark"]) == ("", "best")
    assert float(best["eval/demo interval"]) == pytest.approx(half)
    names = {f"eval-demo-{kind}.{form}" for kind in ("means", "difference", "curve") for form in ("pdf", "svg")}
    assert {path.name for path in tmp_path.glob("figures/e*")} == names
    pdf = (tmp_path / "figures/eval-demo-curve.pdf").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) / 72 * 2.54 == pytest.approx(7.7, abs=0.01)
    assert b"/Type3" not in pdf
    for setting, message in [
        ("names={span:S}", "names: span fits no finished run"),
        ("metrics=glue", "no run has glue"),
    ]:
        with pytest.raises(UserError, match=message):
            reported(tmp_path, setting)


def test_the_lowest_loss_is_best_and_one_under_another_tokenizer_is_marked_instead():
    runs = [
        simulated(1, {"valid/masked_loss": loss, "tokenizer_fingerprint": tokens}, {"note": note})
        for note, loss, tokens in [("a", 3, "one"), ("b", 2, "one"), ("c", 1, "other")]
    ]
    table = paper_table(compare(runs), []).as_table()
    assert [row[2] for row in table.rows] == ["3.0000", "2.0000", "1.0000†"] and table.bold == {(1, 2)}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles_whatever_the_names(tmp_path):
    table = Table(["a_b", "é 漢 ð"], [[r"[x] 50% \ ^~#$&{}<|>", "-1.00 ± 2.00†"]], right=(1,), bold={(0, 1)})
    (tmp_path / "table.tex").write_text(as_latex(table, ["a note\nof two lines"]), encoding="utf-8")
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", paper], cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0, done.stdout


def test_a_scored_model_is_a_further_row_and_real_sentences_are_shown_but_never_ewoks(tmp_path):
    data, sweep, results = write_all_tasks(tmp_path / "data"), tmp_path / "sweep", {}
    for kind in ("gpt2", "llama"):
        settings = [f"model_path={save(tmp_path / kind, small_model(kind, 'causal'))}", f"eval_data={data}"]
        results[kind] = evaluate(
            load_config("evaluate", [*settings, "tasks=[blimp,ewok]", f"output_dir={tmp_path / 'scored' / kind}"])
        )
        summary = {f"eval/{task}": score for task, score in results[kind].scores.items()}
        made.save(sweep, simulated(1, summary | {"evaluation": results[kind].provenance}, {"note": kind}, kind))
        shutil.copytree(results[kind].folder, sweep / kind / "evaluation")
    details = json.loads((file := tmp_path / "scored/llama/details.json").read_text())
    details["tasks"]["blimp"]["fingerprint"] = "of other items"
    file.write_text(json.dumps(details))
    reported(sweep, f"models={tmp_path / 'scored'}")

    *_, same, other = rows(sweep / "table.csv")
    assert (same["setting"], same["seeds"], float(same["eval/blimp"])) == ("gpt2", "", results["gpt2"].scores["blimp"])
    assert other["eval/blimp mark"] == "not comparable" != same["eval/blimp mark"]
    before, after = ([good - bad for good, bad in results[kind].results[0].log_probs] for kind in results)
    flipped = {pair: new - old for pair, old, new in zip(PAIRS, before, after, strict=True) if old * new < 0}
    shown = {
        (row["right"], row["wrong"]): float(row["margin"]) - float(row["baseline_margin"])
        for row in rows(sweep / "sentences.csv")
    }
    assert flipped and shown == pytest.approx(flipped) and next(iter(shown))[0] in Page(sweep / "report.html").texts
    assert not any(b"Zib" in file.read_bytes() for file in sweep.rglob("*") if file.is_file())
    with pytest.raises(UserError, match="holds no scores"):
        reported(sweep, f"models={data}")


def test_curves_have_bands_over_seeds_and_a_swept_number_has_its_best_marked(tmp_path, monkeypatch):
    scores = {0.001: [50, 51, 52], 0.01: AFTER, 0.1: BEFORE}
    runs = [run for rate, own in scores.items() for run in seeds(own, {"optimizer.lr": rate})]
    monkeypatch.chdir(made.save(tmp_path, *runs))
    asked, bands = [], plots.bands
    monkeypatch.setattr(plots, "bands", lambda lines, *labels: asked.extend(lines) or bands(lines, *labels))
    drawn = {plot.name: plot.drawn.svg for plot in sweep_plots(compare(runs))}
    texts = [text.text for text in ElementTree.fromstring(drawn["eval-demo-by-optimizer-lr"]).findall(".//{*}text")]
    assert {"best mean, at 0.01", "optimizer.lr", "0.001", "0.1"} <= set(texts)
    end = asked[1].points[2000]
    assert (end.low, end.high) == pytest.approx(stats.ttest_1samp(AFTER, 0).confidence_interval())
    # In grey, the dashes tell three curves apart.
    assert len(set(re.findall(rb"stroke-dasharray: [\d.,]+", drawn["eval-demo-curve"]))) == 2


def test_the_headline_gives_the_effect_and_as_many_seeds_as_find_it_four_times_in_five():
    (line,) = headlines(compare(seeds(BEFORE) + seeds(AFTER, AMLM), baseline=["standard"]))
    assert line.startswith("masking=amlm changes eval/demo by +2.17 [") and "from the 61.00 of masking=standard" in line
    needed, gaps = int(re.search(r"about (\d+) seeds", line)[1]), np.subtract(AFTER, BEFORE)

    def power(count):
        draws = np.random.default_rng(0).normal(gaps.mean(), gaps.std(ddof=1), (20_000, count))
        return np.mean(stats.ttest_1samp(draws, 0, axis=1).pvalue < 0.05)

    assert power(needed - 1) < 0.8 <= power(needed)
    sides = [dict(enumerate(values)) for values in (AFTER, BEFORE)]
    assert statistics.seeds_needed(*sides, 10, 200) > needed
    assert "200 seeds would not settle" in next(headlines(compare(seeds(BEFORE) + seeds([61, 61, 61.1], AMLM))))
    assert "more than the noise" in next(headlines(compare(seeds(BEFORE) + seeds([70, 72.1, 71], AMLM))))


def test_a_teacher_for_each_seed_is_one_setting_and_teachers_for_all_seeds_are_one_each():
    own = [simulated(n, {"eval/demo": n}, {"distill.teachers": f"big2/seed-{n}"}) for n in (1, 2, 3)]
    assert [len(setting.runs) for setting in compare(own).settings] == [3]
    fixed = [simulated(n, {"eval/demo": n}, {"distill.teachers": f"seed-{k}"}) for n in (1, 2) for k in (1, 2)]
    assert [setting.label for setting in compare(fixed).settings] == [
        "distill.teachers=seed-1",
        "distill.teachers=seed-2",
    ]


@pytest.mark.parametrize(("tokens", "sampled"), [(1500, True), (99_999, False)])
def test_tokenizers_are_compared_on_one_sample_of_the_validation_text(lab, tokens, sampled):
    runs = [
        simulated(1, lab.data(f"tokenizer={kind}", f"validation.max_tokens={tokens}").facts(), {"note": kind})
        for kind in ("bpe", "char")
    ]
    assert runs[0].summary["valid_is_sampled"] == sampled and obstacle("valid/bits_per_byte", *runs) is None
