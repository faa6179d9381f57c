import csv
import json

import pytest
import yaml
from omegaconf import OmegaConf
from scipy import stats

from babylm import load_config
from babylm.cli.command import CONF
from babylm.errors import UserError
from babylm.report import report
from babylm.reporting.sweep_report import write_sweep_report
from tests.commands import run
from tests.reporting.pages import Page
from tests.reporting.simulated import AMLM, save, save_items, seeds, simulated

BEFORE, AFTER = [60.0, 64.0, 62.5], [65.0, 69.5, 67.0]


@pytest.fixture
def sweep(tmp_path):
    runs = seeds(BEFORE) + seeds(AFTER, AMLM)
    for each in runs:
        save_items(save(tmp_path / "sweep", each) / each.name, [1, int("amlm" in each.name), 0])
    return tmp_path / "sweep"


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def test_every_output_has_the_paired_difference_and_names_the_runs_left_out(sweep):
    save(sweep / "deeper", *(simulated(7, name=name) for name in ("killed", "damaged")))
    (sweep / "deeper/killed/summary.json").unlink()
    (sweep / "deeper/damaged/summary.json").write_text('{"steps"')
    (sweep / "crashed").mkdir()
    (sweep / "crashed/error.txt").write_text("Traceback (most recent call last):\n  x\nMemoryError: full\n")
    done = run("babylm.report", "runs=sweep", cwd=sweep.parent).succeeded()

    low, high = stats.ttest_rel(AFTER, BEFORE).confidence_interval()
    baseline, amlm = rows(sweep / "results.csv")
    assert (baseline["masking"], baseline["verdict"], amlm["paired_seeds"]) == ("standard", "baseline", "3")
    assert [float(amlm[f"difference{end}"]) for end in ("", "_low", "_high")] == pytest.approx([5, low, high])
    assert [(row["line"], row["correct"]) for row in rows(sweep / "items.csv")] == [("1", "1.0")]

    page = Page(sweep / "report.html")
    assert len(page.plots) == 3 and "words seen" in page.plots[2][1]
    latex = (sweep / "results.tex").read_text().replace("{[}", "[").replace("{]}", "]")
    for text in (done.output, page.text, (sweep / "results.md").read_text(), latex):
        assert f"+5.00 [{low:+.2f}, {high:+.2f}]" in text and "better: distinguishable from noise" in text
        assert "killed, unfinished" in text and "crashed, failed: MemoryError: full" in text
        assert "summary.json is not valid JSON" in text


def test_no_output_claims_a_win_from_two_seeds(tmp_path, capsys):
    write_sweep_report([save(tmp_path, *seeds([60, 64]), *seeds([65, 69.01], AMLM))], baseline=["standard"])
    low, high = stats.ttest_rel([65, 69.01], [60, 64]).confidence_interval()
    texts = [(tmp_path / name).read_text() for name in ("results.md", "results.tex")]
    for text in (capsys.readouterr().out, Page(tmp_path / "report.html").text, *texts):
        assert f"[{low:+.2f}, {high:+.2f}] (baseline 62.00)" in text and "distinguishable" not in text
    assert [rows(tmp_path / "results.csv")[1][key] for key in ("verdict", "p_holm")] == [
        "cannot tell with two seeds",
        "",
    ]


def test_the_output_folder_is_checked_before_any_run_is_read(sweep):
    (sweep / "1/summary.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UserError, match=r"output_dir=.* is a file"):
        write_sweep_report([sweep], sweep / "1/config.yaml/out")


@pytest.mark.parametrize(("arguments", "first"), [([], "amlm"), (["baseline=standard"], "standard")])
def test_the_baseline_is_the_sweeps_first_value_unless_one_is_named(sweep, arguments, first):
    overrides = ["masking='amlm',standard", "seed=range(1,4)", "model=glob(*)", "logger=none"]
    (sweep / "multirun.yaml").write_text(yaml.safe_dump({"hydra": {"overrides": {"task": overrides}}}))
    run("babylm.report", "runs=[sweep,sweep]", "output_dir=out", *arguments, cwd=sweep.parent).succeeded()
    assert rows(sweep.parent / "out" / "results.csv")[0]["masking"] == first
    assert not (sweep / "report.html").exists()


@pytest.mark.parametrize("key, value", [("init_from", "first"), ("distill.teachers", "big"), ("tail_average", 0.2)])
def test_without_a_sweep_the_plain_run_is_the_baseline(tmp_path, key, value):
    save(tmp_path, *seeds([1], {key: value}), *seeds([2], {key: None}))
    comparison = report(load_config("report", [f"runs={tmp_path}"]))
    assert comparison.baseline.label == f"{key}=null"


def test_a_key_set_by_hand_for_one_option_is_named_but_the_options_own_values_are_not(tmp_path):
    muon = {"choices.optimizer": "muon", "optimizer.lr": 0.02}
    own_rate = {"choices.masking": "span", "masking.mask_ratio": 0.45}
    lamb = {"optimizer.lr": OmegaConf.load(CONF / "optimizer" / "lamb.yaml").lr}
    save(tmp_path, *seeds([1], lamb), *seeds([2], muon | own_rate))
    run("babylm.report", "runs=.", cwd=tmp_path).succeeded()
    assert rows(tmp_path / "results.csv")[1]["setting"] == "masking=span optimizer=muon masking.mask_ratio=0.45"


def test_the_users_text_stays_text(tmp_path, capsys):
    own = "=cmd()<script>[bold]{0}$\\x_|\x1b[2J漢"
    runs = [
        simulated(seed, {f"eval/{own}": seed * len(value)}, {"note": value, "run_dir": ""}, name=f"{value}{seed}\udcff")
        for value in ("plain", own)
        for seed in (1, 2)
    ]
    for each in runs:
        save_items(save(tmp_path, each) / each.name, [int(own in each.name)], subtasks=[own], task=own)
    write_sweep_report([tmp_path], baseline=["plain"])

    shown, page = own.replace("\x1b", "\\x1b"), Page(tmp_path / "report.html")
    output = capsys.readouterr().out
    assert f"note={shown}: " in output and "\x1b" not in output
    assert "script" not in page.tags and {shown, f"note={shown}"} <= set(page.texts)
    assert rows(tmp_path / "results.csv")[1]["note"] == rows(tmp_path / "items.csv")[0]["task"] == f"'{shown}"
    assert "<script>" not in (tmp_path / "results.md").read_text(encoding="utf-8")


def test_figures_that_are_not_compared_share_no_plot(tmp_path):
    runs = [
        simulated(1, {"valid/masked_loss": 3, "tokenizer_fingerprint": kind}, {"choices.tokenizer": kind})
        for kind in ("bpe", "morfessor_bpe")
    ]
    write_sweep_report([save(tmp_path, *runs)])
    page = Page(tmp_path / "report.html")
    assert not page.plots and "not compared: different tokenizers" in page.texts


def test_a_runs_own_page_is_never_overwritten(sweep):
    (sweep / "1" / "report.html").write_text("own")
    write_sweep_report([sweep / "1"])
    assert "nothing to compare" in Page(sweep / "1" / "report" / "report.html").text
    with pytest.raises(UserError, match="is a run's folder"):
        write_sweep_report([sweep], sweep / "1")
    assert (sweep / "1" / "report.html").read_text() == "own"


def test_a_folder_without_readable_runs_is_refused_with_the_cause(tmp_path):
    run("babylm.report", "runs=absent", cwd=tmp_path).refused("runs=absent is not a folder")
    with pytest.raises(UserError, match="holds no run"):
        write_sweep_report([tmp_path])
    summary = save(tmp_path, simulated(1)) / "1" / "summary.json"
    summary.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UserError, match="from a newer babylm"):
        write_sweep_report([tmp_path])
    summary.unlink()
    with pytest.raises(UserError, match="no finished run"):
        write_sweep_report([tmp_path])
