"""Draws the pictures in docs/images from finished runs. The page of each picture gives the runs' commands.

python -m benchmarks.figures curve RUN
python -m benchmarks.figures amlm RUN
python -m benchmarks.figures objectives SWEEP
"""

import sys
from pathlib import Path

import numpy as np
import yaml
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from babylm.config.text import build_data_module
from babylm.files import read_json
from babylm.tokenization.loading import load_tokenizer
from babylm.training.checkpoint import read_checkpoint
from babylm.training.run_folder import RunFolder

IMAGES = Path(__file__).parents[1] / "docs/images"


def new_axes(xlabel: str, ylabel: str) -> Axes:
    axes = Figure(figsize=(6.4, 3.4), layout="constrained").subplots()
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def save(axes: Axes, name: str) -> None:
    axes.legend(frameon=False)
    IMAGES.mkdir(exist_ok=True)
    axes.get_figure(root=True).savefig(IMAGES / f"{name}.png", dpi=110)


def curve(run: RunFolder) -> None:
    rows, axes = run.read_metrics(), new_axes("millions of words seen", "train/loss (nats a token)")
    right = axes.twinx()
    right.set(ylabel="valid/bits_per_byte")
    right.spines["top"].set_visible(False)
    for side, name, style in [(axes, "train/loss", {"color": "0.7"}), (right, "valid/bits_per_byte", {"marker": "o"})]:
        points = [(row["words_seen"] / 1e6, row[name]) for row in rows if name in row]
        side.plot(*zip(*points, strict=True), label=name, **style)
    axes.plot([], [], marker="o", label="valid/bits_per_byte")  # one legend for both sides
    save(axes, "real_run")


def amlm(run: RunFolder) -> None:
    counts = build_data_module(run.read_config()).prepared.train.counts
    weights, seen = read_checkpoint(run.checkpoint)["masker"]["table"].numpy(), counts > 0
    axes = new_axes("count in the training text", "AMLM weight")
    axes.scatter(counts[seen], weights[seen], s=5, alpha=0.4, linewidths=0, label="a token type")
    axes.axhline(median := np.median(weights[seen]), color="black", linestyle=":", label="median")
    axes.set_xscale("log")
    tokenizer = load_tokenizer(run.model)
    for word in ("the", "of", "you", "was"):
        token = tokenizer(f"a {word}")["input_ids"][-1]
        axes.annotate(word, (counts[token], weights[token]), (3, 0), textcoords="offset points")
        print(f"{word}: {weights[token]:.4f}, median {median:.4f}")
    save(axes, "amlm_weights")


def objectives(sweep: Path) -> None:
    scores: dict[str, dict[str, float]] = {}
    for summary in sorted(sweep.glob("*/summary.json")):
        run = RunFolder(summary.parent)
        choices = run.read_config()["choices"]
        lines = (run.evaluation / "items.jsonl").read_text().splitlines()
        on_order = [item["correct"] for item in map(yaml.safe_load, lines) if item["subtask"].startswith("order_")]
        score = scores.setdefault(choices["shuffle"], {})[choices["objective"]] = 100 * float(np.mean(on_order))
        print(f"{run.path.name}: all pairs {read_json(summary)['eval/demo']:.1f}, pairs on order {score:.1f}")
    axes = new_axes("objective", "right, of the pairs that differ in order (%)")
    for place, (shuffle, by_objective) in enumerate(scores.items()):
        places = np.arange(len(by_objective))
        axes.bar(places + 0.4 * place - 0.2, list(by_objective.values()), 0.4, label=f"shuffle={shuffle}")
        axes.set_xticks(places, list(by_objective))
    axes.axhline(50, color="black", linestyle=":")
    axes.set(ylim=(0, 125), yticks=range(0, 101, 25))
    save(axes, "objectives")


if __name__ == "__main__":
    picture, folder = sys.argv[1], Path(sys.argv[2])
    objectives(folder) if picture == "objectives" else {"amlm": amlm, "curve": curve}[picture](RunFolder(folder))
