"""Masking and AMLM's feedback for 16,384 tokens."""

import random
from collections.abc import Iterator

import torch
from transformers import DataCollatorForLanguageModeling

from babylm.masking.adaptive import Outcome
from babylm.masking.amlm import AmlmMasker
from babylm.masking.corruption import Corruption
from babylm.masking.noise import Noise
from babylm.objectives.base import NO_TARGET, Step
from babylm.objectives.mlm import Mlm
from babylm.tokenization.vocabulary import Vocabulary
from benchmarks.harness import Figure, device, race, show
from benchmarks.jobs import real_run, untrained

RATE = 0.3


def loop_over_tokens(
    tokens: torch.Tensor, table: list[float], vocabulary: Vocabulary
) -> tuple[torch.Tensor, list[int]]:
    """As a script does it: token by token, reading and writing the tensors."""
    inputs, targets = tokens.clone(), torch.full_like(tokens, NO_TARGET)
    for row in range(len(tokens)):
        ids = [tokens[row, place].item() for place in range(tokens.shape[1])]
        maskable = [place for place, token in enumerate(ids) if token not in vocabulary.special_ids]
        scale = RATE * len(maskable) / sum(table[ids[place]] for place in maskable)
        for place in maskable:
            if random.random() < min(0.95, table[ids[place]] * scale):
                targets[row, place], draw = ids[place], random.random()
                if draw < 0.9:
                    inputs[row, place] = vocabulary.mask_id if draw < 0.8 else random.randrange(5, vocabulary.size)
    right, totals = [0] * vocabulary.size, [0] * vocabulary.size
    for target, predicted in zip(targets.flatten(), inputs.flatten(), strict=True):
        if target != NO_TARGET:
            totals[target] += 1
            right[target] += int(predicted == target)
    return targets, totals


def measure() -> Iterator[Figure]:
    settings = ("masking=amlm", "data.batch_size=128", "trainer.max_steps=8", "validation.max_tokens=128")
    data = untrained(*settings).data
    host_tokens, vocabulary = data.batch_at(0, 8).tokens, data.prepared.vocabulary
    with real_run(*settings) as result:
        step_seconds = host_tokens.numel() / result.summary["train/tokens_per_s"]
    tokens, masker, corruption = host_tokens.to(device()), AmlmMasker(), Corruption(vocabulary, device())
    masker.setup(torch.zeros(vocabulary.size, dtype=torch.long, device=device()), RATE)
    collator = DataCollatorForLanguageModeling(data.loaded_tokenizer, mlm_probability=RATE)
    rows = [{"input_ids": row} for row in host_tokens.tolist()]

    def ours() -> torch.Tensor:
        examples = Mlm().examples(Step(tokens, None, 0, 8, RATE, Noise(tokens, 0), masker, corruption))
        places = examples.was_masked.flatten().nonzero().flatten()
        targets = examples.targets.take(places)
        # In both versions the input stands in for the model's prediction.
        right = examples.inputs.take(places) == targets
        masker.observe(
            Outcome(targets, examples.was_masked.take(places), examples.showed_mask.take(places), right, right)
        )
        return examples.targets

    loops = lambda: loop_over_tokens(host_tokens, [RATE] * vocabulary.size, vocabulary)  # noqa: E731
    # The draws differ, so the check is on the rate and on each side's tally of its own masks.
    looped, totals = loops()
    for targets, tally in [
        (ours().cpu(), masker.tally[1].tolist()),
        (looped, totals),
        (collator(rows)["labels"], None),
    ]:
        chosen = targets[targets != NO_TARGET]
        assert abs(len(chosen) / (128 * 127) - RATE) < 0.015
        assert tally is None or tally == chosen.bincount(minlength=vocabulary.size).tolist()

    repeated, by_loops, by_collator = race(
        lambda: [ours() for _ in range(20)], loops, lambda: collator(rows), rounds=15
    )
    seconds = repeated / 20
    ms = f"{seconds * 1e3:.2f} ms"
    yield Figure("Masking and feedback, against loops", by_loops / seconds, f"{ms}, {by_loops * 1e3:.0f} ms", 100)
    yield Figure(
        "The same, against transformers' collator", by_collator / seconds, f"{ms}, {by_collator * 1e3:.1f} ms", 3
    )
    yield Figure(
        "The same, share of a step of tiny",
        100 * seconds / step_seconds,
        f"step {step_seconds * 1e3:.0f} ms",
        at_most=1,
        unit="%",
    )


if __name__ == "__main__":
    show(measure())
