"""Turns BPE dropout off. It skips merges at random, with no seed, so that no figure could be repeated."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from babylm.cache import cached, fingerprint
from babylm.console import caution
from babylm.files import read_json
from babylm.tokenization.folder import FOLDER_VERSION, tokenizer_fingerprint


def turn_dropout_off(tokenizer: Any) -> float | None:
    """Change a tokenizer of transformers in place, and return the dropout that it had."""
    model: Any = getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None)
    if dropout := getattr(model, "dropout", None):
        _say(dropout)
        model.dropout = None
    return dropout


@contextmanager
def dropout_off(tokenizer: Any) -> Iterator[None]:
    """For a tokenizer that its owner goes on using."""
    dropout = turn_dropout_off(tokenizer)
    try:
        yield
    finally:
        if dropout:
            tokenizer.backend_tokenizer.model.dropout = dropout


def folder_without_dropout(folder: Path, cache_root: Path) -> Path:
    """A tokenizer's cache entry itself or, if it has dropout, a copy that has none."""
    dropout = read_json(folder / "tokenizer.json")["model"].get("dropout")
    if not dropout:
        return folder
    _say(dropout)

    def build(draft: Path) -> None:
        shutil.copytree(folder, draft, dirs_exist_ok=True)
        backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
        backend.model.dropout = None
        backend.save(str(draft / "tokenizer.json"))

    key = fingerprint(FOLDER_VERSION, "without dropout", folder.name, tokenizer_fingerprint(folder))
    return cached(cache_root, "tokenizers", key, build)


def _say(dropout: float) -> None:
    caution(f"the tokenizer's BPE dropout of {dropout:.3g} is turned off, so that a text always gives the same tokens.")
