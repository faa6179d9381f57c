"""What commit 8b0686c stored. The archive has its inputs, its cache, and the runs of the settings in settings.json.

Each `*_unfinished` run got SIGTERM mid-way, and `*_finished` is the same run undisturbed.
"""

import importlib
import json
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

COMMANDS = {"text": "babylm.train", "speech": "babylm.speech.train"}


@pytest.fixture
def settings(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("version_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("settings.json").read_text())


def cache_entries():
    return {path: path.stat().st_mtime_ns for path in Path("cache").glob("*/*/manifest.json")}


@pytest.mark.parametrize("kind", COMMANDS)
def test_an_unfinished_run_continues_to_the_same_figures_from_the_same_cache(settings, tmp_path, kind):
    cached, run, expected = cache_entries(), Path(f"{kind}_unfinished"), Path(f"{kind}_finished")
    result = commands.call(COMMANDS[kind], *settings[kind], f"run_dir={run}", cwd=tmp_path).succeeded()
    assert "Continuing from" in result.stdout and cache_entries() == cached != {}
    # Another CPU rounds otherwise than the one that wrote the archive.
    assert without_speed(run) == [pytest.approx(row, abs=1e-4) for row in without_speed(expected)]
    torch.testing.assert_close(*(load_file(f / "model/model.safetensors") for f in (run, expected)), atol=1e-3, rtol=0)
    assert read_summary(run).keys() >= read_summary(expected).keys()


@pytest.mark.parametrize("kind", COMMANDS)
def test_a_stored_config_repeats_its_run_and_a_finished_run_is_recognised(settings, tmp_path, kind):
    old = Path(f"{kind}_finished")
    again = commands.call(COMMANDS[kind], *settings[kind], f"run_dir={old}", cwd=tmp_path).succeeded()
    assert "finished already" in again.stdout
    commands.call(
        COMMANDS[kind], "--config-dir", old, "--config-name", "config", "run_dir=new", cwd=tmp_path
    ).succeeded()
    losses = [column(read_metrics(folder), "train/loss") for folder in (Path("new"), old)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)


def test_an_old_run_and_a_new_one_are_reported_as_seeds_of_one_setting(settings, tmp_path):
    shutil.copytree("text_finished", "runs/old")
    commands.call("babylm.train", *settings["text"], "seed=1", "run_dir=runs/new", cwd=tmp_path).succeeded()
    (setting,) = report(load_config("report", ["runs=runs"])).settings
    assert [run.name for run in setting.runs] == ["new", "old"]


def test_a_checkpoint_is_exported_and_an_export_scored_as_before(settings):
    export(load_config("export", ["checkpoint=text_finished", "output_dir=again"]))
    weights = (load_file(f"{folder}/model.safetensors") for folder in ("again", "text_finished/model"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    evaluate(load_config("evaluate", ["model_path=text_finished", "eval_data=pairs.jsonl", "output_dir=scores"]))
    now, before = (
        [json.loads(line)["log_probs"] for line in Path(folder, "items.jsonl").read_text().splitlines()]
        for folder in ("scores", "text_finished/evaluation")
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
