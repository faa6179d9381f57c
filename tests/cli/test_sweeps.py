import re
import shlex
from pathlib import Path

import pytest

from tests import commands
from tests.lab import column, read_metrics, read_summary

BLOCKS = re.findall(r"```sh\n(.*?)```", (Path(__file__).parents[2] / "multirun/README.md").read_text(), re.DOTALL)
RECIPES = {re.search(r"multirun/(\w+)", block)[1]: block for block in BLOCKS}
del RECIPES["study"]  # it takes hours on real data; test_docs.py checks its settings


def finished(folder):
    return sorted(path.parent.name for path in folder.glob("*/summary.json"))


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.slow
def test_each_recipe_of_the_readme_finishes_all_its_jobs(lab, tmp_path, name):
    recipe = RECIPES[name]
    for line in recipe.replace("\\\n", "").splitlines():
        _, _, module, *arguments = shlex.split(line.replace("submitit_slurm", "submitit_local"))
        if module == "babylm.train":
            jobs = 1
            for argument in arguments:
                jobs *= argument.count(",") + 1
            folder = tmp_path / next(a for a in arguments if a.startswith("run_dir=")).partition("=")[2]
            arguments = ["-m", *lab.settings(f"eval_data={lab.pairs}", *arguments[1:])]
        start = commands.run if "launcher" in line else commands.call
        start(module, *arguments, cwd=tmp_path).succeeded()
    assert len(finished(folder)) == jobs > 1
    if "babylm.report" in recipe:
        (results,) = folder.rglob("results.csv")
        assert "amlm" in results.read_text() and results.with_name("report.html").exists()


def test_a_failed_job_loses_no_other_and_a_second_sweep_does_only_what_is_left(lab, tmp_path):
    text, gone = tmp_path / "late.txt", tmp_path / "later.txt"
    settings = ["-m", f"data.valid={text},{lab.valid},{gone}", f"run_dir={tmp_path / 'sweep'}"]
    first = lab.call(*settings)
    errors = sorted(tmp_path.glob("sweep/*/error.txt"), key=lambda error: "later.txt" in error.read_text())
    first.refused("not every job", "2 of 3 failed", *(str(error.parent) for error in errors))
    for error, name in zip(errors, ("late.txt", "later.txt"), strict=True):
        assert name in error.read_text() and f"Job {error.parent} failed" in first.stderr
    (done,) = finished(tmp_path / "sweep")
    stamp = (tmp_path / "sweep" / done / "summary.json").stat().st_mtime_ns

    text.write_text("\n".join(lab.lines[600:700]))
    gone.write_text("\n".join(lab.lines[700:800]))
    second = lab.call(*settings).succeeded()
    assert second.stdout.count("finished already") == 1 and len(finished(tmp_path / "sweep")) == 3
    assert (tmp_path / "sweep" / done / "summary.json").stat().st_mtime_ns == stamp
    assert not any(error.exists() for error in errors)


def test_a_job_in_a_sweep_equals_the_same_job_alone_and_an_idle_setting_only_warns(lab, tmp_path):
    settings = ["masking=amlm", "masking.amlm_update_interval=3"]
    swept = lab.call("-m", *settings, "objective=clm,mlm", f"hydra.sweep.dir={tmp_path}").succeeded()
    lab.call(*settings, "objective=mlm", f"run_dir={tmp_path / 'alone'}").succeeded()
    alone, second = (column(read_metrics(tmp_path / name), "train/loss") for name in ("alone", "objective-mlm"))
    assert alone == second
    (warning,) = read_summary(tmp_path / "objective-clm")["warnings"]
    assert "masking=amlm has no effect" in warning and warning in swept.stderr
