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

from benchmarks.harness import Figure, device, show
from benchmarks.jobs import real_run, untrained

STEPS, WARMUP = (200, 50) if device() == "cuda" else (16, 3)
ROWS, LENGTH, MASK_RATE, ROUNDS = 32, 128, 0.15, 3
SETTINGS = (
    *("optimizer=adamw", f"masking.mask_ratio={MASK_RATE}", f"masking.mask_ratio_end={MASK_RATE}"),
    *(f"trainer.max_steps={STEPS}", f"data.batch_size={ROWS}", f"validation.max_tokens={LENGTH}"),
)


class Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if device() == "cuda":
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())

    @property
    def tokens_per_second(self) -> float:
        return ROWS * LENGTH / statistics.median(b - a for a, b in pairwise(self.ends[WARMUP:]))


def _compare(settings: list[str], causal: bool) -> tuple[float, float]:
    """Tokens a second, ours and the Trainer's."""
    module = untrained(*settings)
    ours: Any = module.model.cpu()
    native = type(ours.pretrained)(type(ours.pretrained.config).from_dict(ours.pretrained.config.to_dict()))
    native.load_state_dict(ours.pretrained.state_dict())
    rows = [{"input_ids": row} for step in range(STEPS) for row in module.data.batch_at(step, STEPS).tokens]
    collator = transformers.DataCollatorForLanguageModeling(
        module.data.loaded_tokenizer, not causal, mlm_probability=MASK_RATE
    )

    batch = collator(rows[:4])
    targets = (F.pad(batch["labels"][:, 1:], (0, 1), value=-100) if causal else batch["labels"]).flatten()
    positions = (targets >= 0).nonzero()[:, 0]
    with torch.no_grad():
        loss = F.cross_entropy(ours.eval()(batch["input_ids"], None, causal, positions), targets[positions])
        torch.testing.assert_close(loss, native.eval()(**batch).loss)

    our_clock, their_clock = Clock(), Clock()
    with real_run(*settings, callbacks=[LambdaCallback(on_train_batch_end=our_clock.on_step_end)]) as result:
        train_natively(native, collator, rows, their_clock, str(result.run_dir / "trainer"))
    return our_clock.tokens_per_second, their_clock.tokens_per_second


def train_natively(
    native: Any, collator: Any, rows: list[Any], clock: Clock, folder: str, batch_size: int = ROWS
) -> None:
    arguments = transformers.TrainingArguments(
        output_dir=folder,
        max_steps=len(rows) // batch_size,
        per_device_train_batch_size=batch_size,
        learning_rate=1e-3,
        bf16=device() == "cuda",
        dataloader_pin_memory=device() == "cuda",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)
    transformers.Trainer(native, arguments, collator, rows, callbacks=[clock]).train()


def measure() -> Iterator[Figure]:
    for model, objective, target in [("deberta", "mlm", 1.3), ("gpt2", "clm", 1.0)]:
        settings = [f"model={model}", f"objective={objective}", *SETTINGS]
        rounds = [_compare(settings, causal=objective == "clm") for _ in range(ROUNDS)]
        fast, slow = map(statistics.median, zip(*rounds, strict=True))
        detail = f"{fast:,.0f} against {slow:,.0f} tokens/s"
        yield Figure(f"Training `model={model}`, against `Trainer`", fast / slow, detail, at_least=target)


if __name__ == "__main__":
    show(measure())
