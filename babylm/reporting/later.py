"""Gives runs the figures that `evaluate`, `finetune` and `submit` measured after their training."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import mean

from babylm.evaluation.record import Figure, recorded
from babylm.reporting.runs import Run
from babylm.training.run_folder import RunFolder

_ASPECTS = ("folder", "backend", "settings")


def with_later_figures(runs: Sequence[Run]) -> list[Run]:
    """If any run was measured in several ways under one name, the later ways are told apart in all runs."""
    measured = [_by_measurement(run) for run in runs]
    telling: dict[str, set[str]] = defaultdict(set)
    for run, groups in zip(runs, measured, strict=True):
        ways = defaultdict(list)
        for name, own in run.tasks.items():
            ways[name].append({"settings": ""} | own)
        for first, *_ in groups:
            ways[first.name].append(vars(first))
        for name, found in ways.items():
            if len(found) > 1:
                differing = {key for key in _ASPECTS if len({way.get(key) for way in found}) > 1}
                shown = {tuple(way.get(key) for key in _ASPECTS) for way in found}
                telling[name] |= differing | ({"fingerprint"} if len(shown) < len(found) else set())
    return [_extended(run, groups, telling) for run, groups in zip(runs, measured, strict=True)]


def _by_measurement(run: Run) -> list[list[Figure]]:
    """Of the final model, with the seeds of fine-tuning together, and without what training has scored itself."""
    own = {(name, scored.get("fingerprint"), scored.get("backend")) for name, scored in run.tasks.items()}
    groups = defaultdict(list)
    for figure in recorded(RunFolder(run.folder)):
        if figure.milestone is None and (key := (figure.name, figure.fingerprint, figure.backend)) not in own:
            groups[key].append(figure)
    return list(groups.values())


def _extended(run: Run, groups: list[list[Figure]], telling: dict[str, set[str]]) -> Run:
    if not groups:
        return run
    figures, tasks, warnings = {}, {}, list(run.summary.get("warnings") or ())
    for seeds in groups:
        first, aspects = seeds[0], telling[seeds[0].name]
        marks = [getattr(first, key) for key in _ASPECTS if key in aspects]
        marks += [first.fingerprint[:7]] if "fingerprint" in aspects else []
        name = f"{first.name} ({', '.join(filter(None, marks))})" if any(marks) else first.name
        figures[f"eval/{name}"] = mean(figure.score for figure in seeds)
        items = {"items": f"scores/{first.items}"} if first.items else {"kind": "summary"}
        tasks[name] = {"fingerprint": first.fingerprint, "folder": first.folder, "backend": first.backend, **items}
        warnings += filter(None, [first.caveat])
        if len(seeds) > 1:
            listed = ", ".join(map(str, sorted(figure.seed or 0 for figure in seeds)))
            warnings.append(f"scores of fine-tuning are means over its seeds {listed}.")
    summary = run.summary | figures | {"warnings": list(dict.fromkeys(warnings))}
    return replace(run, summary=summary, later_tasks=tasks)
