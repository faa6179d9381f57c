"""Runs on the real text, for benchmarks that look inside one."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from io import StringIO

from lightning import Callback
from lightning.pytorch.callbacks import LambdaCallback

from babylm import load_config
from babylm.models.cpu import tune_cpu
from babylm.train import train
from babylm.training.pretraining import PretrainingModule
from babylm.training.run_folder import Result
from benchmarks.harness import real_data


class _Built(BaseException):
    pass


def real_text() -> list[str]:
    return [
        f"data.train={real_data() / 'babylm/train'}",
        f"data.valid={real_data() / 'babylm/dev'}",
        "trainer.devices=1",
    ]


@contextmanager
def real_run(*overrides: str, callbacks: Sequence[Callback] = ()) -> Iterator[Result]:
    """A finished run in a temporary folder, with its output hidden."""
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        yield train(load_config("train", [*real_text(), f"run_dir={folder}", "logger=none", *overrides]), callbacks)


def untrained(*overrides: str) -> PretrainingModule:
    """The module of that run before its first step, in a process that is tuned as the run's would be."""
    modules = []

    def leave(_trainer: object, module: PretrainingModule) -> None:
        modules.append(module)
        raise _Built

    with suppress(_Built), real_run(*overrides, callbacks=[LambdaCallback(on_fit_start=leave)]):
        pass
    tune_cpu()
    return modules[0]
