"""Names the data of runs by its content: the same content has one name wherever it lay, and other content another."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from babylm.cache import fingerprint
from babylm.reporting.runs import Run, counted

_CORPUS = (
    *("data.train", "data.name", "choices.data", "data.revision"),
    *("data.encoding", "data.text_field", "data.tsv_quotes", "data.speakers"),
)
_SPEECH = (
    *("data.train", "data.parallel_text_data", "data.audio_root", "data.config_yaml", "data.encoding"),
    *("data.src_dict", "data.tgt_dict", "data.src_sentencepiece", "data.tgt_sentencepiece"),
)
_TOKENIZER = ("tokenizer.path", "tokenizer.morfessor_model_path", "tokenizer.table", "tokenizer.revision")
_ROLES = {"init_from": "weights", "distill.teachers": "teacher", "curriculum.model_path": "scorer"}


@dataclass(frozen=True)
class _Input:
    """Something that a run read."""

    # The keys that say where it lay and how it was read. The first that is set names it.
    keys: tuple[str, ...]
    fingerprint: str | None
    # The other settings that bear on the fingerprint. Only under equal ones does it show that files differ.
    given: object = None
    words: int | None = None


def own_config(run: Run) -> dict[str, Any]:
    """The config without the ready-made corpus, if data.train took its place."""
    unused = ("choices.data", "data.name") if run.config.get("data.train") is not None else ()
    return {key: value for key, value in run.config.items() if key not in unused and not key.startswith("contents.")}


def configs_by_content(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Each run's config, with paths that are equal where the content is."""
    configs = [own_config(run) for run in runs]
    named = {key.removeprefix("contents.") for run in runs for key in run.config if key.startswith("contents.")}
    others: list[Callable[[Run], _Input | None]] = [
        partial(_by_content, key) for key in sorted({*named, *_ROLES} - set(_TOKENIZER))
    ]
    corpus = _files if all("files_fingerprint" in run.summary or _is_speech(run) for run in runs) else _corpus
    for read in (corpus, _speech, _validation, _tokenizer, _evaluation, _layout, *others):
        for index, keys, names in _named(runs, read):
            configs[index] = {key: value for key, value in configs[index].items() if key not in keys} | names
    if any(config.get("data.train") is not None for config in configs):
        # So that one key tells a ready-made corpus from the user's.
        for config in configs:
            if "data.name" in config:
                config.pop("choices.data", None)
                config["data.train"] = f"<{config.pop('data.name')}>"
    return configs


def with_common_task_names(runs: Sequence[Run]) -> list[Run]:
    """A user's task is named after its folder. Copies of it take the name that the first run has for it."""
    first: dict[tuple[str | None, str], str] = {}
    renamed = []
    for run in runs:
        # The parts of one task, as in reading/self_paced, share its fingerprint.
        keys = {task: (scored.fingerprint, task.partition("/")[2]) for task, scored in run.tasks.items()}
        names = {task: first.setdefault(key, task) for task, key in keys.items() if " (" not in task}
        free = {task: name for task, name in names.items() if name not in run.tasks}
        renamed.append(replace(run, task_names=free) if free else run)
    return renamed


def _values(run: Run, *keys: str) -> list[Any]:
    return [run.config.get(key) for key in keys]


def _is_speech(run: Run) -> bool:
    return run.summary.get("task") == "speech"


def _files(run: Run) -> _Input | None:
    """The training files whole, whatever was drawn from them or held out."""
    found = run.summary.get("files_fingerprint")
    return _Input(_CORPUS, found, words=run.summary.get("corpus_words")) if found else None


def _corpus(run: Run) -> _Input | None:
    """For a report with runs of earlier releases."""
    if _is_speech(run):
        return None
    # Its fingerprint is of the sample that was drawn, and of the validation text too.
    sample = run.config.get("data.max_words") and _values(run, "data.max_words", "data.sample_seed")
    if run.config.get("data.valid") is None:
        valid = run.config.get("data.valid_share")
    else:
        valid = run.summary.get("valid_fingerprint") or run.config["data.valid"]
    return _Input(_CORPUS, run.summary.get("text_fingerprint"), (sample, valid), run.summary.get("corpus_words"))


def _speech(run: Run) -> _Input | None:
    given = _values(run, "tokenizer.vocab_size", "data.load_speech_only", "data.tgt_lang", "data.langpairs")
    return _Input(_SPEECH, run.summary.get("data_fingerprint"), given) if _is_speech(run) else None


def _validation(run: Run) -> _Input | None:
    if run.config.get("data.valid") is None:
        return None
    return _Input(("data.valid",), run.summary.get("valid_fingerprint"))


def _tokenizer(run: Run) -> _Input | None:
    if not any(_values(run, *_TOKENIZER)):
        return None
    options = {key: value for key, value in run.config.items() if key.startswith("tokenizer.") and value is not None}
    trained_on = None if run.config.get("tokenizer.path") else run.summary.get("text_fingerprint")
    return _Input(_TOKENIZER, run.summary.get("tokenizer_fingerprint"), (sorted(options.items()), trained_on))


def _evaluation(run: Run) -> _Input | None:
    if run.config.get("eval_data") is None:
        return None
    # A task may be named after its folder, so its name is no part of the content.
    tasks = sorted(task.fingerprint for task in run.tasks.values() if task.by_training)
    keys = ("eval_data", "eval_revision", "eval_encoding", "eval_tsv_quotes", "eval_max_tokens")
    return _Input(keys, fingerprint(tasks) if tasks else None, run.config.get("evaluation.tasks"))


def _layout(run: Run) -> _Input | None:
    """A file may keep its text, and change its documents or a curriculum's column."""
    if not (found := run.summary.get("layout_fingerprint")):
        return None
    keys = ("curriculum.column", "packing.blank_lines")
    return _Input(keys, fingerprint(found, _values(run, *keys)), run.summary.get("text_fingerprint"))


def _by_content(key: str, run: Run) -> _Input | None:
    """The user's code, another model or a small file."""
    if run.config.get(key) is None:
        return None
    if found := run.config.get(f"contents.{key}"):
        return _Input((key,), found)
    # An earlier release tells only which runs the other models are.
    stages = [[s["id"], s["words_seen"]] for s in run.summary.get("lineage", ())[:-1] if s["role"] == _ROLES.get(key)]
    return _Input((key,), fingerprint(stages) if stages else None, "lineage")


def _named(
    runs: Sequence[Run], read: Callable[[Run], _Input | None]
) -> Iterator[tuple[int, tuple[str, ...], dict[str, Any]]]:
    """For each run that has such an input: its index, the keys of the input, and the values that name its content."""
    inputs = {index: found for index, run in enumerate(runs) if (found := read(run))}
    paths = {i: {key: value for key, value in own_config(runs[i]).items() if key in inputs[i].keys} for i in inputs}
    places = {i: repr([paths[i].get(key) for key in inputs[i].keys]) for i in inputs}
    seen: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    for index, found in inputs.items():
        seen[places[index], repr(found.given)].add(found.fingerprint)
    changed = {place for (place, _), contents in seen.items() if len(contents - {None}) > 1}

    # Runs read the same if their fingerprints agree, or if they read one place that is not known to have changed.
    links = [(i, found.fingerprint) for i, found in inputs.items() if found.fingerprint]
    links += [(i, places[i]) for i in inputs if places[i] not in changed]
    first = {shared: index for index, shared in reversed(links)}
    ends = np.array([(index, first[shared]) for index, shared in links], dtype=int).reshape(-1, 2)
    _, groups = connected_components(coo_array((np.ones(len(ends)), ends.T), (len(runs),) * 2), directed=False)

    for index, found in inputs.items():
        alike = [other for other in inputs if groups[other] == groups[index]]
        chosen = min(alike, key=lambda other: places[other] in changed)
        names = dict(paths[chosen])
        if places[chosen] in changed:
            key = next((key for key in found.keys if names.get(key) is not None), found.keys[0])
            names[key] = _with_content(names.get(key), inputs[chosen])
        yield index, found.keys, names


def _with_content(path: object, found: _Input) -> str:
    shown = f"[{','.join(map(str, path))}]" if isinstance(path, list) else path
    size = f"{counted(found.words, 'word')}, " if found.words else ""
    return f"{shown} ({size}content {(found.fingerprint or 'unknown')[:7]})"
