"""The finetune command's work: from a model's path to a folder of results."""

import glob
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from babylm.cache import cache_root
from babylm.console import caution, cautions, note
from babylm.corpus.reading import ReadOptions
from babylm.devices import pick_devices
from babylm.errors import require
from babylm.evaluation.download import download_glue
from babylm.evaluation.finetuning.data import GLUE, Metric, OwnTable, find_files, read_task
from babylm.evaluation.finetuning.outcome import FineTuning
from babylm.evaluation.finetuning.settings import Recipe
from babylm.evaluation.loading import locate
from babylm.evaluation.output import results_folder
from babylm.evaluation.record import record
from babylm.evaluation.scheduling import work_through
from babylm.evaluation.score_cache import ScoreCache
from babylm.evaluation.work import Bench, Piece
from babylm.files import require_writable


def run_finetuning(
    recipe: Recipe,
    model_path: str,
    eval_data: str = "babylm",
    *,
    tasks: list[str] | str | None = None,
    output_dir: str | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    devices: PositiveInt | str | list[int | str] = "auto",
    batch_tokens: PositiveInt | None = None,
    text_columns: list[str] | str | None = None,
    label_column: str = "label",
    metric: Metric | None = None,
    eval_encoding: str | None = None,
    eval_tsv_quotes: Literal["csv", "text"] | None = None,
    eval_revision: str | None = None,
    cache_dir: str | None = None,
    in_sweep: bool = False,
) -> FineTuning:
    """The arguments are the keys of conf/finetune.yaml. A sweep may be run again in its folders."""
    location = locate(model_path, revision)
    require_writable(Path(output_dir or "outputs").expanduser(), "output_dir")
    if eval_data == "babylm":
        root = download_glue(cache_root(cache_dir), eval_revision)
    else:
        require(eval_revision is None, f"eval_revision applies to babylm, not to eval_data={eval_data}.")
        root = Path(eval_data).expanduser()
    forms = "Give babylm, a folder with files such as mrpc.train.jsonl and mrpc.valid.jsonl, or a table."
    require(eval_data.strip() and root.exists(), f"eval_data={eval_data} does not exist. {forms}")
    files = find_files(root)
    require(files, f"eval_data={eval_data} holds no task to fine-tune on. {forms}")
    names = list(files) if tasks is None else [tasks] if isinstance(tasks, str) else list(dict.fromkeys(tasks))
    require(names, f"tasks is empty. Choose from: {', '.join(files)}.")
    for name in names:
        require(name in files, f"tasks: eval_data has no task {name}. Choose from: {', '.join(files)}.")
    options = ReadOptions(encoding=eval_encoding, encoding_key="eval_encoding", tsv_quotes=eval_tsv_quotes)
    own = OwnTable([text_columns] if isinstance(text_columns, str) else text_columns, label_column, metric)
    chosen = [read_task(name, files[name], options, own) for name in names]
    require(
        own in (OwnTable(), OwnTable(metric="accuracy")) or not all(task.official for task in chosen),
        "text_columns, label_column and metric are for your own tables. The GLUE tasks have theirs.",
    )
    for task in chosen:
        recipe.check(task)
        note(f"Found {task}")
        if task.departure:
            caution(task.departure)
    if tasks is None and 0 < len(absent := [name for name in GLUE if name not in files]) < len(GLUE):
        caution(f"eval_data lacks {', '.join(absent)}, so there is no score for glue.")

    tables = [glob.escape(f"{task.name}.predictions.csv") for task in chosen]
    with results_folder(output_dir, "finetune", location, *tables, repeatable=in_sweep) as folder:
        places = pick_devices(devices)
        score_cache = ScoreCache.of(location, cache_root(cache_dir) / "scores")
        bench = Bench(places[0], trust_remote_code, batch_tokens)
        done = work_through([Piece(location, task, recipe) for task in chosen], score_cache, bench, places)
        outcome = FineTuning(recipe, list(zip(chosen, done.values(), strict=True)), folder.path)
        with folder.writing() as draft:
            outcome.write(draft, location.name, location.revision, cautions())
    record(location, outcome.figures)
    return outcome
