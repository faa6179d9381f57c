"""The whole fit loop against a bare loop over the same step."""

import statistics
import time
from collections.abc import Iterator

import torch

from babylm.masking.corruption import Corruption
from babylm.masking.noise import Noise
from babylm.objectives.base import Scoring, Step
from babylm.seeds import derive_seed
from babylm.training.run_folder import RunFolder
from benchmarks.harness import Figure, device, show
from benchmarks.jobs import real_run, untrained

STEPS, WARM_STEPS, ROUNDS, ROWS, LENGTH = 60, 10, 3, 32, 128
SETTINGS = ("masking=amlm", f"trainer.max_steps={STEPS}", "validation.max_tokens=128", "trainer.precision=32-true")
SETTINGS += (f"data.batch_size={ROWS}", f"data.max_seq_len={LENGTH}")


def fit_loop() -> tuple[float, float]:
    """Seconds a step, and the last loss. The loader, the callbacks and logging are inside the time."""
    with real_run(*SETTINGS) as result:
        rows = RunFolder(result.run_dir).read_metrics()
    speeds = [row["train/tokens_per_s"] for row in rows if row["step"] > WARM_STEPS]
    return ROWS * LENGTH / statistics.harmonic_mean(speeds), result.summary["train/loss"]


def bare_loop() -> tuple[float, float]:
    """The same, with the batches ready on the device and nothing but the step in the loop."""
    module = untrained(*SETTINGS)
    model, prepared = module.model.to(device()).train(), module.data.prepared
    optimizer, corruption = module.optimization.optimizer.build(model), Corruption(prepared.vocabulary, device())
    peaks = [group["lr"] for group in optimizer.param_groups]
    module.masker.setup(torch.tensor(prepared.train.counts, device=device()), module.rates.mask_ratio)
    batches = [module.data.batch_at(number, STEPS).tokens.to(device()) for number in range(STEPS)]
    for number, tokens in enumerate(batches):
        if number == WARM_STEPS:
            optimizer.param_groups[0]["params"][0].sum().item()  # waits for a GPU
            start = time.perf_counter()
        torch.manual_seed(derive_seed(0, "dropout", number, 0))
        for group, peak in zip(optimizer.param_groups, peaks, strict=True):
            group["lr"] = peak * module.optimization.schedule.factor(number, STEPS)
        rate, noise = module.rates.at(number, STEPS), Noise(tokens, 0, number)
        examples = module.objective.examples(Step(tokens, None, number, STEPS, rate, noise, module.masker, corruption))
        loss = (module.objective.loss(model, examples, Scoring()).losses / examples.counts()).sum()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
    last = loss.item()
    return (time.perf_counter() - start) / (STEPS - WARM_STEPS), last


def measure() -> Iterator[Figure]:
    results: dict[object, list[tuple[float, float]]] = {fit_loop: [], bare_loop: []}
    for _ in range(ROUNDS):
        for loop in (fit_loop, bare_loop):
            results[loop].append(loop())
    (ours, our_loss), (bare, bare_loss) = (statistics.median_low(runs) for runs in results.values())
    assert abs(our_loss - bare_loss) < 0.01, (our_loss, bare_loss)
    yield Figure(
        "Fit loop of tiny, against a bare loop", bare / ours, f"{ours * 1e3:.1f} ms, {bare * 1e3:.1f} ms a step", 0.95
    )


if __name__ == "__main__":
    show(measure())
