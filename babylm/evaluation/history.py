"""Reads the account of what a model has seen: the runs that it rests on, and a sketch of their text."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import yaml

from babylm.cache import file_digest, fingerprint
from babylm.errors import UserError, require
from babylm.evaluation.loading import Location, explained, read_config
from babylm.evaluation.milestones import is_milestone, run_of, words_of
from babylm.hf.stages import COUNTS_FILE, FORMAT_VERSION, SKETCH_FILE, Stage, words_seen

_FRONT_MATTER = re.compile(r"---\r?\n(.*?)\n---", re.DOTALL)
_WORDS_ROW = re.compile(r"^\| Words seen \| ([\d,]+) \|", re.MULTILINE)


def tokenizer_settings_fingerprint(tokenizer: dict[str, Any]) -> str:
    """Of the section `tokenizer`. A key that is null counts as unset."""
    return fingerprint({key: value for key, value in tokenizer.items() if value is not None})


def name_of(location: Location) -> str:
    """Without the folders above it, since a card gets published."""
    if not isinstance(location.source, Path):
        return location.source
    return location.name if location.revision == "main" else f"{location.name}/{location.revision}"


def folder_of(location: Location, *patterns: str) -> Path:
    """Of a model on the Hub, the files that match are downloaded."""
    if isinstance(location.source, Path):
        return location.source
    from huggingface_hub import snapshot_download

    with explained(location.source, "is no folder, and the Hub does not give it"):
        return Path(snapshot_download(location.source, revision=location.revision, allow_patterns=list(patterns)))


def history_of(location: Location) -> list[Stage]:
    """From the model's card. Its own stage comes last."""
    text, file, is_ours = "", None, "babylm_backend" in read_config(location)
    if is_ours or isinstance(location.source, Path):
        file = folder_of(location, "README.md") / "README.md"
        text = file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""
    *earlier, own = _recorded(text, file) or [_without_record(location, text if is_ours else "")]
    return [*earlier, replace(own, name=name_of(location))]


def words_seen_by(location: Location) -> int | None:
    """From the model's card, or else from the name of a milestone."""
    if "babylm_backend" in read_config(location) and (history := history_of(location))[-1].words_seen is not None:
        return words_seen(history)
    return words_of(location.revision) if is_milestone(location.revision) else None


def also_reads_causally(location: Location) -> bool:
    """Whether a model that is scored as a masked one has learnt to read left to right too."""
    if read_config(location).get("babylm_backend") != "mntp":
        return False
    if attention := history_of(location)[-1].attention:
        return "causal" in attention
    return bool((run := run_of(location)) and run.read_config().get("choices", {}).get("objective") == "gpt_bert")


def token_counts_of(location: Location) -> np.ndarray | None:
    """In the training text of its last stage."""
    if (
        "babylm_backend" not in read_config(location)
        or not (file := folder_of(location, COUNTS_FILE) / COUNTS_FILE).is_file()
    ):
        return None
    with explained(location.source, f"has a damaged {COUNTS_FILE}. Export it again"):
        return np.load(file)


def sketch_in(location: Location) -> np.ndarray | None:
    """Of all that the model and its parents and teachers trained on, if its folder has one."""
    if not (isinstance(location.source, Path) and (file := location.source / SKETCH_FILE).is_file()):
        return None
    with explained(location.source, f"has a damaged {SKETCH_FILE}. Export it again"):
        return np.load(file).astype(np.uint64, casting="equiv")


def _without_record(location: Location, card: str) -> Stage:
    """A model from elsewhere, or an export of the first releases, whose card has the count only as a row."""
    words = int(row[1].replace(",", "")) if (row := _WORDS_ROW.search(card)) else None
    if run := run_of(location):
        # As stored, not upgraded: the runs that descend from it have recorded this id.
        settings, summary = run.read_config(), run.read_summary() if run.is_finished else {}
        corpus: Any = {key: summary.get(key) for key in ("corpus_words", "text_fingerprint")}
        return Stage(
            fingerprint(settings), words, tokenizer=tokenizer_settings_fingerprint(settings["tokenizer"]), **corpus
        )
    if not isinstance(source := location.source, Path):
        return Stage(fingerprint(source), words)
    weights = sorted(file for file in source.iterdir() if file.suffix in (".safetensors", ".bin"))
    return Stage(fingerprint([file_digest(file) for file in weights]), words)


def _recorded(card: str, file: Path | None) -> list[Stage]:
    front = _FRONT_MATTER.match(card)
    if not (front and re.search("^babylm:", front[1], re.MULTILINE)):
        return []
    try:
        record = yaml.safe_load(front[1])["babylm"]
        require(record["format_version"] <= FORMAT_VERSION, f"{file} is from a newer babylm. Upgrade to read it.")
        return pydantic.TypeAdapter(list[Stage]).validate_python(record["stages"])
    except (yaml.YAMLError, pydantic.ValidationError, KeyError, TypeError):
        raise UserError(f"{file}: the lineage under babylm: at its top is damaged. Export the model again.") from None
