"""Training jobs as the command builds them, for benchmarks that look inside one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO

from hydra import compose, initialize_config_dir

from babylm.cli.command import CONF
from babylm.cli.job import build_run
from babylm.cli.pretraining import PretrainingJob
from babylm.config.building import plain
from babylm.models.cpu import tune_cpu
from benchmarks.harness import real_data


def real_text() -> list[str]:
    return [
        f"data.train={real_data() / 'babylm/train'}",
        f"data.valid={real_data() / 'babylm/dev'}",
        "trainer.devices=1",
    ]


@contextmanager
def real_job(*overrides: str) -> Iterator[PretrainingJob]:
    """A prepared job on the real text, in a temporary run folder, with its output hidden."""
    tune_cpu()
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        with initialize_config_dir(str(CONF), version_base="1.3"):
            composed = compose("train", [*real_text(), f"run_dir={folder}", "logger=none", *overrides])
        config = plain(composed) | {"sweep": None, "choices": {}}
        job = PretrainingJob(config, build_run(config))
        job.prepare()
        yield job
