"""What the releases stored: version_1 is from commit 8b0686c, and version_2 from 6151721.

An archive has its inputs, its cache, and the runs of the settings in settings.json. Each `*_unfinished` run got SIGTERM
mid-way, and `*_finished` is the same run undisturbed.
"""

import importlib
import json
import shlex
import shutil
import tarfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from babylm import load_config
from babylm.evaluate import evaluate
from babylm.export import export
from babylm.report import report
from tests import commands
from tests.lab import column, read_metrics, read_summary, without_speed

TEXT_RUNS = [(1, "text"), (2, "text"), (2, "rotary")]
RUNS = [*TEXT_RUNS, (2, "child"), (1, "speech"), (2, "speech")]


@pytest.fixture
def settings(version, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"version_{version}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("settings.json").read_text())


def cache_entries():
    return {path: path.stat().st_mtime_ns for path in Path("cache").glob("*/*/manifest.json")}


def call(kind, *arguments):
    return commands.call("babylm.speech.train" if kind == "speech" else "babylm.train", *arguments, cwd=Path.cwd())


def assert_continues(kind, run, *arguments):
    cached, expected = cache_entries(), Path(f"{kind}_finished")
    result = call(kind, *arguments).succeeded()
    assert "Continuing from" in result.stdout and cache_entries() == cached != {}
    # Another CPU rounds otherwise than the one that wrote the archive.
    assert without_speed(run) == [pytest.approx(row, abs=1e-4) for row in without_speed(expected)]
    torch.testing.assert_close(*(load_file(f / "model/model.safetensors") for f in (run, expected)), atol=1e-3, rtol=0)
    assert read_summary(run).keys() >= read_summary(expected).keys()
    # Or its milestones from before and after would count as two runs in a merge.
    if "lineage" in read_summary(expected):
        assert read_summary(run)["lineage"] == read_summary(expected)["lineage"]


@pytest.mark.parametrize("version, kind", RUNS)
def test_an_unfinished_run_continues_to_the_same_figures_from_the_same_cache(settings, kind):
    run = Path(f"{kind}_unfinished")
    assert_continues(kind, run, *settings[kind], f"run_dir={run}")


@pytest.mark.parametrize("version", [2])
def test_a_run_whose_recipe_has_changed_is_refused_with_the_arguments_that_continue_it(settings):
    run = Path("speedrun_unfinished").rename("moved, seed=0")
    stored = (run / "config.yaml").read_bytes()
    refusal = call("speedrun", *settings["speedrun"], "z_loss=0.5", f"run_dir='{run}'")
    refusal.refused("z_loss: 0.0001 -> 0.5")
    assert (run / "config.yaml").read_bytes() == stored
    assert_continues("speedrun", run, *shlex.split(refusal.stderr.partition("give only: ")[2]))


@pytest.mark.parametrize("version", [2])
def test_a_new_key_that_changes_the_model_is_a_difference(settings):
    call("rotary", *settings["rotary"], "model.loops=2", "run_dir=rotary_unfinished").refused("(model.loops: 1 -> 2)")


@pytest.mark.parametrize("version, kind", RUNS)
def test_a_stored_config_repeats_its_run_and_a_finished_run_is_recognised(settings, kind):
    old = Path(f"{kind}_finished")
    stored = (old / "config.yaml").read_bytes()
    again = call(kind, *settings[kind], f"run_dir={old}").succeeded()
    assert "finished already" in again.stdout and (old / "config.yaml").read_bytes() == stored
    call(kind, "--config-dir", old, "--config-name", "config", "run_dir=new").succeeded()
    losses = [column(read_metrics(folder), "train/loss") for folder in (Path("new"), old)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)


@pytest.mark.parametrize("version, kind", [(1, "text"), (1, "speech"), (2, "rotary"), (2, "child")])
def test_an_old_run_and_a_new_one_are_reported_as_seeds_of_one_setting(settings, kind):
    shutil.copytree(f"{kind}_finished", "runs/old")
    call(kind, *settings[kind], "seed=1", "run_dir=runs/new").succeeded()
    (setting,) = report(load_config("report", ["runs=runs"])).settings
    assert [run.name for run in setting.runs] == ["new", "old"]


@pytest.mark.parametrize("version, kind", TEXT_RUNS)
def test_a_checkpoint_is_exported_and_an_export_scored_as_before(settings, kind):
    old = f"{kind}_finished"
    export(load_config("export", [f"checkpoint={old}", "output_dir=again"]))
    weights = (load_file(f"{folder}/model.safetensors") for folder in ("again", f"{old}/model"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    evaluate(load_config("evaluate", [f"model_path={old}", "eval_data=pairs.jsonl", "output_dir=scores"]))
    now, before = (
        [json.loads(line)["log_probs"] for line in Path(folder, "items.jsonl").read_text().splitlines()]
        for folder in ("scores", f"{old}/evaluation")
    )
    torch.testing.assert_close(now, before, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "module, names",
    list(
        {
            "masking.base": "Masker rescale",
            "masking.adaptive": "AdaptiveMasker",
            "masking.noise": "Noise",
            "objectives.base": "Objective",
            "objectives.prediction": "TokenObjective",
            "models.base": "Architecture",
            "models.cpu": "tune_cpu",
            "training.optimizers.recipe": "OptimizerRecipe",
            "training.tracking": "Tracker",
            "data.packing": "Packing",
            "data.shuffling": "Shuffler",
            "data.store": "TokenStore",
            "evaluation.scoring": "evaluate",
            "evaluation.tasks": "load_tasks",
            "cache": "cache_root",
        }.items()
    ),
)
def test_the_documented_names_are_where_they_were(module, names):
    assert set(names.split()) <= set(vars(importlib.import_module(f"babylm.{module}")))
