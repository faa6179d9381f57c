"""Readers for fairseq's dictionaries, binarised text and data config."""

import struct
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from babylm.console import warn
from babylm.errors import UserError, require
from babylm.speech.vocabulary import EOS, SPECIAL_SYMBOLS

_MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQ")
_TYPES = {4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4"}


def read_dictionary(path: Path) -> list[str]:
    """The symbols by id."""
    require(path.is_file(), f"the dictionary {path} is not a file.")
    symbols, seen = list(SPECIAL_SYMBOLS), set(SPECIAL_SYMBOLS)
    # Not read_lines: symbols must match SentencePiece's pieces as they are, without normalisation.
    for number, raw in enumerate(path.read_bytes().splitlines(), start=1):
        try:
            line = raw.decode("utf-8-sig" if number == 1 else "utf-8").rstrip()
        except UnicodeDecodeError:
            raise UserError(f"{path}, line {number}: this is not UTF-8. Save the file as UTF-8.") from None
        if not line:
            continue
        entry = line.removesuffix(" #fairseq:overwrite")
        symbol, _, count = entry.rpartition(" ")
        require(
            symbol and count.lstrip("-").isdigit(),
            f"{path}, line {number}: expected a symbol, a space and a count, but found {line[:60]!r}.",
        )
        require(
            symbol not in seen or entry != line,
            f"{path}, line {number}: {symbol!r} already has an id. A dictionary lists each symbol once.",
        )
        symbols.append(symbol)
        seen.add(symbol)
    require(len(symbols) > len(SPECIAL_SYMBOLS), f"the dictionary {path} is empty.")
    return symbols


def read_binarised(index: Path, data: Path) -> list[np.ndarray]:
    """The ids of each sentence, without the closing `</s>`."""
    header = index.read_bytes()
    require(
        header.startswith(_MAGIC),
        f"{index} starts with {header[:9]!r}, not {_MAGIC!r}. Binarise with --dataset-impl mmap.",
    )
    require(len(header) >= _HEADER.size, f"{index} is cut short: its header is incomplete.")
    _, version, code, count = _HEADER.unpack_from(header)
    require(version == 1, f"{index} has version {version}, and only version 1 can be read.")
    require(code in _TYPES, f"{index} has the type code {code}, and only 4, 5, 8 and 9 can be read.")
    require(len(header) >= _HEADER.size + 12 * count, f"{index} is cut short: it announces {count} sentences.")
    lengths = np.frombuffer(header, "<i4", count, _HEADER.size).tolist()
    offsets = np.frombuffer(header, "<i8", count, _HEADER.size + 4 * count).tolist()
    content, kind = data.read_bytes(), np.dtype(_TYPES[code])
    sentences = []
    for number, (length, offset) in enumerate(zip(lengths, offsets, strict=True), start=1):
        if length < 1 or not 0 <= offset <= len(content) - length * kind.itemsize:
            raise UserError(f"{data} does not hold sentence {number} of {index.name}. Binarise it again.")
        ids = np.frombuffer(content, kind, length, offset)
        if ids[-1] != EOS:
            raise UserError(f"{data}, sentence {number}: it ends with id {ids[-1]}, not with </s> ({EOS}).")
        sentences.append(ids[:-1])
    return sentences


@dataclass(frozen=True)
class DataConfig:
    """The entries of a fairseq data config that apply here, under the names of the `data.*` keys."""

    audio_root: Path | None = None
    src_dict: Path | None = None
    tgt_dict: Path | None = None
    src_sentencepiece: Path | None = None
    tgt_sentencepiece: Path | None = None


_ENTRIES = {
    "audio_root": "audio_root",
    "src_dict": "src_vocab_filename",
    "tgt_dict": "vocab_filename",
    "src_sentencepiece": "src_bpe_tokenizer.sentencepiece_model",
    "tgt_sentencepiece": "bpe_tokenizer.sentencepiece_model",
}


def require_present(config: DataConfig, file: Path | None, given: Collection[str]) -> None:
    """Name each dead path with the place that set it: a `data.*` key in `given`, or else the data config `file`."""
    dead = []
    for key, path in vars(config).items():
        kind = "folder" if key == "audio_root" else "file"
        if path and not (path.is_dir() if kind == "folder" else path.is_file()):
            dead.append(
                f"data.{key}={path} is not a {kind}."
                if key in given
                else f"{file}: {_ENTRIES[key]} names {path}, which is not a {kind}. Correct it, or set data.{key}."
            )
    require(not dead, " ".join(dead))


def read_data_config(path: Path) -> DataConfig:
    require(path.is_file(), f"data.config_yaml={path} is not a file.")
    try:
        entries = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    require(isinstance(entries, dict), f"{path} must hold the keys and values of a fairseq data config.")

    def located(name: Any) -> Path | None:
        return path.parent / Path(str(name)).expanduser() if name else None

    def dictionary(key: str, usual_name: str) -> Path | None:
        return located(entries.pop(key, None) or ((path.parent / usual_name).is_file() and usual_name))

    def section(key: str) -> dict[str, Any]:
        content = entries.pop(key, None) or {}
        require(isinstance(content, dict), f"{path}: {key} must hold keys and values.")
        return content

    def sentencepiece(prefix: str) -> Path | None:
        before, bpe = section(f"{prefix}pre_tokenizer"), section(f"{prefix}bpe_tokenizer")
        require(
            before.get("tokenizer") in (None, "space"),
            f"{path}: {prefix}pre_tokenizer {before.get('tokenizer')} is not supported. "
            "Tokenise the text beforehand and remove the entry.",
        )
        require(
            bpe.get("bpe") is None or (bpe["bpe"] == "sentencepiece" and bpe.get("sentencepiece_model")),
            f"{path}: {prefix}bpe_tokenizer has bpe: {bpe.get('bpe')}. "
            "Only bpe: sentencepiece with a sentencepiece_model is supported.",
        )
        return located(bpe.get("sentencepiece_model"))

    config = DataConfig(
        located(entries.pop("audio_root", None)),
        dictionary("src_vocab_filename", "src_dict.txt"),
        dictionary("vocab_filename", "dict.txt"),
        sentencepiece("src_"),
        sentencepiece(""),
    )
    if entries:
        warn(f"{path}: {', '.join(map(str, entries))} will not be used; this command's settings apply.")
    return config
