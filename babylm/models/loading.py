"""Loads our exports with the installed model code.

transformers caches a folder's code under the folder's name, and every run has a `model/`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from babylm.errors import UserError, require
from babylm.files import read_json

if TYPE_CHECKING:
    from transformers import PreTrainedModel

Kind = Literal["causal", "masked", "replaced"]

FORMAT_VERSION = 1
GPT_BERT = "babylm_gpt_bert"
KIND_OF_BACKEND: dict[str, Kind] = {"causal": "causal", "mlm": "masked", "mntp": "masked", "rtd": "replaced"}
_CLASS_ENDINGS = {"causal": "ForCausalLM", "masked": "ForMaskedLM", "replaced": "ForTokenClassification"}


def is_our_export(folder: str | Path) -> bool:
    file = Path(folder) / "config.json"
    return file.is_file() and isinstance(config := read_json(file), dict) and "babylm_backend" in config


def load_model(folder: str | Path, kind: Kind) -> "PreTrainedModel":
    """The export in `folder`, in eval mode and under the head of `kind`."""
    from safetensors import SafetensorError

    folder = Path(folder)
    require(is_our_export(folder), f"{folder} is not an export of babylm: give a run's model/ folder.")
    config = read_json(folder / "config.json")
    require(
        config.get("babylm_format_version", 1) <= FORMAT_VERSION,
        f"{folder} was exported by a newer babylm. Upgrade babylm to load it.",
    )
    backend = config["babylm_backend"]
    trained = KIND_OF_BACKEND.get(backend)
    hybrid = config["model_type"] == GPT_BERT and "replaced" not in (kind, trained)
    require(kind == trained or hybrid, f"{folder} does not load as a {kind} model. Use backend={backend}.")
    chosen = model_class(config["model_type"], kind)
    require(chosen, f"{folder} holds a {config['model_type']}, which this transformers lacks. Upgrade it.")
    try:
        with quiet_transformers():
            model, report = chosen.from_pretrained(folder, output_loading_info=True, use_safetensors=True)
    except (OSError, SafetensorError) as error:
        raise UserError(f"The weights in {folder} cannot be read ({error}). Export the run again.") from None
    missing = sorted(report["missing_keys"])
    require(not missing, f"{folder} lacks the weights {', '.join(missing[:3])}. Export the run again.")
    return model.eval()


def model_class(model_type: str, kind: Kind) -> Any:
    """The class with the head of `kind`, or None if there is none."""
    if model_type == GPT_BERT:
        from babylm.models import modeling_gpt_bert

        return getattr(modeling_gpt_bert, f"GptBert{_CLASS_ENDINGS[kind]}")
    from transformers.models.auto import configuration_auto, modeling_auto

    if model_type not in configuration_auto.CONFIG_MAPPING:
        return None
    classes = getattr(modeling_auto, f"AutoModel{_CLASS_ENDINGS[kind]}")._model_mapping
    config_class = configuration_auto.CONFIG_MAPPING[model_type]
    return classes.get(config_class, None)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide the progress bars that transformers shows for each file it reads or writes."""
    from transformers.utils import logging

    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            logging.enable_progress_bar()
