"""Loads our exports with the installed model code.

transformers caches a folder's code under the folder's name, and every run has a `model/`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from babylm.errors import UserError, require
from babylm.files import read_json
from babylm.models.heads import AUTO_CLASSES, GPT_BERT, KIND_OF_BACKEND, PLAIN, Kind, model_class

if TYPE_CHECKING:
    from transformers import PreTrainedModel


FORMAT_VERSION = 2


def is_our_export(folder: str | Path) -> bool:
    file = Path(folder) / "config.json"
    return file.is_file() and isinstance(config := read_json(file), dict) and "babylm_backend" in config


def load_model(
    folder: str | Path, kind: Kind, *, trust_remote_code: bool = False, overrides: Mapping[str, Any] | None = None
) -> "PreTrainedModel":
    """The export in `folder`, in eval mode and under the head of `kind`.

    The user's own code in it runs only with `trust_remote_code`, or if their modules hold the same code now.
    `overrides` replace arguments of a plain network's constructor.
    """
    from safetensors import SafetensorError

    folder = Path(folder)
    require(is_our_export(folder), f"{folder} is not an export of babylm: give a run's model/ folder.")
    config = read_json(folder / "config.json")
    require(
        config.get("babylm_format_version", 1) <= FORMAT_VERSION,
        f"{folder} was exported by a newer babylm. Upgrade babylm to load it.",
    )
    backend = config["babylm_backend"]
    trained, wrong_head = (
        KIND_OF_BACKEND.get(backend),
        f"{folder} does not load as a {kind} model. Use backend={backend}.",
    )
    hybrid = config["model_type"] in (GPT_BERT, PLAIN) and "replaced" not in (kind, trained)
    require(kind == trained or hybrid, wrong_head)
    if "babylm_code" in config:
        from babylm.hf.user_code import read_code, require_trusted

        code = read_code(folder, config)
        if not trust_remote_code:
            require_trusted(code, folder)
        chosen = carried_class(code, kind)
        require(chosen, wrong_head)
    else:
        chosen = model_class(config["model_type"], kind)
        require(chosen, f"{folder} holds a {config['model_type']}, which this transformers lacks. Upgrade it.")
    options = {"overrides": dict(overrides), "ignore_mismatched_sizes": True} if overrides else {}
    changed = " ".join(f"model.{key}={value}" for key, value in (overrides or {}).items())
    try:
        with quiet_transformers(reports=not overrides):
            model, report = chosen.from_pretrained(folder, output_loading_info=True, use_safetensors=True, **options)
    except (OSError, SafetensorError) as error:
        raise UserError(f"The weights in {folder} cannot be read ({error}). Export the run again.") from None
    except (TypeError, ValueError) as error:
        if not overrides:
            raise
        raise UserError(f"the network of {folder} refuses {changed}: {str(error).rstrip('.')}.") from None
    fits = not any(report[name] for name in ("missing_keys", "unexpected_keys", "mismatched_keys"))
    require(fits or not overrides, f"with {changed}, the network has other weights than {folder} holds.")
    missing = sorted(report["missing_keys"])
    require(not missing, f"{folder} lacks the weights {', '.join(missing[:3])}. Export the run again.")
    return model.eval()


def carried_class(code: Mapping[str, Any], kind: Kind) -> Any:
    """Run the user's code for the class with the head of `kind`; None if it has none."""
    from babylm.hf.user_code import own_name, run_code

    try:
        return getattr(run_code(code), own_name(AUTO_CLASSES[kind]), None)
    except ImportError as error:
        raise UserError(f"The model's own code cannot be imported: {error}. Install what it needs.") from error


@contextmanager
def quiet_transformers(reports: bool = True) -> Iterator[None]:
    """Hide the progress bars that transformers shows for each file it reads or writes, and perhaps its warnings."""
    from transformers.utils import logging

    shown, level = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.disable_progress_bar()
    try:
        logging.set_verbosity(level if reports else logging.ERROR)
        yield
    finally:
        logging.set_verbosity(level)
        if shown:
            logging.enable_progress_bar()
