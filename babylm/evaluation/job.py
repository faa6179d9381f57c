"""The evaluate command's work: from a model's path to a table and a folder of results."""

import itertools
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt

from babylm.cache import cache_root
from babylm.console import note
from babylm.errors import UserError, require
from babylm.evaluation.results import OUTPUT_FILES, Evaluation, check_backend
from babylm.evaluation.subject import load_subject, locate
from babylm.evaluation.table import print_evaluation
from babylm.evaluation.tasks import load_tasks, select_tasks
from babylm.files import require_writable

if TYPE_CHECKING:
    import torch

_OUTPUTS = Path("outputs", "evaluate")


def run_evaluation(
    model_path: str,
    eval_data: str,
    *,
    backend: str | None = None,
    output_dir: str | None = None,
    tasks: list[str] | str | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str = "auto",
    batch_tokens: PositiveInt | None = None,
    eval_encoding: str | None = None,
    eval_tsv_quotes: Literal["csv", "text"] | None = None,
    eval_revision: str | None = None,
    eval_max_tokens: PositiveInt | None = None,
    cache_dir: str | None = None,
) -> Evaluation:
    """The arguments are the keys of conf/evaluate.yaml."""
    if backend is not None:
        check_backend(backend)
    location = locate(model_path, revision)
    folder = Path(output_dir).expanduser() if output_dir else None
    require_writable(folder or _OUTPUTS, "output_dir")
    if folder:
        _refuse_to_overwrite(folder)
    chosen = load_tasks(
        eval_data,
        cache_root(cache_dir),
        encoding=eval_encoding,
        tsv_quotes=eval_tsv_quotes,
        revision=eval_revision,
        max_tokens=eval_max_tokens,
    )
    for task in chosen:
        note(f"Found {task}")
    if tasks is not None:
        chosen = select_tasks(chosen, [tasks] if isinstance(tasks, str) else tasks)

    # Importing torch takes seconds, so the mistakes above are reported first.
    from babylm.evaluation.scoring import evaluate
    from babylm.models.cpu import tune_cpu
    from babylm.models.sharing import sharing_cores

    tune_cpu()
    place = _device(device)
    subject = load_subject(location, backend, trust_remote_code=trust_remote_code)
    note(f"Scoring {model_path} with backend={subject.backend} on {place}")
    with sharing_cores():
        model = subject.model.to(place)
        evaluation = evaluate(model, subject.tokenizer, subject.backend, chosen, batch_tokens=batch_tokens)
    folder = folder or _new_folder(location.name)
    evaluation.write(folder, model_name=location.name, revision=location.revision, commit=location.commit())
    print_evaluation(evaluation)
    note(f"Results are in {folder}")
    return replace(evaluation, folder=folder)


def _refuse_to_overwrite(folder: Path) -> None:
    if (folder / "results").exists():
        require_writable(folder / "results", "output_dir")
    for name in OUTPUT_FILES:
        require(
            not (folder / name).exists(),
            f"output_dir={folder} already holds {name}. Give another folder, or none for a new one.",
        )


def _new_folder(model_name: str) -> Path:
    name = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{model_name}"
    for attempt in itertools.count(1):
        folder = _OUTPUTS / (name if attempt == 1 else f"{name}_{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder


def _device(name: str) -> "torch.device":
    import torch

    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise UserError(f"device={name} is not available here. Use auto, cpu, or a GPU such as cuda:0.") from None
