"""Tokens a second of model=deberta and model=gpt2 in a real run, against transformers' Trainer.

Both train the same architecture from the same weights on the same rows of real text, with AdamW, gradient
clipping, a mask rate of 0.15 and the same process settings. They take turns, and each turn gives the median
of its later steps.
"""

import statistics
import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
import transformers
from lightning.pytorch.callbacks import LambdaCallback
from torch.nn import functional as F

from babylm.cli.pretraining import PretrainingJob
from benchmarks.harness import Figure, device, show
from benchmarks.jobs import real_job

STEPS, WARMUP = (200, 50) if device() == "cuda" else (16, 3)
ROWS, LENGTH, MASK_RATE, ROUNDS = 32, 128, 0.15, 3
SETTINGS = (
    *("optimizer=adamw", f"masking.mask_ratio={MASK_RATE}", f"masking.mask_ratio_end={MASK_RATE}"),
    *(f"trainer.max_steps={STEPS}", f"data.batch_size={ROWS}", f"validation.max_tokens={LENGTH}"),
)


class _Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if device() == "cuda":
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())

    @property
    def tokens_per_second(self) -> float:
        return ROWS * LENGTH / statistics.median(b - a for a, b in pairwise(self.ends[WARMUP:]))


def _compare(job: PretrainingJob, causal: bool) -> tuple[float, float]:
    """Tokens a second, ours and the Trainer's."""
    ours: Any = job.module.model
    native = type(ours.pretrained)(type(ours.pretrained.config).from_dict(ours.pretrained.config.to_dict()))
    native.load_state_dict(ours.pretrained.state_dict())
    rows = [{"input_ids": row} for step in range(STEPS) for row in job.data.batch_at(step, STEPS).tokens]
    collator = transformers.DataCollatorForLanguageModeling(job.tokenizer, not causal, mlm_probability=MASK_RATE)

    batch = collator(rows[:4])
    targets = (F.pad(batch["labels"][:, 1:], (0, 1), value=-100) if causal else batch["labels"]).flatten()
    positions = (targets >= 0).nonzero()[:, 0]
    with torch.no_grad():
        loss = F.cross_entropy(ours.eval()(batch["input_ids"], None, causal, positions), targets[positions])
        torch.testing.assert_close(loss, native.eval()(**batch).loss)

    our_clock, their_clock = _Clock(), _Clock()
    callbacks = [*job.callbacks(), LambdaCallback(on_train_batch_end=our_clock.on_step_end)]
    job.run.fit(job.module, job.data, job.data.prepared.fingerprint, callbacks)
    arguments = transformers.TrainingArguments(
        output_dir=str(job.run.folder.path / "trainer"),
        max_steps=STEPS,
        per_device_train_batch_size=ROWS,
        learning_rate=1e-3,
        bf16=device() == "cuda",
        dataloader_pin_memory=device() == "cuda",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)
    transformers.Trainer(native, arguments, collator, rows, callbacks=[their_clock]).train()
    return our_clock.tokens_per_second, their_clock.tokens_per_second


def measure() -> Iterator[Figure]:
    for model, objective, target in [("deberta", "mlm", 1.3), ("gpt2", "clm", 1.0)]:
        rounds = []
        for _ in range(ROUNDS):
            with real_job(f"model={model}", f"objective={objective}", *SETTINGS) as job:
                rounds.append(_compare(job, causal=objective == "clm"))
        fast, slow = map(statistics.median, zip(*rounds, strict=True))
        detail = f"{fast:,.0f} against {slow:,.0f} tokens/s"
        yield Figure(f"Training `model={model}`, against `Trainer`", fast / slow, detail, at_least=target)


if __name__ == "__main__":
    show(measure())
