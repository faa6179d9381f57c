"""Systems that cannot be had here, against their libraries' own code or a stand-in."""

import os
import platform
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torchgen
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils._python_dispatch import TorchDispatchMode

from babylm.cli import ranks
from babylm.config.trainer import _strategy
from babylm.devices import pick_device, pick_devices
from babylm.errors import Interrupted, UserError
from babylm.training.placement import place
from tests.commands import run
from tests.lab import options

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("masking", options("masking"))
def test_masking_uses_no_operator_that_lacks_a_kernel_on_mps(lab, tmp_path, masking):
    table = Path(torchgen.__file__).with_name("packaged").joinpath("ATen/native/native_functions.yaml").read_text()
    entries = {entry.partition("(")[0]: entry for entry in table.split("\n- func: ")}
    used = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            used.add(str(operator).removeprefix("aten.").removesuffix(".default"))
            return operator(*arguments, **options or {})

    def runs_on_mps(name):
        if delegate := re.search(r"structured_delegate: (\S+)", entry := entries[name]):
            return runs_on_mps(delegate[1])
        return "dispatch:" not in entry or bool(re.search("MPS|Composite", entry))

    module = lab.fit(tmp_path, f"masking={masking}", "objective=mlm", "trainer.max_steps=1")[0]
    batch = module.data.batch_at(0, 1)
    with Watch():
        module.objective.examples(module._step(batch, module.masker, 0.15, 0))
    assert len(used) > 5 and not runs_on_mps("take") and [name for name in used if not runs_on_mps(name)] == []


@pytest.fixture
def gpus(monkeypatch):
    def mock(*capabilities):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index=0: capabilities[index])
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "sm_100", "compute_120"])

    return mock


def test_every_command_finds_gpus_that_torch_has_no_kernels_for(gpus, capsys):
    gpus((7, 0), (7, 0))
    assert place()["accelerator"] == "cpu" and pick_devices("auto") == [pick_device("auto")] == [torch.device("cpu")]
    assert capsys.readouterr().err.count("whl/cu126") == 3
    with pytest.raises(UserError, match=r"compute capability 7\.0"):
        pick_device("cuda:1")


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (9, 0), (13, 0)])
def test_a_gpu_of_a_built_generation_is_used_beside_one_that_is_not_asked_for(gpus, capability):
    gpus((6, 0), capability)
    assert place(devices=[1])["accelerator"] == "cuda"


def test_without_nccl_ranks_use_gloo(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)
    assert _strategy("auto", {"devices": 2, "num_nodes": 1}, False).process_group_backend == "gloo"


def test_on_windows_ctrl_c_is_not_handed_on_as_a_signal_that_kills(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    script = f"import os, time; time.sleep(0.3); os.kill({os.getpid()}, {int(signal.SIGINT)}); time.sleep(0.5)"
    from babylm.process import process_restored

    with process_restored():
        assert ranks._supervise([rank := subprocess.Popen([sys.executable, "-c", script])]) == signal.SIGINT
    assert rank.returncode == 0


@pytest.mark.parametrize("order", [1, -1])
def test_a_schedulers_notice_outranks_a_sigterm_beside_it(lab, tmp_path, order):
    def notify(*_):
        for number in [signal.SIGUSR2, signal.SIGTERM][::order]:
            signal.raise_signal(number)

    with pytest.raises(Interrupted) as stop:
        lab.whole(tmp_path, callbacks=[LambdaCallback(on_train_batch_end=notify)])
    assert stop.value.signal == signal.SIGUSR2


@pytest.mark.slow
@pytest.mark.parametrize("given, expected", [([], 100), (["hydra.launcher.max_num_timeout=0"], 0)])
def test_submitit_may_queue_a_slurm_job_again_at_its_limit(lab, tmp_path, given, expected):
    from submitit.core.utils import DelayedSubmission

    # A stand-in for SLURM that takes the job and never runs it.
    (tmp_path / "bin").mkdir()
    for name, text in {"srun": "", "sbatch": "echo Submitted batch job 7", "sacct": "echo JobID; exit 1"}.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / "launch.py").write_text(
        "import os, submitit\nfrom babylm.train import main\nsubmitit.Job.results = lambda job: os._exit(0)\nmain()\n"
    )
    settings = ["-m", "hydra/launcher=submitit_slurm", "run_dir=sweep", *given]
    run("launch", *settings, cwd=tmp_path, env={"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}).succeeded()
    (submitted,) = tmp_path.glob("sweep/**/*_submitted.pkl")
    assert DelayedSubmission.load(submitted)._timeout_countdown == expected


@pytest.mark.slow
def test_a_search_keeps_its_trials_in_a_database(lab, tmp_path):
    import optuna

    search = [
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=2",
        "hydra.sweeper.n_jobs=1",
        "hydra.sweeper.study_name=lr",
    ]
    search += [
        f"hydra.sweeper.storage={(storage := f'sqlite:///{tmp_path}/trials.db')}",
        "optimizer.lr=interval(0.01,0.02)",
    ]
    lab.run("-m", *search, "optimized_metric=train/loss", "trainer.max_steps=1", f"run_dir={tmp_path}").succeeded()
    assert len(optuna.load_study("lr", storage).trials) == 2


def test_nothing_advises_installing_our_name_from_an_index():
    places = ("babylm", "conf", "docs", "examples", "multirun/README.md", "README.md")
    files = [file for place in places for file in [ROOT / place, *(ROOT / place).rglob("*")]]
    texts = [file.read_text() for file in files if file.suffix in (".py", ".md", ".yaml")]
    assert len(texts) > 100 and not any(re.search(r"pip install ['\"]?babylm", text) for text in texts)
