import os
import subprocess
import sys

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from tests.lab import column, options, read_last, read_metrics, read_summary, slow_but, two_ranks

SETTINGS = ("model.dropout=0", "trainer.max_steps=30", "masking=amlm", "masking.amlm_update_interval=7")
# Uneven shares of rows of uneven length: a mean of means would show.
UNEVEN = (*SETTINGS, "packing=sentence", "data.batch_size=7", "objective.mntp_ratio=3", "checkpoint.every_steps=10")


def assert_same_curves(folder, reference):
    rows, expected = read_metrics(folder), read_metrics(reference)
    assert [row.keys() for row in rows] == [row.keys() for row in expected]
    for name in expected[-1].keys() - {"train/tokens_per_s"}:
        assert column(rows, name) == pytest.approx(column(expected, name), abs=1e-3), name


@pytest.fixture(scope="module")
def one_device(lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    lab.call(*UNEVEN, f"run_dir={folder}").succeeded()
    assert read_summary(folder)["amlm/updates"] == 4
    return folder


def test_four_micro_batches_give_the_curves_of_one(lab, one_device, tmp_path):
    lab.call(*UNEVEN, "data.micro_batch_size=2", f"run_dir={tmp_path}").succeeded()
    assert_same_curves(tmp_path, one_device)


@pytest.mark.parametrize("objective", slow_but(options("objective"), "gpt_bert"))
def test_two_ranks_give_the_curves_and_scores_of_one(lab, tmp_path, objective):
    settings = (*SETTINGS, f"objective={objective}", "data.batch_size=7", f"eval_data={lab.pairs}")
    settings += ("objective.mix=rows", "objective.mntp_ratio=3") * (objective == "gpt_bert")
    lab.call(*settings, f"run_dir={tmp_path / 'one'}").succeeded()
    for rank in two_ranks(lab, "srun", *settings, "data.micro_batch_size=3", f"run_dir={tmp_path / 'two'}"):
        rank.succeeded()
    assert_same_curves(tmp_path / "two", tmp_path / "one")
    if "masker" in (expected := read_last(tmp_path / "one")):
        torch.testing.assert_close(read_last(tmp_path / "two")["masker"], expected["masker"])


def test_a_rank_with_nothing_to_predict_or_validate_holds_nobody_up(lab, tmp_path):
    settings = ("objective=mlm", "masking.mask_ratio=0.01", "masking.mask_ratio_end=0.01", "data.batch_size=2")
    for rank in two_ranks(lab, "srun", *settings, "validation.max_tokens=100", f"run_dir={tmp_path}"):
        rank.succeeded()
    assert read_summary(tmp_path)["steps_without_targets"] > 0


@pytest.mark.slow
def test_two_nodes_prepare_an_empty_cache_once_and_give_the_curves_of_one_device(lab, one_device, tmp_path):
    nodes = two_ranks(lab, "nodes", *UNEVEN, f"cache_dir={tmp_path / 'cache'}", f"run_dir={tmp_path / 'run'}")
    output = "".join(node.succeeded().output for node in nodes)
    assert output.count("Training BPE") == 1 and output.count("Model: ") == 1
    assert_same_curves(tmp_path / "run", one_device)


@pytest.mark.slow
def test_srun_with_four_tasks_gives_the_curves_of_one_device(lab, one_device, tmp_path):
    output = "".join(
        rank.succeeded().stdout for rank in two_ranks(lab, "srun", *UNEVEN, f"run_dir={tmp_path}", ranks=4)
    )
    assert output.count("Model: ") == 1
    assert_same_curves(tmp_path, one_device)


@pytest.mark.parametrize(
    "variables, advice",
    [({"STEP_TASKS_PER_NODE": "3,1"}, "--ntasks-per-node"), ({"NODEID": "1", "PROCID": "1"}, "--distribution=block")],
)
def test_tasks_that_srun_spreads_oddly_are_refused(lab, tmp_path, variables, advice):
    step = {"NTASKS": "4", "STEP_NUM_TASKS": "4", "STEP_NUM_NODES": "2", "NODEID": "0", "PROCID": "0", "LOCALID": "0"}
    lab.call(f"run_dir={tmp_path}", env={f"SLURM_{k}": value for k, value in (step | variables).items()}).refused(
        advice
    )


@pytest.mark.slow
def test_torchrun_gives_the_curves_of_one_device(lab, one_device, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*launcher, "--nproc-per-node=2", "-m", "babylm.train", *lab.settings(*UNEVEN, f"run_dir={tmp_path}")]
    done = subprocess.run(command, cwd=lab.root, capture_output=True, text=True, env=os.environ)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Model: ") == 1
    assert_same_curves(tmp_path, one_device)


def test_a_run_continues_on_another_number_of_devices(lab, one_device, tmp_path):
    class Stop(Exception):
        pass

    def stop_at_13(trainer, *_):
        if trainer.global_step == 13:
            raise Stop

    with pytest.raises(Stop):
        lab.fit(tmp_path, *UNEVEN, callbacks=[LambdaCallback(on_train_batch_end=stop_at_13)])
    for rank in two_ranks(lab, "srun", *UNEVEN, f"run_dir={tmp_path}"):
        rank.succeeded()
    assert_same_curves(tmp_path, one_device)
    torch.testing.assert_close(read_last(tmp_path)["masker"], read_last(one_device)["masker"])


@pytest.mark.parametrize(
    "settings, words",
    [
        (["trainer.devices=9"], "data.batch_size=8"),
        (["trainer.num_nodes=2"], "MASTER_ADDR"),
        (["trainer.devices=2", "optimizer=adamw", "optimizer.lr=1e9"], "not finite"),
    ],
)
def test_a_mistake_under_ddp_is_one_line(lab, tmp_path, settings, words):
    lab.call(*settings, f"run_dir={tmp_path}").refused(words)
