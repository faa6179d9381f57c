"""Data sets of the Hugging Face Hub, downloaded once."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from babylm.cache import cached, fingerprint
from babylm.console import note
from babylm.errors import UserError, require

_COMMIT_FILE = ".commit"


def download_dataset(
    name: str,
    patterns: Sequence[str],
    cache_root: Path,
    key: str,
    revision: str | None = None,
    revision_key: str = "revision",
) -> Path:
    """A folder with the data set's files that match `patterns`, at a branch, tag or commit.

    For messages, `key` is the setting that takes a copy, and `revision_key` the one that holds `revision`.
    """
    advice = f"download it from https://huggingface.co/datasets/{name} elsewhere and set {key}=FOLDER."

    def build(folder: Path) -> None:
        from huggingface_hub import HfApi, snapshot_download
        from huggingface_hub.errors import RevisionNotFoundError

        note(f"Downloading {name} from the Hugging Face Hub")
        try:
            commit = str(HfApi().dataset_info(name, revision=revision).sha)
            snapshot_download(
                name, repo_type="dataset", revision=commit, allow_patterns=list(patterns), local_dir=folder
            )
        except RevisionNotFoundError:
            raise UserError(f"{revision_key}={revision}: {name} has no such branch, tag or commit.") from None
        except Exception as error:
            # The client's errors have no common base: they come from httpx or requests, by its version.
            if isinstance(error, OSError) and error.filename:
                raise
            raise UserError(f"cannot download {name}: {_cause(error)}, or {advice}") from None
        shutil.rmtree(folder / ".cache", ignore_errors=True)
        require(any(folder.iterdir()), f"{name} has no file like {' or '.join(patterns)}. Instead, {advice}")
        (folder / _COMMIT_FILE).write_text(commit)

    return cached(cache_root, "downloads", _key(name, patterns, revision), build)


def _key(name: str, patterns: Sequence[str], revision: str | None) -> str:
    return fingerprint(name, list(patterns), *([] if revision is None else [revision]))


def downloaded_commit(folder: Path) -> str | None:
    """The commit of a folder from `download_dataset`. The first release's downloads do not have it."""
    file = folder / _COMMIT_FILE
    return file.read_text() if file.exists() else None


def _cause(error: BaseException) -> str:
    responses = (getattr(link, "response", None) for link in (error, error.__cause__))
    status = next((response.status_code for response in responses if response is not None), None)
    if status in (401, 403, 404):
        return f"the Hub does not have it or refuses access (HTTP {status}). Log in with `hf auth login`"
    return "the Hub cannot be reached, or the transfer broke off. Try again when online"
