"""Hands an export to the user's folder and to the Hugging Face Hub, without overwriting a local file."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from torch import Tensor

from babylm.cache import file_digest
from babylm.console import note, warn
from babylm.errors import UserError, require
from babylm.hf.load import is_our_export
from babylm.hf.save import write_export
from babylm.hub import is_hub_id
from babylm.output import OutputFolder

_MILESTONE = re.compile(r"chck_\d+\w*")
# These would be loaded with a new model that has none.
_OF_AN_EARLIER_MODEL = ["morfessor.json", "generation_config.json"]
_TAKEN = "output_dir={} holds other content, which was left as it is. Choose a new or empty folder."


def require_vacant(folder: Path) -> None:
    """Refuse a folder that holds anything but an export. Whether that is the same one shows only later."""
    require(not (folder.exists() and any(folder.iterdir())) or is_our_export(folder), _TAKEN.format(folder))


def has_code(export: Path) -> bool:
    return any(export.glob("*.py"))


def write_new_export(
    folder: Path, blueprint: Mapping[str, Any], weights: Mapping[str, Tensor], facts: Mapping[str, Any]
) -> None:
    """Write into a new or empty folder. One that already holds this very export is accepted as it is."""
    if not (folder.exists() and any(folder.iterdir())):
        with OutputFolder(folder, "export").created() as draft:
            write_export(draft, blueprint, weights, facts)
        return
    require_vacant(folder)
    with tempfile.TemporaryDirectory() as scratch:
        fresh = Path(scratch, "export")
        write_export(fresh, blueprint, weights, facts)
        # The card may have been edited before an upload.
        require(_digests(fresh) == _digests(folder), _TAKEN.format(folder))


def _files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if file.is_file() and not file.name.startswith("."))


def _digests(folder: Path) -> dict[str, str]:
    return {file.name: file_digest(file) for file in _files(folder) if file.name != "README.md"}


def check_repository_name(name: str) -> None:
    require(is_hub_id(name), f"push_to_hub={name} is not a repository's name. Write owner/name.")


def push(name: str, model: Path, milestones: Path | None, *, private: bool) -> None:
    """Upload `model` as the main revision, and each milestone as a branch of its own name."""
    revisions = _milestones(milestones) if milestones else {}
    if not revisions:
        warn("no milestones were found beside the checkpoint, so only the main revision is uploaded.")
    api = HfApi()
    try:
        url = api.create_repo(name, private=private, exist_ok=True)
        references = api.list_repo_refs(url.repo_id)
        others = {each.name for each in (*references.branches, *references.tags)} - revisions.keys()
        if surplus := sorted(name for name in others if _MILESTONE.fullmatch(name)):
            raise UserError(
                f"push_to_hub={name} has the revisions {', '.join(surplus)} of another run, which would be scored as "
                "this model's. Nothing was uploaded. Delete them there, or name a new repository."
            )
        # A branch starts as a copy of main. With main last, a broken upload cannot leave the final model
        # under a milestone's name.
        for revision, folder in [*revisions.items(), ("main", model)]:
            note(f"Uploading {revision}")
            if revision != "main":
                api.create_branch(url.repo_id, branch=revision, exist_ok=True)
            api.upload_folder(
                repo_id=url.repo_id,
                folder_path=folder,
                revision=revision,
                allow_patterns=[file.name for file in _files(folder)],
                delete_patterns=_OF_AN_EARLIER_MODEL,
                commit_message=f"Upload {revision}",
            )
        if not private:
            api.update_repo_settings(url.repo_id, private=False)
    except UserError:
        raise
    except Exception as error:
        # The client's errors come from requests or httpx, by version, and share no narrower base.
        status = getattr(getattr(error, "response", None), "status_code", None)
        advice = (
            "Log in with `hf auth login` as a user who may write there, then run" if status in (401, 403) else "Run"
        )
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise UserError(
            f"push_to_hub={name}: the upload failed ({reason}). {advice} the same command again."
        ) from error
    note(f"Uploaded to {url}" + ", which is public" * (not private))


def _milestones(folder: Path) -> dict[str, Path]:
    """The exports named chck_1M, chck_2M and so on, in that order."""
    found = [path for path in folder.glob("chck_*") if _MILESTONE.fullmatch(path.name) and path.is_dir()]
    for path in found:
        require(is_our_export(path), f"{path} is not a complete export. Move it away to upload the others.")
    return {path.name: path for path in sorted(found, key=lambda path: path.name.replace("M", "000000").rjust(40))}
