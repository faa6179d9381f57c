"""Reading, age of acquisition and fine-tuning as the challenge defines them, one plain step after another."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn


@torch.no_grad()
def _next_token(model: Any, tokenizer: Any, backend: str, context: str, token: int) -> float:
    ids = tokenizer(context + ("" if backend == "causal" else 3 * tokenizer.mask_token))["input_ids"]
    place = -1 if backend == "causal" else ids.index(tokenizer.mask_token_id) - (backend == "mntp")
    return -float(model(input_ids=torch.tensor([ids], device=model.device)).logits[0, place].log_softmax(0)[token])


def reading_surprisal(model: Any, tokenizer: Any, backend: str, context: str, word: str) -> float:
    ids = tokenizer(word, add_special_tokens=False)["input_ids"]
    total = _next_token(model, tokenizer, backend, context, ids[0])
    for index in range(1, len(ids)):
        context += tokenizer.decode(ids[index - 1])
        again = tokenizer(tokenizer.decode(ids[index]), add_special_tokens=False)["input_ids"]
        total += _next_token(model, tokenizer, backend, context, again[0])
    return total


@torch.no_grad()
def completion_surprisal(model: Any, tokenizer: Any, backend: str, context: str, word: str) -> float:
    sentence = f"{context.strip()} {word}"
    encoded = tokenizer(sentence, return_offsets_mapping=True)
    ids = torch.tensor(encoded["input_ids"], device=model.device)
    scored = [i for i, (_, end) in enumerate(encoded["offset_mapping"]) if end > len(sentence) - len(word)]
    rows = ids.repeat(1 if backend == "causal" else len(scored), 1)
    if backend != "causal":
        rows[range(len(scored)), scored] = tokenizer.mask_token_id
    logits = model(input_ids=rows).logits
    places = [(n % len(rows), i - (backend != "mlm"), ids[i]) for n, i in enumerate(scored)]
    return -sum(float(logits[row, place].log_softmax(0)[token]) for row, place, token in places)


def fine_tune(
    body: Any,
    tokenizer: Any,
    task: Any,
    batches: Callable[[int], Sequence[Sequence[int]]],
    epochs: int,
    lr: float = 3e-5,
) -> tuple[list[float], list[list[int]]]:
    """Each epoch's mean loss and predictions, without dropout. The head is drawn from torch's generator."""
    width = body.config.hidden_size
    norm = nn.LayerNorm(width, elementwise_affine=False)
    head = nn.Sequential(norm, nn.Linear(width, width), nn.GELU(), norm, nn.Linear(width, len(task.classes)))
    head.to(body.device)

    def logits(texts: Sequence[tuple[str, ...]]) -> Tensor:
        options = {"padding": True, "padding_side": "left", "truncation": True, "max_length": 512}
        inputs = tokenizer(list(texts), return_tensors="pt", **options).to(body.device)
        return head(body(input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"])[0][:, -1])

    optimizer = torch.optim.AdamW([*body.eval().parameters(), *head.parameters()], lr, weight_decay=0.01)
    steps = epochs * len(batches(0))
    warm = math.floor(0.06 * steps)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda s: s / warm if s < warm else 0.1 + 0.45 * (1 + math.cos(math.pi * (s - warm) / (steps - warm))),
    )
    losses, predictions = [], []
    for epoch in range(epochs):
        total = 0.0
        for rows in batches(epoch):
            labels = torch.tensor([task.train.labels[row] for row in rows], device=body.device)
            loss = nn.functional.cross_entropy(logits([task.train.texts[row] for row in rows]), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        losses.append(total / len(batches(epoch)))
        with torch.no_grad():
            parts = [logits(task.valid.texts[start : start + 64]) for start in range(0, len(task.valid.texts), 64)]
        predictions.append(torch.cat(parts).argmax(dim=1).tolist())
    return losses, predictions
