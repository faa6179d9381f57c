import os
import shutil
import signal
import time

import lightning
import pytest
import torch
from safetensors.torch import load_file

from babylm.training.module import place_loop_at_step
from babylm.trees import flatten
from tests.lab import column, read_last, read_metrics, slow_but, two_ranks, without_speed

STEPS = 40
# An epoch has about 30 steps, and checkpoints fall between the updates of AMLM.
SETTINGS = (
    *(f"trainer.max_steps={STEPS}", "checkpoint.every_steps=7", "validation.every_steps=10", "ema_decay=0.9"),
    *("masking=amlm_soft", "masking.amlm_update_interval=5", "objective.mntp_ratio=3", "data.sampling_alpha=0.5"),
    "data.max_words=2500",
)

# Kills the whole process group at the nth rename onto a path that ends in a given way, or at a given step.
KILLER = """
import os, pathlib, signal, sys
from babylm.masking.amlm_soft import SoftAmlmMasker

where, _, count = os.environ.get("KILL_AT", "").rpartition(":")
left = [int(count or 0)]

def strike(place):
    if where and where in place and os.environ.get("RANK", "0") == "0":
        left[0] -= 1
        if left[0] == 0:
            os.killpg(0, getattr(signal, os.environ.get("KILL_WITH", "SIGKILL")))

if where:
    sys.addaudithook(lambda event, args: event == "os.rename" and strike(str(args[1])))

class Masker(SoftAmlmMasker):
    def choose(self, *args):
        strike("<masking>")
        return super().choose(*args)
"""


@pytest.fixture(scope="module")
def train(lab, tmp_path_factory):
    """Runs the command with two sources, and a masker that can be told to end the run."""
    root = tmp_path_factory.mktemp("resuming")
    (root / "killer.py").write_text(KILLER)
    (root / "extra.txt").write_text("\n".join(lab.lines[500:560]))
    shared = (*SETTINGS, "masking._target_=killer.Masker", f"data.train=[{lab.train},{root / 'extra.txt'}]")

    def run(folder, *settings, **env):
        start = lab.run if env else lab.call
        return start(*shared, f"run_dir={folder}", *settings, env={"PYTHONPATH": str(root), **env})

    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root)
        patch.setenv("PYTHONPATH", str(root))
        run.settings = shared
        yield run


@pytest.fixture(scope="module")
def undisturbed(train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    train(folder).succeeded()
    return folder


def assert_same_run(folder, reference):
    exact = {"rtol": 0, "atol": 0}
    for part in ("state_dict", "masker"):
        torch.testing.assert_close(read_last(folder)[part], read_last(reference)[part], **exact)
    torch.testing.assert_close(*(load_file(run / "model/model.safetensors") for run in (folder, reference)), **exact)
    assert column(read_metrics(folder), "step") == list(range(STEPS + 1))
    assert without_speed(folder) == without_speed(reference)
    assert not list(folder.rglob("*.partial"))


def test_a_run_killed_while_preparing_training_saving_and_exporting_ends_as_if_undisturbed(
    train, undisturbed, tmp_path
):
    folder, cache = tmp_path / "run", f"cache_dir={tmp_path / 'cache'}"
    moments = ["/cache/tokenizer:1", "<masking>:3", "<masking>:13", "last.ckpt:2", "/run/model:1", "summary.json:1"]
    for moment in moments:
        killed = train(folder, cache, KILL_AT=moment)
        assert killed.status == -signal.SIGKILL, killed.output
    train(folder, cache).succeeded()
    assert_same_run(folder, undisturbed)


@pytest.mark.parametrize("name", slow_but(["SIGTERM", "SIGINT", "SIGUSR1", "SIGUSR2", "SIGHUP"], "SIGTERM"))
def test_a_signal_saves_at_the_next_step_and_exits_with_its_status(train, undisturbed, tmp_path, name):
    stopped = train(tmp_path, KILL_AT="<masking>:3", KILL_WITH=name)
    assert stopped.status == 128 + getattr(signal, name) and "Traceback" not in stopped.output
    assert read_last(tmp_path)["global_step"] == 3 and not (tmp_path / "summary.json").exists()
    assert "Continuing from" in train(tmp_path).succeeded().output
    assert_same_run(tmp_path, undisturbed)


@pytest.mark.slow
def test_two_devices_resume_exactly_after_a_kill_and_a_signal(lab, train, tmp_path):
    reference, folder, two = tmp_path / "reference", tmp_path / "run", "trainer.devices=2"
    for rank in two_ranks(lab, "srun", *train.settings, f"run_dir={reference}"):
        rank.succeeded()
    assert train(folder, two, KILL_AT="last.ckpt:3").status == -signal.SIGKILL
    stopped = train(folder, two, KILL_AT="<masking>:2", KILL_WITH="SIGUSR1")
    assert stopped.status == 128 + signal.SIGUSR1 and "Traceback" not in stopped.output
    assert 14 < read_last(folder)["global_step"] < 21
    for rank in two_ranks(lab, "srun", *train.settings, f"run_dir={folder}"):
        rank.succeeded()
    assert_same_run(folder, reference)


@pytest.fixture(scope="module")
def half_done(train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("half")
    train(folder, KILL_AT="<masking>:13")
    assert read_last(folder)["global_step"] == 14
    return folder


@pytest.fixture
def unfinished(half_done, tmp_path):
    return shutil.copytree(half_done, tmp_path / "run")


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def test_a_finished_run_is_left_alone_whatever_is_asked_of_it(train, undisturbed):
    before = snapshot(undisturbed)
    assert "finished already" in train(undisturbed, "data.micro_batch_size=2").succeeded().output
    train(undisturbed, "seed=5").refused("seed: 0 -> 5")
    assert snapshot(undisturbed) == before


def test_a_changed_setting_is_refused_with_the_difference(train, unfinished):
    before = snapshot(unfinished)
    train(unfinished, "optimizer.lr=0.5", "trainer.max_steps=41").refused("-> 0.5", "trainer.max_steps: 40 -> 41")
    assert snapshot(unfinished) == before


def test_changed_text_is_refused_and_moved_text_is_not(lab, tmp_path, train):
    folder, moved = tmp_path / "run", shutil.copy(lab.train, tmp_path / "moved.txt")
    train(folder, f"data.train={lab.train}", KILL_AT="<masking>:13")
    train(folder, f"data.train={lab.valid}").refused("the data has changed")
    assert str(lab.train) in (folder / "config.yaml").read_text()
    train(folder, f"data.train={moved}").succeeded()


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-30_000] + data[-29_999:]])
def test_a_damaged_checkpoint_is_named_and_nothing_is_destroyed(train, unfinished, damage):
    checkpoint = unfinished / "checkpoints/last.ckpt"
    checkpoint.write_bytes(damaged := damage(checkpoint.read_bytes()))
    metrics = read_metrics(unfinished)
    train(unfinished).refused("last.ckpt", "cut off")
    assert checkpoint.read_bytes() == damaged and read_metrics(unfinished) == metrics


@pytest.mark.parametrize("line", [b"\xff\xfe", b'{"train/loss": 1}', b"[]", b'{"step": "x"}', b"{"])
def test_a_damaged_line_of_the_metrics_is_named_and_the_run_goes_on(train, unfinished, line):
    lines = (unfinished / "metrics.jsonl").read_bytes().splitlines()
    (unfinished / "metrics.jsonl").write_bytes(b"\n".join([lines[0], line, *lines[2:], b""]))
    warnings = train(unfinished, "+trainer.max_time=00:00:00:00").succeeded().stderr
    assert "metrics.jsonl" in warnings and "line 2" in warnings
    assert column(read_metrics(unfinished), "step") == [0, *range(2, 16)]


def test_a_full_disk_is_named_and_the_last_checkpoint_survives(train, unfinished, undisturbed, tmp_path):
    # The kernel then refuses a file of a checkpoint's size, as it would on a full disk.
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))"
    (tmp_path / "killer.py").write_text(KILLER + limit)
    train(unfinished, PYTHONPATH=str(tmp_path)).refused("no space", "last.ckpt")
    assert read_last(unfinished)["global_step"] == 14
    train(unfinished).succeeded()
    assert_same_run(unfinished, undisturbed)
    assert not (unfinished / "error.txt").exists()


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(lab, tmp_path):
    settings = ["optimizer=adamw", "optimizer.lr=1e4", "trainer.max_steps=60", "trainer.log_every_n_steps=50"]
    lab.call(*settings, "checkpoint.every_steps=1", f"run_dir={tmp_path}").refused("not finite", "optimizer.lr")
    assert all(weight.isfinite().all() for weight in read_last(tmp_path)["state_dict"].values())
    assert not (tmp_path / "summary.json").exists() and "not finite" in (tmp_path / "error.txt").read_text()


def test_a_second_job_cannot_enter_a_running_ones_folder(lab, tmp_path):
    settings = ["trainer.max_steps=1000000", f"run_dir={tmp_path}"]
    first = lab.start(*settings)
    while not (tmp_path / "metrics.jsonl").exists() and first.process.is_alive():
        time.sleep(0.05)
    os.kill(first.process.pid, signal.SIGSTOP)
    second = lab.call(*settings)
    first.wait(timeout=0)
    second.refused("another job is running")
    assert not (tmp_path / "error.txt").exists()


def test_the_loop_state_that_resuming_rewrites_is_that_of_lightning_2_6(lab, tmp_path):
    """`place_loop_at_step` writes private keys. Under another version, read Lightning's fit loop before adding it."""
    assert lightning.__version__.startswith("2.6.")
    lab.whole(tmp_path, "trainer.max_steps=2")
    checkpoint = read_last(tmp_path)
    before = flatten(checkpoint["loops"]).keys()
    place_loop_at_step(checkpoint)
    assert flatten(checkpoint["loops"]).keys() == before
