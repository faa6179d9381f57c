"""The model card of an export, filled from its run."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import yaml

from babylm.hf.stages import FORMAT_VERSION
from babylm.models.heads import GPT_BERT

# They describe the machine and the bookkeeping, not the model.
_LEFT_OUT = {"run_dir", "cache_dir", "sweep", "logger", "checkpoint", "choices", "contents"}
# One of the Hub's own values. Only the user can choose a license.
_NO_LICENSE = "unknown"
_ROLES = {"weights": "the weights", "teacher": "distillation", "scorer": "the curriculum"}
_USES = {
    "causal": ("text-generation", "Once upon a time"),
    "mlm": ("fill-mask", "The children are<mask>."),
    "mntp": ("fill-mask", "The children are<mask>."),
    "rtd": ("token-classification", "The children is playing."),
}


def model_card(model_config: Mapping[str, Any], facts: Mapping[str, Any], max_length: int | None = None) -> str:
    backend, config = model_config["babylm_backend"], facts.get("config", {})
    header = {"library_name": "transformers", "pipeline_tag": _USES[backend][0], "tags": ["babylm"]}
    header["license"] = facts.get("license") or _NO_LICENSE
    data = config.get("data", {})
    if not data.get("train") and "/" in str(data.get("name")):
        header["datasets"] = [data["name"]]
    sections = [
        _front_matter(header, facts),
        f"# {_title(model_config)}, pretrained with babylm",
        _table(["Training", ""], _training_rows(facts)),
        *_lineage(facts),
        "## Scores",
        _scores(facts, backend),
        "## Use",
        _usage(model_config),
        "## Fine-tuning",
        _fine_tuning(model_config, max_length),
        "## Limits",
        "This is a research model that has seen little text. It repeats the errors and biases of its corpus.",
        "## Settings",
        _fenced("yaml", _settings(config)),
    ]
    return "\n\n".join(sections) + "\n"


def lineage_card(facts: Mapping[str, Any]) -> str:
    """For a merge of models from elsewhere."""
    sections = [
        _front_matter({"library_name": "transformers", "license": _NO_LICENSE}, facts),
        "# A weighted mean of models",
        *_lineage(facts),
    ]
    return "\n\n".join([*sections, "## Settings", _fenced("yaml", _settings(facts["config"]))]) + "\n"


def _front_matter(header: Mapping[str, Any], facts: Mapping[str, Any]) -> str:
    """The lineage is here so that it travels with the model, and a later run can count its words."""
    record = {"babylm": {"format_version": FORMAT_VERSION, "stages": facts["lineage"]}} if "lineage" in facts else {}
    return f"---\n{yaml.safe_dump({**header, **record}, sort_keys=False)}---"


def _lineage(facts: Mapping[str, Any]) -> list[str]:
    rows = [
        [
            _code(stage["name"]) if stage["name"] else "this model",
            _ROLES[stage["role"]],
            *("unknown" if stage[key] is None else f"{stage[key]:,}" for key in ("words_seen", "corpus_words")),
        ]
        for stage in facts.get("lineage", ())
        if stage["words_seen"] != 0
    ]
    is_alone = len(facts.get("lineage", ())) < 2
    return [] if is_alone else ["## Lineage", _table(["Stage", "Through", "Words seen there", "Words of text"], rows)]


def _title(model_config: Mapping[str, Any]) -> str:
    model_type = model_config["model_type"]
    stock = "GPT-BERT" if model_type == GPT_BERT else model_type.removeprefix("babylm_")
    if "babylm_code" not in model_config:
        return stock
    network = model_config["babylm_code"]["recipe"]["own_classes"].get("network")
    return network.partition(":")[2] if network else f"A variant of {stock}"


def _training_rows(facts: Mapping[str, Any]) -> list[list[str]]:
    config = facts.get("config", {})
    data = _without_folders(config.get("data", {}))
    source = data.get("train") or data.get("name")
    rows = [["Data", _code(", ".join(source) if isinstance(source, list) else source)]] if source else []
    counts = {"words_seen": "Words seen", "ancillary_words": "Words seen by teachers and scorers"}
    counts |= {"steps": "Steps", "parameters": "Parameters"}
    rows += [[label, f"{facts[key]:,}"] for key, label in counts.items() if facts.get(key) is not None]
    choices = {group: option for group, option in config.get("choices", {}).items() if option != "none"}
    groups = (
        "model",
        "objective",
        "masking",
        "curriculum",
        "filter",
        "transform",
        "tokenizer",
        "optimizer",
        "experiment",
    )
    shown = {group: _code(option) for group, option in choices.items() if option}
    if "masking" in facts:
        shown["masking"] = _masking(facts["masking"], shown.get("masking", "The masker"))
    rows += [[group.capitalize(), shown[group]] for group in groups if shown.get(group)]
    origins = {"data_fingerprint": "Data fingerprint", "git_commit": "Commit"}
    rows += [[label, _code(facts[key])] for key, label in origins.items() if facts.get(key)]
    if versions := facts.get("versions"):
        rows.append(["Versions", _code(", ".join(f"{name} {number}" for name, number in versions.items()))])
    return rows


def _masking(done: Mapping[str, Any], masker: str) -> str:
    if done.get("by") != "masker":
        return "The objective's own" * bool(done)
    masks, swapped = done["shares"]
    rates = ", at a rate for each row" * (done["rates"] == "by row")
    return f"{masker}{rates}; {masks:.0%} masks, {swapped:.0%} random tokens, {abs(1 - masks - swapped):.0%} unchanged"


def _scores(facts: Mapping[str, Any], backend: str) -> str:
    rows = []
    for key, value in facts.items():
        if key.startswith("valid/") and value is not None:
            rows.append([_code(key), f"{value:.3f}", "validation text"])
        elif key.startswith("eval/") and value is not None:
            origin = facts.get("evaluation", {}).get(key.removeprefix("eval/"), {})
            where = f"{_code(PurePath(origin['folder']).name)}, {origin['backend']} scorer" if origin else ""
            rows.append([_code(key), f"{value:.2f}%", where])
    if not rows:
        return "These weights have not been scored. `python -m babylm.evaluate` scores them."
    caveat = "\n\nScores from the `rtd` scorer are not comparable with the challenge's leaderboard."
    return _table(["Metric", "Value", "Measured on"], rows) + (caveat if backend == "rtd" else "")


def _usage(model_config: Mapping[str, Any]) -> str:
    backend = model_config["babylm_backend"]
    task, example = _USES[backend]
    lines = ["from transformers import pipeline", "", 'path = "..."  # this folder, or its name on the Hub']
    lines.append(f'predict = pipeline("{task}", model=path, trust_remote_code=True)')
    masked = example.replace("<mask>", "{predict.tokenizer.mask_token}")
    lines.append(f'print(predict({"f" * (masked != example)}"{masked}"))')
    notes = f"The scorer that suits this model is `{backend}`."
    if rule := model_config.get("babylm_scorer"):
        notes = f"babylm scores this model with {_code(rule['class'])}. Of the usual scorers, `{backend}` suits it."
    if "babylm_transform" in model_config:
        notes += " Its language is transformed: babylm's `Scorer` reorders the tokens, and a pipeline does not."
    if backend == "mntp":
        notes += " The logits at position i − 1 predict a mask at position i."
    if task in model_config.get("custom_pipelines", ()):
        notes += (
            " Give the pipeline the path and not a loaded model, or it passes over the correction that comes along."
        )
    return f"{_fenced('python', chr(10).join(lines))}\n\n{notes}"


def _fine_tuning(model_config: Mapping[str, Any], max_length: int | None) -> str:
    causal = model_config["babylm_backend"] == "causal"
    token = "the last real token, the only one that has seen the whole text" if causal else "the first token"
    classes = model_config.get("auto_map")
    if classes is None or "AutoModelForSequenceClassification" in classes:
        pooling = f"Pooling: classify from {token}. `AutoModelForSequenceClassification` does so."
    else:
        pooling = f"Pooling: this export has no sequence classifier. One of your own should read {token}."
    notes = [
        'Padding: on the right (`padding_side="right"`, the default), and always with the `attention_mask`.'
        + ' To generate for a batch, set `padding_side="left"`.' * _generates(model_config),
        pooling,
    ]
    if classes is None:
        notes.append(
            "Gradient accumulation: under `Trainer`, set `model.accepts_loss_kwargs = False` for any head but the "
            "causal one. These classes of transformers 5 otherwise multiply the loss by the number of batches."
        )
    if max_length:
        notes.append(f"Length: `truncation=True` keeps {max_length:,} tokens. Pass `max_length` for another number.")
    return "\n".join(f"- {line}" for line in notes)


def _generates(model_config: Mapping[str, Any]) -> bool:
    backend = model_config["babylm_backend"]
    return backend == "causal" or (backend == "mntp" and "AutoModelForCausalLM" in model_config.get("auto_map", {}))


def _settings(config: Mapping[str, Any]) -> str:
    kept = {key: value for key, value in config.items() if key not in _LEFT_OUT}
    return yaml.safe_dump(_without_folders(json.loads(json.dumps(kept))), sort_keys=False, allow_unicode=True)


def _without_folders(value: Any) -> Any:
    """A card gets published, so it keeps only the last part of an absolute path."""
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_folders(item) for item in value]
    return PurePath(value).name if isinstance(value, str) and PurePath(value).is_absolute() else value


def _ticks(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(value: object) -> str:
    text = " ".join(str(value).split()).replace("|", r"\|")
    ticks, gap = _ticks(text, 1), " " * ("`" in text)
    return f"{ticks}{gap}{text}{gap}{ticks}"


def _fenced(language: str, text: str) -> str:
    return f"{_ticks(text, 3)}{language}\n{text.rstrip()}\n{_ticks(text, 3)}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
