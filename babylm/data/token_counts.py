"""How often each id occurs in a token store or a pickle of id sequences, and that table as a file."""

import codecs
import json
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from babylm.data.store import TokenStore
from babylm.errors import UserError, require
from babylm.files import atomic_file

_MAX_VOCAB_SIZE = 1 << 24
_EXPECTED = "a token store's folder, or a pickled list of id lists or NumPy arrays"


def _number_type(code: str, *_: object) -> np.dtype:
    dtype = np.dtype(code, copy=True)
    if dtype.kind not in "iuf":
        raise pickle.UnpicklingError(f"it holds NumPy values of type {dtype}")
    return dtype


# What NumPy's pickles call, rebuilt from its public functions so that they can only make arrays of numbers.
_ARRAY_PARTS: dict[str, Any] = {
    "dtype": _number_type,
    "ndarray": None,
    "_reconstruct": lambda *_: np.empty(0, np.int8),
    "_frombuffer": lambda data, dtype, shape, order: np.frombuffer(data, dtype).reshape(shape, order=order),
    "scalar": lambda dtype, data: np.frombuffer(data, dtype)[0].item(),
}


class _IdUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _ARRAY_PARTS:
            return _ARRAY_PARTS[name]
        # Protocols before 3 have no bytes, and spell them with these two.
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: codecs.encode(text, "latin-1")
        if (module, name) == ("__builtin__", "bytes"):
            return lambda: b""
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def count_ids(data_file: Path, vocab_size: int) -> list[int]:
    require(1 <= vocab_size <= _MAX_VOCAB_SIZE, f"vocab_size={vocab_size}: it should be from 1 to {_MAX_VOCAB_SIZE}.")
    require(data_file.exists(), f"data_file={data_file} does not exist. Give {_EXPECTED}.")
    counts = np.zeros(vocab_size, np.int64)
    if data_file.is_dir():
        stored = TokenStore(data_file).counts
        _check_range(np.flatnonzero(stored), vocab_size, str(data_file))
        counts[: len(stored)] = stored[:vocab_size]
    else:
        for number, ids in enumerate(_sequences(data_file)):
            _check_range(ids, vocab_size, f"{data_file}, sequence {number}")
            np.add.at(counts, ids, 1)
    return counts.tolist()


def _check_range(ids: np.ndarray, vocab_size: int, place: str) -> None:
    if ids.size and ids.min() < 0:
        raise UserError(f"{place}: id {ids.min()} is negative.")
    if ids.size and ids.max() >= vocab_size:
        raise UserError(
            f"{place}: id {ids.max()} is out of range for vocab_size={vocab_size}. Give the tokenizer's size."
        )


def _sequences(path: Path) -> Iterator[np.ndarray]:
    with path.open("rb") as file:
        try:
            content = _IdUnpickler(file).load()
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise UserError(f"{path} is not {_EXPECTED}: {str(error).rstrip('.')}.") from None
    require(
        isinstance(content, list | tuple) or (isinstance(content, np.ndarray) and content.ndim == 2),
        f"{path} holds one {type(content).__name__}. Give {_EXPECTED}.",
    )
    for number, sequence in enumerate(content):
        try:
            ids = np.asarray(sequence)
        except ValueError:
            ids = np.asarray(None)
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise UserError(f"{path}, sequence {number}: expected a list or array of whole numbers.")
        if ids.size:
            yield ids


def write_counts(counts: list[int], path: Path, overwrite: bool = False) -> None:
    """As JSON if the name ends in `.json`, and as a pickle otherwise."""
    as_json = path.suffix.lower() == ".json"
    content = f"{json.dumps(counts)}\n".encode() if as_json else pickle.dumps(counts, protocol=4)
    require(not path.is_dir(), f"token_counts_dump={path} is a folder. Name a file.")
    require(
        overwrite or not path.exists() or path.read_bytes() == content,
        f"token_counts_dump={path} exists, with other content. Name a new file or set overwrite=true.",
    )
    with atomic_file(path) as draft:
        draft.write_bytes(content)
