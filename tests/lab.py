"""A small corpus, a warm cache, and settings under which a run takes a moment."""

import contextlib
import json
import socket

import lightning
import pytest
import torch

from babylm import load_config
from babylm.config import CONF
from babylm.config.text import build_data_module
from babylm.corpus.demo import write_demo
from babylm.train import train
from tests import commands


class _Enough(BaseException):
    pass


class _Leave(lightning.Callback):
    """Ends `train` once it has fitted, or is about to, and keeps its module."""

    def __init__(self, fits):
        self._fits = fits

    def on_fit_start(self, trainer, module):
        self.module = module
        if not self._fits:
            raise _Enough

    def on_fit_end(self, trainer, module):
        raise _Enough


class Lab:
    def __init__(self, root):
        self.root, self.cache, self.pairs = root, root / "cache", root / "pairs"
        write_demo(root / "demo")
        self.lines = sorted((root / "demo/train").iterdir())[0].read_text().splitlines()
        self.train, self.valid = root / "train.txt", root / "valid.txt"
        self.train.write_text("\n".join(self.lines[:300]))
        self.valid.write_text("\n".join(self.lines[300:500]))
        self.pairs.mkdir()
        pairs = sorted((root / "demo/pairs/demo").iterdir())[0].read_text().splitlines()
        (self.pairs / "some.jsonl").write_text("\n".join(pairs[:9]))

    def settings(self, *overrides):
        """The small settings, with `overrides` in place of those of the same key."""
        small = [
            *(f"data.train={self.train}", f"data.valid={self.valid}", f"cache_dir={self.cache}"),
            *("tokenizer=bpe", "tokenizer.vocab_size=400", "data.max_seq_len=16", "data.batch_size=8"),
            *("model.layers=1", "model.width=16", "model.heads=2", "model.feed_forward=32"),
            *("trainer.max_steps=8", "trainer.log_every_n_steps=1", "trainer.accelerator=cpu", "logger=none"),
            *("validation.max_tokens=1500", "validation.at_start=true"),
        ]
        by_key = {str(setting).partition("=")[0]: str(setting) for setting in [*small, *overrides]}
        return list(by_key.values())

    def start(self, *overrides, env=None):
        return commands.Running("babylm.train", *self.settings(*overrides), cwd=self.root, env=env)

    def run(self, *overrides, env=None):
        return self.start(*overrides, env=env).wait()

    def call(self, *overrides, env=None):
        """The command line, in this process."""
        return commands.call("babylm.train", *self.settings(*overrides), cwd=self.root, env=env)

    def config(self, folder, *overrides, config_dir=None):
        return load_config("train", self.settings(f"run_dir={folder}", *overrides), config_dir)

    def whole(self, folder, *overrides, config_dir=None, **objects):
        """The result of a whole run in this process."""
        return train(self.config(folder, *overrides, config_dir=config_dir), **objects)

    def data(self, *overrides):
        return build_data_module(load_config("train", self.settings(*overrides)))

    def module(self, folder, *overrides):
        """The module of these settings, untrained."""
        return self._until(_Leave(fits=False), folder, overrides)

    def fit(self, folder, *overrides, callbacks=()):
        """Train in this process, without export and report. Return the module and the logged steps."""
        return self._until(_Leave(fits=True), folder, overrides, callbacks), read_metrics(folder)[1:]

    def _until(self, leave, folder, overrides, callbacks=()):
        with contextlib.suppress(_Enough):
            self.whole(folder, *overrides, callbacks=[*callbacks, leave])
        return leave.module


def read_metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def read_summary(folder):
    return json.loads((folder / "summary.json").read_text())


def read_last(folder):
    return torch.load(folder / "checkpoints/last.ckpt", weights_only=True)


def without_speed(folder):
    return [{key: value for key, value in row.items() if key != "train/tokens_per_s"} for row in read_metrics(folder)]


def column(rows, name):
    return [row[name] for row in rows if name in row]


def options(group):
    return sorted(file.stem for file in (CONF / group).glob("*.yaml"))


def slow_but(cases, *quick):
    """Parameters of a test, of which `make test` runs only the `quick` ones."""
    assert set(quick) <= set(cases)
    return [pytest.param(case, marks=() if case in quick else pytest.mark.slow) for case in cases]


def two_ranks(lab, launcher, *settings, ranks=2):
    """Run the command twice at once, as `srun -n 2` would on one node, or as a user would on two nodes."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    started = []
    for rank in map(str, range(ranks)):
        if launcher == "srun":
            job = {"JOB_ID": "1", "JOB_NAME": "test", "NNODES": "1", "NODEID": "0", "PROCID": rank, "LOCALID": rank}
            job |= dict.fromkeys(("NTASKS", "STEP_NUM_TASKS", "STEP_TASKS_PER_NODE"), str(ranks))
            started.append(lab.start(*settings, env=meeting | {f"SLURM_{key}": value for key, value in job.items()}))
        else:
            started.append(lab.start(*settings, "trainer.num_nodes=2", env=meeting | {"NODE_RANK": rank}))
    return [process.wait() for process in started]
