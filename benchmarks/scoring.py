"""Scoring, against a loop over padded batches that computes all logits, as the challenge's scorer does."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

from babylm.corpus.sources import CorpusSettings, load_corpus
from babylm.evaluation.formats import Item
from babylm.evaluation.loading import LoadedModel, load_scored_model, locate
from babylm.evaluation.passes import scoring_mode
from babylm.evaluation.scoring import evaluate
from babylm.evaluation.tasks import Task, load_tasks
from babylm.models.cpu import tune_cpu
from babylm.models.modeling_gpt_bert import GptBertConfig, GptBertForCausalLM, GptBertForMaskedLM
from babylm.tokenization.loading import load_tokenizer
from babylm.tokenization.recipes import Bpe
from babylm.tokenization.word_counts import TrainingText
from benchmarks.harness import Figure, device, race, real_data, show

BATCH = 64


def _plain_batch(loaded: LoadedModel, sentences: list[str], completions: list[str]) -> torch.Tensor:
    encoded = loaded.tokenizer(sentences, return_offsets_mapping=True)
    rows = [torch.tensor(ids) for ids in encoded["input_ids"]]
    shift = int(loaded.backend != "mlm")
    lookups = [
        (row, at, encoded["input_ids"][row][at])
        for row, offsets in enumerate(encoded["offset_mapping"])
        for at, (_, end) in enumerate(offsets)
        if end > len(sentences[row]) - len(completions[row]) and at >= shift
    ]
    owners, positions, targets = torch.tensor(lookups).T
    ids = pad_sequence(rows, batch_first=True).to(device())
    real = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True).to(device())
    if loaded.backend == "causal":
        logits = loaded.model(input_ids=ids[:, :-1], attention_mask=real[:, :-1]).logits
        values = logits.log_softmax(-1)[owners, positions - 1, targets]
    else:
        parts = []
        for part in torch.arange(len(lookups)).split(BATCH):
            index, masked = torch.arange(len(part)), ids[owners[part]]
            masked[index, positions[part]] = loaded.tokenizer.mask_token_id
            logits = loaded.model(input_ids=masked, attention_mask=real[owners[part]]).logits
            parts.append(logits[index, positions[part] - shift].log_softmax(-1)[index, targets[part]])
        values = torch.cat(parts)
    return torch.zeros(len(rows)).index_add(0, owners, values.cpu())


def plain_scores(loaded: LoadedModel, items: list[Item]) -> torch.Tensor:
    """[items, candidates]. A batch keeps to one file, whose items are alike in length."""
    scores = []
    for _, of_file in groupby(items, key=lambda item: item.path):
        listed = list(of_file)
        for batch in (listed[start : start + BATCH] for start in range(0, len(listed), BATCH)):
            columns = [
                _plain_batch(loaded, [i.sentences[k] for i in batch], [i.completions[k] for i in batch])
                for k in range(len(batch[0].sentences))
            ]
            scores.append(torch.stack(columns, dim=1))
    return torch.cat(scores)


def _sample(task: Task, files: int, per_file: int) -> Task:
    """The first items of files spread over the task; ten times as many on a GPU."""
    per_file *= 10 if device() == "cuda" else 1
    by_file = [list(items) for _, items in groupby(task.items, key=lambda item: item.path)]
    chosen = [by_file[(2 * index + 1) * len(by_file) // (2 * files)] for index in range(files)]
    return replace(task, items=[item for items in chosen for item in items[:per_file]])


def _compare(name: str, loaded: LoadedModel, task: Task, target: float | None, rounds: int = 1) -> Figure:
    loaded.model.to(device()).eval()
    scores = {}

    def ours() -> None:
        evaluation = evaluate(loaded.model, loaded.tokenizer, loaded.backend, [task])
        scores["ours"] = torch.tensor(evaluation.results[0].log_probs)

    def plain() -> None:
        # The same precision and kernels, so that the ratio shows the work saved.
        with scoring_mode(loaded.model):
            scores["plain"] = plain_scores(loaded, task.items)

    # The first pass reads the weights from the disk.
    _plain_batch(loaded, ["A first pass."], ["pass."])
    fast, slow = race(ours, plain, rounds=rounds, warmup=int(device() == "cuda"))
    difference = (scores["ours"] - scores["plain"]).abs().max().item()
    assert difference < 0.01, f"{name}: the scores differ by {difference}"
    detail = f"{len(task.items)} items: {fast:.2f} s against {slow:.2f} s; scores within {difference:.0e}"
    return Figure(f"Scoring {name}", slow / fast, detail, at_least=target)


def measure() -> Iterator[Figure]:
    tune_cpu()  # Both sides gain from it.
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch)
        tasks = {task.name: task for task in load_tasks(real_data() / "eval/fast", cache)}
        corpus = load_corpus(CorpusSettings(train=real_data() / "babylm/train"), cache)
        tokenizer = load_tokenizer(Bpe().folder(TrainingText(corpus.train), cache))
    blimp, boxes = tasks["blimp"], tasks["entity_tracking"]

    gpt2 = load_scored_model(locate("distilbert/distilgpt2"))
    yield _compare("BLiMP, causal, DistilGPT2", gpt2, _sample(blimp, 3, 200), 2)
    yield _compare("entity tracking, causal, DistilGPT2", gpt2, _sample(boxes, 1, 6), 3)
    bert = load_scored_model(locate("distilbert/distilbert-base-uncased"))
    yield _compare("BLiMP, mlm, DistilBERT", bert, _sample(blimp, 3, 16), 2)

    # The sizes of model=tiny. Time does not depend on the weights, so they are left untrained.
    config = GptBertConfig(vocab_size=len(tokenizer))
    causal = LoadedModel(GptBertForCausalLM(config), tokenizer, "causal")
    yield _compare("BLiMP, causal, GPT-BERT tiny", causal, _sample(blimp, 4, 200), 2, rounds=2)
    yield _compare("entity tracking, causal, GPT-BERT tiny", causal, _sample(boxes, 1, 64), 3)
    masked = LoadedModel(GptBertForMaskedLM(config), tokenizer, "mntp")
    yield _compare("BLiMP, mntp, GPT-BERT tiny", masked, _sample(blimp, 3, 64), 2)
    yield _compare("entity tracking, mntp, GPT-BERT tiny", masked, _sample(boxes, 1, 8), None)


if __name__ == "__main__":
    show(measure())
