"""Writes a series of exports of one model, all but the first while training goes on."""

import shutil
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from babylm.files import atomic_folder
from babylm.hf.save import write_card, write_export
from babylm.models.base import LanguageModel

_WEIGHTS = "model.safetensors"


class MilestoneWriter:
    """`write_export` uses torch's global generator and patches transformers, so it cannot run beside training.

    It makes and checks the first export. Later ones are that one's files with new weights and a new card.
    """

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}
        self._types: dict[str, torch.dtype] = {}
        self._metadata: dict[str, str] | None = None
        self._pending: Future[None] | None = None

    def write(self, folder: Path, blueprint: Mapping[str, Any], live: LanguageModel, facts: Mapping[str, Any]) -> None:
        """`live` may change as soon as this returns."""
        self.wait()  # so that a slow disk does not fill the memory with copies
        weights = live.pretrained.state_dict()
        if not self._types:
            write_export(folder, blueprint, weights, facts, live)
            self._learn_from(folder, weights)
            return
        copies = {name: weights[name].to("cpu", dtype, copy=True).contiguous() for name, dtype in self._types.items()}
        thread = ThreadPoolExecutor(1, "milestone")
        self._pending = thread.submit(self._write_files, folder, copies, facts)
        thread.shutdown(wait=False)

    def wait(self) -> None:
        """Return when all is on disk, or raise what the writing raised."""
        if self._pending is not None:
            # A failure stays, so that no later checkpoint can pass over the missing export.
            self._pending.result()
            self._pending = None

    def _learn_from(self, folder: Path, weights: Mapping[str, Tensor]) -> None:
        """Learns nothing if transformers has renamed, converted or sharded the weights."""
        if not (folder / _WEIGHTS).exists():
            return
        with safe_open(folder / _WEIGHTS, "pt") as file:
            saved, self._metadata = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
        if not all(name in weights and torch.equal(weights[name].to(value), value) for name, value in saved.items()):
            return
        # Tied weights are saved once.
        if {weights[name].data_ptr() for name in saved} == {weight.data_ptr() for weight in weights.values()}:
            others = [path for path in folder.rglob("*") if path.is_file() and path.name != _WEIGHTS]
            self._files = {str(path.relative_to(folder)): path.read_bytes() for path in others}
            self._types = {name: value.dtype for name, value in saved.items()}

    def _write_files(self, folder: Path, weights: dict[str, Tensor], facts: Mapping[str, Any]) -> None:
        with atomic_folder(folder) as draft:
            for name, content in self._files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
            save_file(weights, draft / _WEIGHTS, self._metadata)
            shutil.copymode(draft / "config.json", draft / _WEIGHTS)  # safetensors lets only the owner read
            write_card(draft, facts)
