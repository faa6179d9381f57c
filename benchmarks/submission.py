"""Reading, age of acquisition and fine-tuning, against the plain steps of the challenge's definitions."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from babylm.corpus.reading import ReadOptions
from babylm.evaluation.aoa import AoaTask, read_aoa
from babylm.evaluation.finetuning.data import OwnTable, Split, find_files, read_task
from babylm.evaluation.finetuning.settings import Hyperparameters
from babylm.evaluation.finetuning.tuning import batches, fine_tune
from babylm.evaluation.loading import LoadedModel, Location, load_body, load_scored_model, locate
from babylm.evaluation.passes import scoring_mode
from babylm.evaluation.reading import ReadingTask, read_table
from babylm.evaluation.scoring import score_task
from babylm.evaluation.token_scores import TokenScorer
from babylm.models.cpu import tune_cpu
from benchmarks import plain_human
from benchmarks.harness import Figure, device, race, real_data, show
from benchmarks.jobs import real_run


def _surprisals(name: str, loaded: LoadedModel, task: ReadingTask | AoaTask, stride: int) -> Figure:
    """We take the whole task, whose contexts are shared. The plain way takes every `stride`-th word."""
    loaded.model.to(device())
    if isinstance(task, ReadingTask):
        words = [(word.context, word.spelling) for word in (*task.words, *filter(None, task.previous or ()))]
        one = plain_human.reading_surprisal
    else:
        words = [(context, word) for word, contexts in task.contexts.items() for context in contexts]
        one = plain_human.completion_surprisal
    found = {}

    def ours() -> None:
        result = score_task(TokenScorer(loaded.model, loaded.tokenizer, loaded.backend), task)
        columns = result["surprisals"].values() if task.kind == "aoa" else result.values()
        found["ours"] = [value for column in columns for value in column if value is not None][::stride]

    def plain() -> None:
        with scoring_mode(loaded.model) as model:
            found["plain"] = [one(model, loaded.tokenizer, loaded.backend, *word) for word in words[::stride]]

    one(loaded.model, loaded.tokenizer, loaded.backend, "A first", "pass")
    fast, sampled = race(ours, plain, rounds=1, warmup=int(device() == "cuda"))
    slow, difference = sampled * len(words) / len(found["plain"]), np.abs(np.subtract(*found.values())).max()
    assert difference < 0.001, f"{name}: the surprisals differ by {difference}"
    detail = f"{len(words):,} words: {fast:.1f} s against {slow:.1f} s, from 1 in {stride}; within {difference:.0e}"
    return Figure(f"{task.name.capitalize()}, {name}", slow / fast, detail, at_least=5)


def _fine_tuning(name: str, location: Location, task_name: str, rows: int) -> Figure:
    """Two epochs on the first rows, without dropout so that the results can be compared."""
    files = find_files(real_data() / "eval/glue_filtered")[task_name]
    task = read_task(task_name, files, ReadOptions(), OwnTable())
    train, valid = (
        Split(s.texts[:count], s.labels[:count]) for s, count in [(task.train, rows), (task.valid, rows // 4)]
    )
    task, hyperparameters = (
        replace(task, train=train, valid=valid),
        Hyperparameters(epochs=2, head_dropout=0, model_dropout=False),
    )
    losses = {}

    def ours() -> None:
        losses["ours"] = fine_tune(location, task, hyperparameters, torch.device(device()))["losses"]

    def plain() -> None:
        body, tokenizer = load_body(location)
        torch.manual_seed(hyperparameters.seed)
        order = lambda epoch: batches(rows, 32, hyperparameters.seed, epoch)  # noqa: E731
        losses["plain"] = plain_human.fine_tune(body.to(device()), tokenizer, task, order, 2)[0]

    load_body(location)
    fast, slow = race(ours, plain, rounds=1, warmup=int(device() == "cuda"))
    difference = np.abs(np.subtract(*losses.values())).max()
    assert difference < 0.001, f"{name}: the losses differ by {difference}"
    detail = f"{rows} rows: {fast:.1f} s against {slow:.1f} s; losses within {difference:.0e}"
    return Figure(f"Fine-tuning on {task_name}, {name}", slow / fast, detail, at_least=1.3)


def measure() -> Iterator[Figure]:
    reading = read_table(real_data() / "eval/reading/reading_data.csv", ReadOptions())
    aoa = read_aoa(real_data() / "eval/aoa", ReadOptions())

    def part(step: int) -> AoaTask:
        """Its contexts share nothing, so a sample stands for all."""
        return replace(aoa, contexts=dict(list(aoa.contexts.items())[::step]))

    # Time does not depend on the weights, so one step of training is enough.
    for settings in ("experiment=cpu_speedrun", "model=tiny"):
        quick = ("tokenizer=bpe", "tokenizer.vocab_size=4096", "trainer.max_steps=1", "validation.max_tokens=512")
        with real_run(settings, *quick) as result:
            location = locate(str(result.run_dir))
            tune_cpu()  # Both sides gain from it.
            loaded = load_scored_model(location)
            name = f"`{settings}`, {loaded.backend}"
            figures = [_surprisals(name, loaded, reading, 8), _surprisals(name, loaded, part(8), 4)]
            figures += [_fine_tuning(f"`{settings}`", location, task, 256) for task in ("mrpc", "rte")]
        yield from figures
    gpt2 = load_scored_model(locate("distilbert/distilgpt2"))
    yield _surprisals("DistilGPT2", gpt2, reading, 40)
    yield _surprisals("DistilGPT2", gpt2, part(32), 4)
    yield _fine_tuning("DistilBERT", locate("distilbert/distilbert-base-uncased"), "mnli", 64)


if __name__ == "__main__":
    show(measure())
