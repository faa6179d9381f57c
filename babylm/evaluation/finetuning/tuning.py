"""Fine-tunes a model on one task. Its steps are the official ones, with the text tokenized once and little padding."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from babylm.console import caution, duration, note, progress_bar
from babylm.errors import require
from babylm.evaluation.finetuning.data import Classification, Metric, Split
from babylm.evaluation.finetuning.settings import Hyperparameters
from babylm.evaluation.loading import Location, load_body
from babylm.evaluation.passes import context_length
from babylm.models.base import is_altered
from babylm.models.heads import GPT_BERT, PLAIN
from babylm.seeds import generator
from babylm.tokenization.folder import turn_dropout_off

Row = Sequence[int]

# In tokens, what one more pass costs and what it may hold. A GPU is idle in a small pass.
_CPU_PASS, _GPU_PASS = (96, 2048), (4096, 32768)


def batches(rows: int, size: int, seed: int, epoch: int) -> list[list[int]]:
    """An epoch's row numbers, without the last partial batch."""
    return generator(seed, "fine-tuning", epoch).permutation(rows)[: rows // size * size].reshape(-1, size).tolist()


def score(metric: Metric, predicted: Sequence[Any], labels: Sequence[Any]) -> float:
    """In percent. F1 is that of class 1, and a correlation with a constant is 0."""
    pairs = list(zip(predicted, labels, strict=True))
    if metric == "accuracy":
        return 100 * sum(one == other for one, other in pairs) / len(pairs)
    if metric == "f1":
        return 200 * pairs.count((1, 1)) / max(1, list(predicted).count(1) + list(labels).count(1))
    sides = np.array([predicted, labels], dtype=float)
    if metric == "spearman":
        from scipy.stats import rankdata

        sides = rankdata(sides, axis=1)
    # Matthews' correlation is Pearson's, of the classes as one-hot vectors.
    vectors = sides[..., None] == np.unique(sides) if metric == "matthews" else sides[..., None]
    one, other = vectors - vectors.mean(axis=1, keepdims=True)
    is_constant = any(len(np.unique(side)) == 1 for side in sides)
    return 0.0 if is_constant else float(100 * (one * other).sum() / np.sqrt((one**2).sum() * (other**2).sum()))


def majority_score(task: Classification) -> float:
    """Of always answering the commonest label of the scored rows; under F1, of always answering 1."""
    labels = task.scored.labels
    answer = 1 if task.metric == "f1" else Counter(labels).most_common(1)[0][0]
    return score(task.metric, [answer] * len(labels), labels)


def fine_tune(
    location: Location,
    task: Classification,
    hyperparameters: Hyperparameters,
    device: torch.device,
    *,
    trust_remote_code: bool = False,
    batch_tokens: int | None = None,
) -> dict[str, Any]:
    """The chosen epoch's score and predictions, and each epoch's mean loss and validation score."""
    body, tokenizer = load_body(location, trust_remote_code=trust_remote_code)
    turn_dropout_off(tokenizer)
    if getattr(body.config, "babylm_transform", None):
        caution("this model has learnt a transformed language, and is fine-tuned on text in its plain order.")
    limit = min(hyperparameters.max_length, context_length(body) or hyperparameters.max_length)
    splits = (task.train, task.valid, task.test)
    train, valid, test = _encoded(tokenizer, body, task.name, splits, limit, hyperparameters.max_length)
    pad_id = next((i for i in (tokenizer.pad_token_id, tokenizer.eos_token_id) if i is not None), 0)
    torch.manual_seed(hyperparameters.seed)
    model = Classifier(body, len(task.classes) or 1, pad_id, hyperparameters).to(device)
    model.find_trimming(max(train, key=len), limit)
    pass_cost, most_tokens = _CPU_PASS if device.type == "cpu" else _GPU_PASS

    labels = torch.tensor(task.train.labels)
    # A regression learns standard scores, so that one learning rate suits any scale.
    mean, spread = (0.0, 1.0) if task.classes else (float(labels.mean()), float(labels.std()) or 1.0)

    def summed_loss(outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        if task.classes:
            return F.cross_entropy(outputs, wanted, reduction="sum")
        return F.mse_loss(outputs[:, 0], (wanted - mean) / spread, reduction="sum")

    def passes(rows: list[Row]) -> Iterator[tuple[list[int], torch.Tensor]]:
        width = max(map(len, rows))
        lengths = [width if model.trimming == "no" else len(row) for row in rows]
        # Without trimming, the rows may depend on each other, as under a batch norm.
        room = batch_tokens or (width * len(rows) if model.trimming == "no" else most_tokens)
        for group in split_batch(lengths, pass_cost, room):
            yield group, model([rows[index] for index in group], width)

    @torch.no_grad()
    def predict(rows: list[Row]) -> list[Any]:
        model.eval()
        # Where padding has no effect, any rows may share a pass.
        order = sorted(range(len(rows)), key=lambda index: len(rows[index]) if model.trimming == "yes" else 0)
        found: dict[int, Any] = {}
        for start in range(0, len(rows), hyperparameters.valid_batch_size):
            members = order[start : start + hyperparameters.valid_batch_size]
            for group, logits in passes([rows[index] for index in members]):
                answers = logits.argmax(dim=1) if task.classes else mean + spread * logits[:, 0]
                found |= dict(zip((members[index] for index in group), answers.tolist(), strict=True))
        return [found[index] for index in range(len(rows))]

    epochs, size = (hyperparameters.for_task(task)[name] for name in ("epochs", "batch_size"))
    per_epoch = len(train) // size
    optimizer = torch.optim.AdamW(
        model.parameters(),
        hyperparameters.lr,
        hyperparameters.betas,
        hyperparameters.eps,
        hyperparameters.weight_decay,
        fused=True,
    )
    history: dict[str, list[float]] = {"losses": [], "valid_scores": []}
    best: dict[str, Any] = {}
    start = time.monotonic()
    for epoch in range(epochs):
        model.train()
        total = torch.zeros((), device=device)
        with progress_bar() as bar:
            steps = bar.track(
                batches(len(train), size, hyperparameters.seed, epoch), description=f"Fine-tuning on {task.name}"
            )
            for step, batch in enumerate(steps, epoch * per_epoch):
                optimizer.param_groups[0]["lr"] = hyperparameters.lr * hyperparameters.factor(step, epochs * per_epoch)
                for group, logits in passes([train[index] for index in batch]):
                    loss = summed_loss(logits, labels[batch][group].to(device)) / size
                    loss.backward()
                    total += loss.detach()
                optimizer.step()
                optimizer.zero_grad()
        mean_loss = float(total) / per_epoch
        require(math.isfinite(mean_loss), f"fine-tuning on {task.name} diverged in epoch {epoch + 1}. Lower lr.")
        predicted = predict(valid)
        reached = score(task.metric, predicted, task.valid.labels)
        if task.takes_last_epoch or reached > max(history["valid_scores"], default=-math.inf):
            best = {"epoch": epoch + 1, "predictions": predict(test) if test else predicted}
        history["losses"].append(mean_loss)
        history["valid_scores"].append(reached)
        left = duration((time.monotonic() - start) / (epoch + 1) * (epochs - epoch - 1))
        entries = f"loss {mean_loss:.3f}, {task.metric} {reached:.2f}"
        note(f"{task.name}, epoch {epoch + 1} of {epochs}: {entries}" + f"; {left} more" * (epoch + 1 < epochs))
    final = {"score": score(task.metric, best["predictions"], task.scored.labels), "majority": majority_score(task)}
    return final | history | best


def _encoded(
    tokenizer: Any, body: Any, name: str, splits: Sequence[Split | None], limit: int, asked: int
) -> list[list[Row]]:
    encoded: list[list[Row]] = []
    for split in splits:
        columns = [list(column) for column in zip(*split.texts, strict=True)] if split else []
        options = {
            "truncation": True,
            "max_length": limit,
            "return_attention_mask": False,
            "split_special_tokens": True,
        }
        encoded.append(tokenizer(*columns, **options)["input_ids"] if split else [])
    rows = [row for part in encoded for row in part]
    require(all(rows), f"{name} has a row without any token. Remove the rows whose text is empty.")
    known = body.config.get_text_config().vocab_size
    require(
        max(map(max, rows)) < known,
        f"{name} needs the token {max(map(max, rows))}, but the model's embedding has {known:,}. "
        "Save the tokenizer that the model was trained with.",
    )
    if cut := sum(len(row) == limit for row in rows):
        cause = f"max_length={asked}" if limit == asked else f"the model's context of {limit} tokens"
        (note if limit == asked else caution)(
            f"{name}: {cut:,} of {len(rows):,} rows reach {cause}, and are cut there."
        )
    return encoded


# A pretrained model without its head, under the challenge's classification head.

# What a pass may leave out of its batch's padding: nothing, all, or all if it is told the tokens' places.
Trimming = Literal["no", "yes", "with positions"]

_PROBE_TOLERANCE = 1e-4
_MOST_HEAD_WIDTH_ON_LOGITS = 512


class Classifier(nn.Module):
    def __init__(self, body: Any, classes: int, pad_id: int, hyperparameters: Hyperparameters) -> None:
        super().__init__()
        self.body, self._pad_id, self._hyperparameters = body, pad_id, hyperparameters
        self.trimming: Trimming = "no"
        width = inputs = body.config.get_text_config().hidden_size
        if width is None:
            caution("this network has no part named head, and so no hidden state: its logits are classified instead.")
            inputs, width = body.config.vocab_size, min(body.config.vocab_size, _MOST_HEAD_WIDTH_ON_LOGITS)
        norm = partial(nn.LayerNorm, eps=hyperparameters.head_norm_eps, elementwise_affine=False)
        self.head = nn.Sequential(
            *(norm(inputs), nn.Linear(inputs, width), nn.GELU(), norm(width)),
            *(nn.Dropout(hyperparameters.head_dropout), nn.Linear(width, classes)),
        )

    def train(self, mode: bool = True) -> "Classifier":
        super().train(mode)
        self.body.train(mode and self._hyperparameters.model_dropout)
        return self

    def forward(self, rows: Sequence[Row], batch_width: int) -> Tensor:
        """Logits [rows, classes], as if the rows were padded to `batch_width`."""
        return self.head(self._pooled(rows, batch_width, self.trimming))

    @torch.no_grad()
    def find_trimming(self, sample: Row, limit: int) -> None:
        """With absolute positions, padding on the left moves the tokens, and the challenge keeps that."""
        if any(isinstance(part, nn.modules.batchnorm._BatchNorm) for part in self.modules()):
            return
        self.eval()
        width = min(limit, 48)
        rows = [sample[: width // 2], sample[: max(2, min(len(sample), width // 2) - 3)]]
        expected = self._pooled(rows, width, "no")
        for trimming in ("yes", "with positions"):
            try:
                found = self._pooled(rows, width, trimming)
            except Exception:
                # An architecture may reject positions in any way it likes.
                continue
            if (found - expected).abs().max() <= _PROBE_TOLERANCE * expected.abs().max():
                self.trimming = trimming
                return

    def _pooled(self, rows: Sequence[Row], batch_width: int, trimming: Trimming) -> Tensor:
        device, on_left = next(self.head.parameters()).device, self._hyperparameters.padding_side == "left"
        width = batch_width if trimming == "no" else max(map(len, rows))
        gaps = [[self._pad_id] * (width - len(row)) for row in rows]
        ids = torch.tensor([[*gap, *row] if on_left else [*row, *gap] for row, gap in zip(rows, gaps, strict=True)])
        lengths, places = torch.tensor([len(row) for row in rows]), torch.arange(width)
        first = width - lengths if on_left else torch.zeros_like(lengths)
        real = (places >= first[:, None]) & (places < (first + lengths)[:, None])
        inputs = {"input_ids": ids, "attention_mask": real.long()}
        if trimming == "with positions":
            inputs["position_ids"] = (places + (batch_width - width) * on_left).expand_as(ids)
        inputs = {name: value.to(device, non_blocking=True) for name, value in inputs.items()}
        if self._hyperparameters.pooling == "mean":
            states = self._states(inputs, None).unflatten(0, ids.shape)
            return (states * inputs["attention_mask"][..., None]).sum(dim=1) / lengths.to(device)[:, None]
        read = first if self._hyperparameters.pooling == "first" else first + lengths - 1
        return self._states(inputs, (torch.arange(len(rows)) * width + read).to(device, non_blocking=True))

    def _states(self, inputs: dict[str, Tensor], positions: Tensor | None) -> Tensor:
        """The last hidden state at flat `positions`, or at all. Our own networks skip what is not read."""
        body, ids, mask = self.body, inputs["input_ids"], inputs["attention_mask"]
        if body.config.model_type == PLAIN:
            logits, hidden = body.run(ids, mask, body.config.is_decoder, positions)
            return logits if hidden is None else hidden
        if body.config.model_type == GPT_BERT and positions is not None and not is_altered(body):
            places = inputs.get("position_ids")
            return body.encode(body.embedding(ids), mask, body.config.is_decoder, places, only=positions)[-1]
        states = body(**inputs)[0][:, -ids.shape[1] :].flatten(0, 1)
        return states if positions is None else states[positions]


# Splits a batch into forward passes with little padding.


def split_batch(lengths: Sequence[int], pass_cost: int, most_tokens: int) -> list[list[int]]:
    """Groups of row numbers with the fewest padded tokens in all, if a pass costs as much as `pass_cost` of them."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    # For the first n rows in that order: their cost, and where the last group begins.
    best = [(0, 0)]
    for end, row in enumerate(order, 1):
        earliest = max(0, end - max(1, most_tokens // lengths[row]))
        best.append(min((best[i][0] + (end - i) * lengths[row] + pass_cost, i) for i in range(earliest, end)))
    groups, end = [], len(order)
    while end:
        groups.append(order[best[end][1] : end])
        end = best[end][1]
    return groups
