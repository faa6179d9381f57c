"""Runs with chosen figures, in memory and as folders."""

import json
from pathlib import Path

import yaml

from babylm.reporting.runs import Run
from babylm.trees import flatten

CONFIG = {
    "choices.masking": "standard",
    "choices.objective": "mlm",
    "choices.optimizer": "lamb",
    "masking.mask_ratio": 0.3,
    "optimizer.lr": 0.007,
}
SUMMARY = {
    "format_version": 1,
    "task": "text",
    "steps": 20,
    "words_seen": 2000,
    "text_fingerprint": "text",
    "valid_is_sampled": False,
    "tokenizer_fingerprint": "tokens",
    "evaluation": {"demo": {"folder": "pairs", "fingerprint": "pairs", "backend": "mlm"}},
}
AMLM = {"choices.masking": "amlm", "masking.amlm_lambda": 0.2, "masking._target_": "Amlm"}


def simulated(seed, summary=None, config=None, name=None):
    name = name or "_".join(map(str, [*(config or {}).values(), seed]))
    config = flatten({**CONFIG, "seed": seed, "run_dir": name, **(config or {})})
    return Run(name, Path(name), config, {**SUMMARY, **(summary or {})})


def seeds(values, config=None, metric="eval/demo", first_seed=1):
    return [simulated(seed, {metric: value}, config) for seed, value in enumerate(values, first_seed)]


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def save(root, *runs):
    for run in runs:
        folder, nested = root / run.name, {}
        for key, value in run.config.items():
            group, _, name = key.rpartition(".")
            (nested.setdefault(group, {}) if group else nested)[name] = value
        curve = [
            {"step": step, "words_seen": 100 * step, **{m: v * (1 + step) / 21 for m, v in run.metrics.items()}}
            for step in (0, 10, 20)
        ]
        write_lines(folder / "metrics.jsonl", curve)
        (folder / "config.yaml").write_text(yaml.safe_dump(nested))
        (folder / "summary.json").write_text(json.dumps(run.summary))
    return root


def save_items(folder, correct, weights=None, subtasks=None, task="demo"):
    weights, subtasks = weights or [1 / len(correct)] * len(correct), subtasks or ["all"] * len(correct)
    rows = [
        {"task": task, "file": "f.jsonl", "line": line, "subtask": subtask, "correct": right, "weight": weight}
        for line, (right, weight, subtask) in enumerate(zip(correct, weights, subtasks, strict=True))
    ]
    write_lines(folder / "evaluation" / "items.jsonl", rows)
