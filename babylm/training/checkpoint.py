"""Checkpoints that are written atomically and read without running code."""

import io
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import CheckpointIO

from babylm.errors import UserError, require
from babylm.files import atomic_file

_FORMAT_VERSION = 1


def read_checkpoint(path: Path) -> dict[str, Any]:
    require(path.is_file(), f"{path} does not exist.")
    try:
        # torch.load does not look at the archive's checksums.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except (zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError):
        raise UserError(
            f"{path} is cut off, damaged or not a babylm checkpoint, and was left as it is. "
            "Put back an intact copy, or move it away to start the run again."
        ) from None
    version = checkpoint.get("format_version") if isinstance(checkpoint, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} is not a babylm checkpoint.")
    require(version <= _FORMAT_VERSION, f"{path} has format {version}, from a newer babylm. Please upgrade.")
    return checkpoint


class SafeCheckpointIO(CheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        # Through memory, because torch.save reports a full disk as an obscure RuntimeError.
        content = io.BytesIO()
        torch.save({**checkpoint, "format_version": _FORMAT_VERSION}, content)
        try:
            with atomic_file(Path(path)) as draft:
                draft.write_bytes(content.getbuffer())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: Any = None) -> dict[str, Any]:
        return read_checkpoint(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)
