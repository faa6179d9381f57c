"""What headers and axes call a metric, and short forms of long values."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath

_TITLES = {
    **{"blimp": "BLiMP", "supplement": "Supplement", "ewok": "EWoK", "comps": "COMPS", "global_piqa": "GlobalPIQA"},
    **{"glue": "(Super)GLUE", "aoa": "AoA", "nlp_average": "NLP average", "syntaxgym": "SyntaxGym", "clams": "CLAMS"},
    **{"boolq": "BoolQ", "multirc": "MultiRC", "bleu": "BLEU", "chrf": "chrF", "delta_ll": "ΔLL"},
    **{name: name.upper() for name in ("rte", "wsc", "mrpc", "qqp", "mnli", "wer", "cer")},
    **{"npi_licensing": "NPI licensing", "rtd_loss": "RTD loss", "diffusion_bound": "Diffusion bound"},
}
_LOSSES = {"train/loss": "Training loss", "valid/loss": "Validation loss"}
_LONGEST_VALUE = 20


def title(metric: str, names: Mapping[str, str]) -> str:
    """`names` are the user's own, for the whole of a metric or for a part of it."""
    if given := names.get(metric) or names.get(metric.partition("/")[2]) or _LOSSES.get(metric):
        return given
    parts = [names.get(part) or _TITLES.get(part) or part.replace("_", " ") for part in metric.split("/")[1:]]
    # A task that is told apart from another of its name has the difference in brackets.
    parts[0] = re.sub(r"^\w+(?= \()", lambda name: _TITLES.get(name[0], name[0]), parts[0])
    is_given = metric.split("/")[1] in names or parts[0] in _TITLES.values()
    return ": ".join([parts[0] if is_given else parts[0][:1].upper() + parts[0][1:], *parts[1:]])


def names_a_metric(term: str, metrics: Sequence[str]) -> bool:
    return any(term in (metric, metric.partition("/")[2], *metric.split("/")[1:]) for metric in metrics)


def short_values(values: Sequence[str]) -> dict[str, str]:
    """For each of a key's values a short one: of a path or a class its last part, else its beginning."""

    def short(value: str) -> str:
        if len(value) <= _LONGEST_VALUE:
            return value
        last = (
            PurePath(value).name
            if "/" in value
            else value.rpartition(".")[2]
            if re.fullmatch(r"[\w.]+", value)
            else value
        )
        return last if len(last) <= _LONGEST_VALUE else f"{last[: _LONGEST_VALUE - 1]}…"

    found = {value: short(value) for value in values}
    alike = {value: [other for other in found if found[other] == own] for value, own in found.items()}
    return {v: own + f" ({alike[v].index(v) + 1})" * (len(alike[v]) > 1) for v, own in found.items()}
