"""A tokenizer's folder in the cache, written and read without transformers, whose import takes seconds."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, processors

from babylm.cache import cached, file_digest, fingerprint
from babylm.console import caution
from babylm.files import read_json, write_json
from babylm.tokenization.segmenter import SEGMENTER_FILE, Segmenter
from babylm.tokenization.vocabulary import Vocabulary

# Part of every tokenizer's cache key.
FOLDER_VERSION = 1


def write_tokenizer(folder: Path, backend: Tokenizer, special: dict[str, str], segmenter: Segmenter | None) -> None:
    """`special` maps `bos_token`, `eos_token`, `pad_token`, `mask_token` and perhaps others to tokens."""
    known = backend.get_vocab()
    ids = {role: known[token] for role, token in special.items()}
    backend.post_processor = processors.TemplateProcessing(
        single="bos $A",
        pair="bos $A eos $B",
        special_tokens=[
            {"id": role, "ids": [ids[f"{role}_token"]], "tokens": [special[f"{role}_token"]]} for role in ("bos", "eos")
        ],
    )
    backend.save(str(folder / "tokenizer.json"))
    config: dict[str, object] = {
        **special,
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    if segmenter:
        segmenter.save(folder / SEGMENTER_FILE)
        for name in ("tokenization_babylm.py", "segmenter.py", "word_numbers.py", "code_isolation.py"):
            shutil.copyfile(Path(__file__).with_name(name), folder / name)
        config |= {
            "tokenizer_class": "BabyLMTokenizerFast",
            "auto_map": {"AutoTokenizer": [None, "tokenization_babylm.BabyLMTokenizerFast"]},
            "uses_morfessor": True,
        }
    write_json(folder / "tokenizer_config.json", config)
    added = {id_ for id_, token in backend.get_added_tokens_decoder().items() if token.special}
    vocabulary = Vocabulary(
        size=max(known.values()) + 1,
        bos_id=ids["bos_token"],
        eos_id=ids["eos_token"],
        pad_id=ids["pad_token"],
        mask_id=ids["mask_token"],
        special_ids=tuple(sorted(added | set(ids.values()))),
    )
    write_vocabulary(folder, vocabulary)


def write_vocabulary(folder: Path, vocabulary: Vocabulary) -> None:
    write_json(folder / "vocabulary.json", {k: v for k, v in vars(vocabulary).items() if k not in ("pieces", "counts")})


def write_commit(folder: Path, commit: str | None) -> None:
    write_json(folder / "origin.json", {"commit": commit})


def read_commit(folder: Path) -> str | None:
    """Of a tokenizer from the Hub."""
    file = folder / "origin.json"
    return read_json(file)["commit"] if file.exists() else None


def read_vocabulary(folder: Path) -> Vocabulary:
    content = read_json(folder / "vocabulary.json")
    return Vocabulary(**content | {"special_ids": tuple(content["special_ids"])})


def whole_vocabulary(folder: Path, counts: Sequence[int] | None = None) -> Vocabulary:
    """With its pieces. A piece that begins a word has a space first. Without `counts`, all tokens count alike."""
    vocabulary, backend = read_vocabulary(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    # After another token, since a decoder drops the space at the start of a text.
    before, ids = backend.decode([vocabulary.bos_id], skip_special_tokens=False), range(vocabulary.size)
    texts = backend.decode_batch([[vocabulary.bos_id, id_] for id_ in ids], skip_special_tokens=False)
    # A part of a character has no text, and keeps the tokenizer's name for it.
    pieces = (
        (backend.id_to_token(id_) or "") if id_ in vocabulary.special_ids or "\ufffd" in text else text[len(before) :]
        for id_, text in enumerate(texts)
    )
    return replace(vocabulary, pieces=tuple(pieces), counts=tuple(counts or [100] * vocabulary.size))


def read_parts(folder: Path) -> tuple[Tokenizer, Segmenter | None]:
    """The tokenizer, set to take special tokens for plain text, and the segmenter that goes before it."""
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    backend.encode_special_tokens = True
    lexicon = folder / SEGMENTER_FILE
    return backend, Segmenter.load(lexicon) if lexicon.exists() else None


def tokenizer_fingerprint(folder: Path) -> str:
    """Equal for folders that encode alike, whatever text and settings they came from."""
    digests = [file_digest(folder / "tokenizer.json")]
    if (folder / SEGMENTER_FILE).exists():
        content = (folder / SEGMENTER_FILE).read_bytes()
        # Runs know their tokenizer by this, and a lexicon without whole words is the same in format 1.
        if "words" not in json.loads(content)["lexicon"]:
            content = content.replace(b'"format_version": 2', b'"format_version": 1', 1)
        digests.append(hashlib.sha256(content).hexdigest())
    return fingerprint(digests)


def turn_dropout_off(tokenizer: Any) -> float | None:
    """Change a tokenizer of transformers in place, and return the dropout that it had.

    BPE dropout skips merges at random, with no seed, so that no score could be repeated.
    """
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
