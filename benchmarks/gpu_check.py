"""Trains experiment=speedrun to its end from an empty cache, times each stage, and then runs the GPU tests.

    python -m benchmarks.gpu_check CORPUS EVAL_DATA [OVERRIDE ...]

EVAL_DATA has to hold BLiMP. Nothing is downloaded.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import lightning
import torch

from babylm import UserError, load_config
from babylm.train import train

ROOT = Path(__file__).parents[1]
# The first steps of each row length compile and record.
WARM_STEPS = 2


class Clock(lightning.Callback):
    """Gives all wall time to one stage or another. It waits for the device only where the stage changes."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self.tokens: Counter[str] = Counter()
        self._steps: Counter[int] = Counter()
        self._stage, self._since = "preparing and building", time.perf_counter()
        self.replays_steps = False

    def enter(self, stage: str) -> None:
        if stage != self._stage:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            now = time.perf_counter()
            self.seconds[self._stage] += now - self._since  # type: ignore[assignment]
            self._stage, self._since = stage, now

    def on_train_batch_start(self, trainer: lightning.Trainer, module: Any, batch: Any, *_: Any) -> None:
        self._steps[length := batch.tokens.shape[1]] += 1
        if self._steps[length] <= WARM_STEPS:
            self.enter("compiling and recording")
        else:
            self.enter(f"steps with rows of {length}")
            self.tokens[self._stage] += batch.tokens.numel()

    def on_validation_start(self, *_: Any) -> None:
        self.enter("validating and saving")

    def on_train_end(self, trainer: lightning.Trainer, module: Any) -> None:
        self.replays_steps = module.replays_steps
        self.enter("exporting, scoring and reporting")


def measure(corpus: str, eval_data: str, scratch: Path, overrides: Sequence[str] = ()) -> Iterator[str]:
    settings = ["experiment=speedrun", "logger=none", "trainer.devices=1", "evaluation.tasks=[blimp]"]
    config = load_config("train", [*settings, *overrides])
    config.data.train, config.eval_data, config.cache_dir = corpus, eval_data, str(scratch / "cache")
    config.run_dir = config.run_dir or str(scratch / "run")
    clock = Clock()
    summary = train(config, callbacks=[clock]).summary
    clock.enter("done")
    graphs = "with" if clock.replays_steps else "WITHOUT"
    yield f"experiment=speedrun: {summary['steps']:,} steps, {summary['words_seen']:,} words, {graphs} CUDA graphs"
    for stage, seconds in clock.seconds.items():
        speed = f", {clock.tokens[stage] / seconds:,.0f} tokens/s with the milestones" if clock.tokens[stage] else ""
        yield f"  {stage}: {seconds:.1f} s{speed}"
    yield f"  in all: {clock.seconds.total():.1f} s"
    yield f"  BLiMP: {summary['eval/blimp']:.2f}"


def main(arguments: Sequence[str]) -> None:
    if len(arguments) < 2:
        sys.exit("Name the text and the tasks: make gpu-check CORPUS=corpus/ EVAL_DATA=tasks/")
    if not torch.cuda.is_available():
        sys.exit(f"There is no GPU that torch {torch.__version__} can use, so nothing was tested or measured.")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            lines = list(measure(arguments[0], arguments[1], Path(scratch), arguments[2:]))
        except UserError as error:
            sys.exit(f"Error: {error}")
    print(f"\n{torch.cuda.get_device_name()}, torch {torch.__version__}", *lines, sep="\n", flush=True)
    # Most of a test's time is compiling, on the CPU.
    workers = ["-n", str(min(8, os.cpu_count() or 1))] if importlib.util.find_spec("xdist") else []
    marked = [str(file) for file in sorted(ROOT.glob("tests/**/test_*.py")) if "mark.gpu" in file.read_text()]
    sys.exit(subprocess.call([sys.executable, "-m", "pytest", "-q", "-m", "gpu", *workers, *marked], cwd=ROOT))


if __name__ == "__main__":
    main(sys.argv[1:])
