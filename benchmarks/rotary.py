"""A step of model=rotary_small: as a share of the matmul rate, and against transformers' Trainer with a Llama.

The step is that of a real run. Both sides use AdamW and the same process settings. The Llama has the same sizes,
but no dropout and none of the switches.
"""

import statistics
import tempfile
from collections.abc import Iterator
from itertools import pairwise

import transformers
from lightning.pytorch.callbacks import LambdaCallback

from benchmarks.harness import Figure, device, show
from benchmarks.hf_trainer import Clock, train_natively
from benchmarks.jobs import real_run, untrained
from benchmarks.step import matmul_rate

STEPS, WARMUP = (100, 30) if device() == "cuda" else (14, 3)
LAYERS, WIDTH, HEADS, FEED_FORWARD, TYPES = 12, 384, 6, 1024, 8192
SETTINGS = ("model=rotary_small", "objective=clm", "tokenizer=bpe", f"tokenizer.vocab_size={TYPES}")
SETTINGS += (f"trainer.max_steps={STEPS}", "validation.max_tokens=512", "optimizer=adamw")


def _seconds(clock: Clock) -> float:
    return statistics.median(end - start for start, end in pairwise(clock.ends[WARMUP:]))


def _step_flops(rows: int, length: int) -> float:
    """Forward and backward. Every second layer projects the embedding, and causal attention needs half its scores."""
    layer = 4.5 * WIDTH**2 + 3 * WIDTH * FEED_FORWARD + length * WIDTH
    return 6 * rows * length * (LAYERS * layer + WIDTH * TYPES)


def _compare(rows: int, length: int) -> Iterator[Figure]:
    settings, ours, theirs = [*SETTINGS, f"data.batch_size={rows}", f"data.max_seq_len={length}"], Clock(), Clock()
    with real_run(*settings, callbacks=[LambdaCallback(on_train_batch_end=ours.on_step_end)]):
        data = untrained(*settings).data
    batches = [{"input_ids": row} for step in range(STEPS) for row in data.batch_at(step, STEPS).tokens]
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS}
    config = transformers.LlamaConfig(vocab_size=TYPES, intermediate_size=FEED_FORWARD, use_cache=False, **sizes)
    collator = transformers.DataCollatorForLanguageModeling(data.loaded_tokenizer, mlm=False)
    with tempfile.TemporaryDirectory() as folder:
        train_natively(transformers.LlamaForCausalLM(config), collator, batches, theirs, folder, rows)

    shape, reached, rate = f"{rows} rows of {length}", _step_flops(rows, length) / _seconds(ours), matmul_rate()
    detail = f"{reached / 1e9:,.0f} of {rate / 1e9:,.0f} GFLOP/s"
    yield Figure(f"`rotary_small`, {shape}: share of the matmul rate", 100 * reached / rate, detail, 75, unit="%")
    fast, slow = (rows * length / _seconds(clock) for clock in (ours, theirs))
    yield Figure("The same, against `Trainer`", fast / slow, f"{fast:,.0f} against {slow:,.0f} tokens/s", 1.3)


def measure() -> Iterator[Figure]:
    yield from _compare(16, 128)
    yield from _compare(8, 256)


if __name__ == "__main__":
    show(measure())
