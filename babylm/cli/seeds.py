"""Ends a sweep of fine-tuning with each task's mean and interval over the seeds."""

import json
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from babylm.cli.sweeps import start_sweep
from babylm.files import write_text
from babylm.output import OutputFolder

# In a file, because a launcher runs the jobs in other processes.
_JOBS = ".jobs.jsonl"


class SeedSummary(Callback):
    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        start_sweep(config, _output(config), "seeds.csv")
        write_text(Path(config.hydra.sweep.dir, _JOBS), "")

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **_: Any) -> None:
        if job_return.status == JobStatus.COMPLETED and job_return.return_value:
            others = [text for text in job_return.overrides or () if not text.startswith(("seed=", "output_dir="))]
            with Path(config.hydra.sweep.dir, _JOBS).open("a", encoding="utf-8") as file:
                file.write(json.dumps([others, job_return.return_value]) + "\n")

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        from babylm.reporting.finetuning import summarise_seeds

        folder = _output(config)
        summarise_seeds(folder, [json.loads(line) for line in (folder.path / _JOBS).read_bytes().splitlines()])


def _output(config: DictConfig) -> OutputFolder:
    def is_summary(file: Path) -> bool:
        return file.is_file() and file.read_bytes().startswith(b"setting,task,seeds,mean,")

    return OutputFolder(Path(config.hydra.sweep.dir), "finetune", recognises=is_summary)
