"""The commands as functions."""

import copy
import os
import random
import signal
import subprocess
import sys
import warnings

import hydra
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from babylm import UserError, load_config
from babylm.config import CONF
from babylm.prepare import prepare
from babylm.train import train
from tests.lab import column, read_last, read_metrics, read_summary, without_speed


def process_state():
    return {
        "environment": dict(os.environ),
        "filters": list(warnings.filters),
        "handlers": [signal.getsignal(number) for number in signal.valid_signals()],
        "torch": (torch.get_float32_matmul_precision(), torch.are_deterministic_algorithms_enabled()),
        "random": (random.getstate(), torch.get_rng_state().tolist()),
    }


def test_runs_in_one_process_get_folders_of_their_own_and_leave_it_as_it_was(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_config("train", lab.settings("logger=wandb", "+trainer.deterministic=true"))
    before, asked = process_state(), copy.deepcopy(config)
    logged_to = []
    watch = LambdaCallback(on_train_end=lambda trainer, _: logged_to.append(trainer.logger.experiment.id))
    first, second = (train(config, callbacks=[watch]) for _ in range(2))
    assert process_state() == before and config == asked
    assert first.run_dir != second.run_dir and without_speed(first.run_dir) == without_speed(second.run_dir)
    assert first.summary == read_summary(first.run_dir)
    assert logged_to == [(result.run_dir / "wandb/run_id.txt").read_text() for result in (first, second)]


@pytest.mark.parametrize("times", [1, 2])
def test_ctrl_c_is_a_keyboard_interrupt_and_never_an_exit(lab, tmp_path, times):
    before = process_state()
    press = LambdaCallback(on_train_batch_end=lambda *_: [signal.raise_signal(signal.SIGINT) for _ in range(times)])
    with pytest.raises(KeyboardInterrupt):
        lab.whole(tmp_path, callbacks=[press])
    assert process_state() == before
    assert read_last(tmp_path)["global_step"] == 1 if times == 1 else not (tmp_path / "checkpoints").exists()


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: load_config("trian"), "not a command"),
        (lambda: load_config("train", ["masking.mask_rato=1"]), "Did you mean masking.mask_ratio"),
        (lambda: load_config("train", "seed=1"), "list"),
        (lambda: train(load_config("train", ["tokenizer=pretrained"])), "tokenizer.path is required"),
        (lambda: train(load_config("report")), "not the config of a run"),
    ],
)
def test_a_mistake_is_a_user_error(call, words):
    with pytest.raises(UserError, match=words):
        call()


def test_a_config_from_hydras_compose_gives_the_same_run_and_names_its_options(lab, tmp_path):
    settings = ["masking=span", "objective=mlm"]
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        lab.whole(tmp_path / "loaded", *settings)
        train(hydra.compose("train", lab.settings(*settings, f"run_dir={tmp_path / 'composed'}")))
    assert without_speed(tmp_path / "composed") == without_speed(tmp_path / "loaded")
    choices = read_last(tmp_path / "composed")["export"]["facts"]["config"]["choices"]
    assert (choices["masking"], choices["objective"], choices["tokenizer"]) == ("span", "mlm", "bpe")


def test_the_demos_settings_hold_for_the_demo_corpus_alone():
    def chosen(config):
        return config.data.batch_size, config.trainer.max_epochs, config.masking.amlm_update_interval

    config = load_config("train", ["masking=amlm"])
    assert chosen(config) == (16, 2, 50)
    config.data.train = "corpus/"
    assert chosen(config) == chosen(load_config("train", ["masking=amlm", "data=strict_small"])) == (32, 10, 200)


def test_prepare_returns_the_stores_that_training_reads(lab):
    prepared = prepare(load_config("prepare", [s for s in lab.settings() if s.startswith(("data", "tok", "cache"))]))
    assert sum(source.words for source in prepared.train.sources) == len(lab.train.read_text().split())


CELLS = [
    "import sys, lightning\nfrom torch import nn\nfrom babylm import load_config\nfrom babylm.train import train",
    """
class Bigram(nn.Module):
    def __init__(self, vocab_size: int, width: int):
        super().__init__()
        self.embedding, self.head = nn.Embedding(vocab_size, width), nn.Linear(width, vocab_size)

    def forward(self, input_ids):
        return self.head(self.embedding(input_ids))
""",
    """
class Ranks(lightning.Callback):
    def on_train_batch_end(self, trainer, module, *_):
        module.log("ranks", 1.0, sync_dist=True, reduce_fx="sum")
""",
    """
for name, devices in [("one", "1"), ("two", "[0,1]")]:
    config = load_config("train", [*SETTINGS, f"run_dir={name}", f"trainer.devices={devices}"])
    config.model = {"_target_": "__main__.Bigram", "width": 8}
    assert train(config, callbacks=[Ranks()]).finished
""",
]


@pytest.mark.slow
def test_a_notebooks_own_model_and_callback_run_on_one_device_and_on_two(lab, tmp_path):
    cells = [f"SETTINGS = {lab.settings('objective=clm', f'eval_data={lab.pairs}')}", *CELLS]
    notebook = f"""
from IPython.core.interactiveshell import InteractiveShell
for cell in {cells}:
    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
"""
    environment = os.environ | {"IPYTHONDIR": str(tmp_path / "ipython")}
    done = subprocess.run(
        [sys.executable, "-c", notebook], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    one, two = (read_metrics(tmp_path / name) for name in ("one", "two"))
    assert (column(one, "ranks"), column(two, "ranks")) == ([1] * 8, [2] * 8)
    for name in ("train/loss", "valid/bits_per_byte", "eval/pairs"):
        assert column(two, name) == pytest.approx(column(one, name), abs=1e-4)
    assert any("class Bigram(" in file.read_text() for file in (tmp_path / "two/model").glob("*.py"))
