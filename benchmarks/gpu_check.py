"""The GPU tests, and the speed of the two GPU recipes, in eight minutes. It needs no network and no data."""

import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch

from babylm import load_config
from babylm.config.data import build_data_module
from babylm.train import train

ROOT = Path(__file__).parents[1]
RECIPES = ("speedrun", "strict_small")
SECONDS, STEPS, WARM_STEPS = 465, 240, 4
# An assumption about the official corpus, for which made-up text cannot stand in.
TOKENS_PER_WORD = 1.65


def write_corpus(file: Path, words: int = 600_000, types: int = 60_000) -> None:
    """Made-up words with Zipf's frequencies, varied enough for 16,384 token types."""
    random = np.random.default_rng(0)
    syllables = [first + vowel + last for first in "bdfgklmnprstvz" for vowel in "aeiou" for last in ("", "n", "s")]
    drawn = random.choice(syllables, (types, 4)).tolist()
    lexicon = np.array(["".join(parts[: 2 + number % 3]) for number, parts in enumerate(drawn)])
    weights = 1 / (np.arange(types) + 100)
    lines = random.choice(lexicon, (words // 12, 12), p=weights / weights.sum()).tolist()
    file.write_text("".join(" ".join(line) + ".\n" for line in lines))


def now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def matmul_rate(device: torch.device, size: int) -> float:
    """Operations a second in large products: the peak that this device really reaches."""
    matrix = torch.randn(size, size, device=device, dtype=torch.bfloat16 if device.type == "cuda" else torch.float32)
    for _ in range(2):  # the first round warms up
        start = now(device)
        for _ in range(20):
            matrix @ matrix
    return 20 * 2 * size**3 / (now(device) - start)


@dataclass
class Stage:
    """The steps of one row length. The last three fields leave out its first steps, which compile."""

    length: int
    steps: int = 0
    warm_seconds: float = 0.0
    seconds: float = 0.0
    tokens: int = 0
    targets: Any = 0

    @property
    def speed(self) -> float:
        return self.tokens / self.seconds

    @property
    def compiling(self) -> float:
        return max(0.0, self.warm_seconds - WARM_STEPS * self.seconds / (self.steps - WARM_STEPS))


class Clock(lightning.Callback):
    """Waits for the device only where a stage starts, is warm or ends."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []

    def _lap(self) -> float:
        before, self.mark = self.mark, now(self.module.device)
        return self.mark - before

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        self.module, self.device = module, module.device
        self.started = self.mark = now(module.device)

    def on_train_batch_start(self, trainer: lightning.Trainer, module: Any, batch: Any, *_: Any) -> None:
        if not self.stages or self.stages[-1].length != batch.tokens.shape[1]:
            if self.stages:
                self.stages[-1].seconds = self._lap()
            self.stages.append(Stage(batch.tokens.shape[1]))

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, _loss: Any, batch: Any, *_: Any) -> None:
        stage = self.stages[-1]
        stage.steps += 1
        if stage.steps == WARM_STEPS:
            stage.warm_seconds = self._lap()
        elif stage.steps > WARM_STEPS:
            stage.tokens += batch.tokens.numel()
            stage.targets = stage.targets + module._examples.counts()[0]
        if trainer.global_step == module.total_steps:
            stage.seconds = self._lap()

    def on_validation_end(self, trainer: lightning.Trainer, module: Any) -> None:
        self.validating = self._lap()

    def on_train_end(self, trainer: lightning.Trainer, module: Any) -> None:
        self.saving = self._lap()


def operations(module: Any, sizes: Any, stage: Stage) -> float:
    """Of the products with the weights and of full attention, forward and backward."""
    types = module.data.prepared.vocabulary.size
    body = sum(weight.numel() for weight in module.model.parameters() if weight.ndim == 2 and len(weight) != types)
    attention = 2 * sizes.layers * sizes.width * stage.length
    return 6 * (stage.tokens * (body + attention) + int(stage.targets) * types * sizes.width)


def measure(recipe: str, corpus: Path, scratch: Path, overrides: Sequence[str] = (), size: int = 8192) -> Iterator[str]:
    """Lines about a short run of `recipe`. `size` is that of the products that give the peak rate."""
    # BPE in both recipes: Morfessor takes time to prepare, and changes nothing in a step.
    settings = [f"experiment={recipe}", "tokenizer=bpe", "logger=none", f"data.train={corpus}", "trainer.devices=1"]
    settings += [f"cache_dir={scratch / 'cache'}", f"run_dir={scratch / 'run'}", "budget.milestones=false"]
    by_key = {setting.partition("=")[0]: setting for setting in [*settings, f"trainer.max_steps={STEPS}", *overrides]}
    config, clock = load_config("train", list(by_key.values())), Clock()
    build_data_module(config).prepare_data()
    start = time.perf_counter()
    train(config, callbacks=[clock])
    starting, exporting = clock.started - start, time.perf_counter() - clock.mark
    module, peak = clock.module, matmul_rate(clock.device, size)
    types = module.data.prepared.vocabulary.size
    if types != config.tokenizer.vocab_size:
        raise RuntimeError(f"the corpus gave {types} token types, not {config.tokenizer.vocab_size}")

    yield f"experiment={recipe}, {'with' if module.compiler.uses_graphs else 'WITHOUT'} CUDA graphs"
    for stage in clock.stages:
        share = operations(module, config.model, stage) / stage.seconds / peak
        yield (
            f"  rows of {stage.length}: {stage.speed:,.0f} tokens/s, {share:.1%} of the measured peak of "
            f"{peak / 1e12:.3g} TFLOP/s, {stage.compiling:.1f} s of compiling"
        )
    tokens = config.budget.max_words_seen * TOKENS_PER_WORD
    steps = tokens / (config.data.batch_size * config.data.max_seq_len)
    parts = {
        "starting": starting,
        "compiling": sum(stage.compiling for stage in clock.stages),
        "steps": sum(tokens * stage.steps / module.total_steps / stage.speed for stage in clock.stages),
        "validating": clock.validating * np.ceil(steps / config.validation.every_steps),
        "checkpoints": clock.saving * np.ceil(steps / config.checkpoint.every_steps),
        "the first milestone and the export": 2 * exporting,
    }
    yield f"  projected: {sum(parts.values()):.0f} s ({', '.join(f'{k} {v:.0f}' for k, v in parts.items())})"
    yield f"  at {TOKENS_PER_WORD} tokens a word; without preparing, scoring and copying the later milestones"


def passes(name: str, arguments: Sequence[str], seconds: float) -> bool:
    print(f"\n== {name} ==", flush=True)
    process = subprocess.Popen([sys.executable, "-m", *arguments], cwd=ROOT, start_new_session=True)
    try:
        return process.wait(seconds) == 0
    except subprocess.TimeoutExpired:
        print(f"{name}: stopped after its {seconds:.0f} s.", flush=True)
        return False
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)  # with its workers, which would disturb the next part


def main() -> None:
    deadline = time.monotonic() + SECONDS
    if not torch.cuda.is_available():
        sys.exit(f"There is no GPU that torch {torch.__version__} can use, so nothing was tested or measured.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    # Most of a test's time is compiling, on the CPU.
    workers = ["-n", str(min(8, os.cpu_count() or 1))] if importlib.util.find_spec("xdist") else []
    marked = [str(file) for file in sorted(ROOT.glob("tests/**/test_*.py")) if "mark.gpu" in file.read_text()]
    parts = {"GPU tests": ["pytest", "-v", "-m", "gpu", *workers, *marked]}
    parts |= {recipe: ["benchmarks.gpu_check", recipe] for recipe in RECIPES}
    failed = [
        name
        for done, (name, arguments) in enumerate(parts.items())
        if not passes(name, arguments, (deadline - time.monotonic()) / (len(parts) - done))
    ]
    if failed:
        sys.exit(f"Failed or unfinished: {', '.join(failed)}")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        with tempfile.TemporaryDirectory() as folder:
            write_corpus(text := Path(folder, "text.txt"))
            print(*measure(sys.argv[1], text, Path(folder), ["trainer.accelerator=cuda", *sys.argv[2:]]), sep="\n")
