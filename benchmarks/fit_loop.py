"""The whole fit loop against a bare loop over the same step."""

import statistics
import time
from collections.abc import Iterator

import torch

from babylm.cli.pretraining import PretrainingJob
from babylm.masking.corruption import Corruption
from babylm.masking.noise import Noise
from babylm.objectives.base import Scoring, Step
from babylm.seeds import derive_seed
from benchmarks.harness import Figure, device, show
from benchmarks.jobs import real_job

STEPS, WARM_STEPS, ROUNDS = 60, 10, 3
SETTINGS = ("masking=amlm", f"trainer.max_steps={STEPS}", "validation.max_tokens=128", "trainer.precision=32-true")


def fit_loop(job: PretrainingJob) -> tuple[float, float]:
    """Seconds a step, and the last loss. The loader, the callbacks and logging are inside the time."""
    summary = job.train()
    speeds = [row["train/tokens_per_s"] for row in job.run.folder.read_metrics() if row["step"] > WARM_STEPS]
    return job.data.batches.tokens_per_step / statistics.harmonic_mean(speeds), summary["train/loss"]


def bare_loop(job: PretrainingJob) -> tuple[float, float]:
    """The same, with the batches ready on the device and nothing but the step in the loop."""
    model, method, prepared = job.module.model.to(device()).train(), job.module.method, job.data.prepared
    optimizer, corruption = job.run.optimizer.build(model), Corruption(prepared.vocabulary, device())
    peaks = [group["lr"] for group in optimizer.param_groups]
    method.masker.setup(torch.tensor(prepared.train.counts, device=device()), method.rates.mask_ratio)
    batches = [job.data.batch_at(number, STEPS).tokens.to(device()) for number in range(STEPS)]
    for number, tokens in enumerate(batches):
        if number == WARM_STEPS:
            optimizer.param_groups[0]["params"][0].sum().item()  # waits for a GPU
            start = time.perf_counter()
        torch.manual_seed(derive_seed(0, "dropout", number, 0))
        for group, peak in zip(optimizer.param_groups, peaks, strict=True):
            group["lr"] = peak * job.run.schedule.factor(number, STEPS)
        rate, noise = method.rates.at(number, STEPS), Noise(tokens, 0, number)
        examples = method.objective.examples(Step(tokens, None, number, STEPS, rate, noise, method.masker, corruption))
        loss = (
            method.objective.loss(model, examples, Scoring(static_shapes=tokens.is_cuda)).losses / examples.counts()
        ).sum()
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
            with real_job(*SETTINGS) as job:
                results[loop].append(loop(job))
    (ours, our_loss), (bare, bare_loss) = (statistics.median_low(runs) for runs in results.values())
    assert abs(our_loss - bare_loss) < 0.01, (our_loss, bare_loss)
    yield Figure(
        "Fit loop of tiny, against a bare loop", bare / ours, f"{ours * 1e3:.1f} ms, {bare * 1e3:.1f} ms a step", 0.95
    )


if __name__ == "__main__":
    show(measure())
