"""Adapts any Hugging Face tokenizer to training: all special tokens present, no padding, no truncation."""

import re
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, pre_tokenizers

from babylm.cache import file_digest
from babylm.console import note
from babylm.errors import UserError, require
from babylm.hub import is_hub_id
from babylm.tokenization.bpe import SPECIAL_TOKENS
from babylm.tokenization.segmenter import Segmenter

_STAND_INS = {"bos_token": "cls_token", "eos_token": "sep_token"}
_TOKENIZER_FILES = re.compile(r"(.*(token|vocab|merges|morfessor).*\.(json|txt)|.*\.model)")


def identify(path: str, revision: str | None = None) -> object:
    """The content of a local tokenizer, or the name of one on the Hub."""
    folder = Path(path).expanduser()
    if not folder.is_dir():
        require(
            not folder.exists() and is_hub_id(path),
            f"tokenizer.path={path} is not a folder. Name a tokenizer's folder or a model on the Hub.",
        )
        return path if revision is None else [path, revision]
    require(revision is None, f"tokenizer.revision applies to a tokenizer on the Hub, but {path} is a folder.")
    files = [file for file in folder.iterdir() if file.is_file() and _TOKENIZER_FILES.fullmatch(file.name)]
    require(files, f"tokenizer.path={path} holds no tokenizer files.")
    return {file.name: file_digest(file) for file in files}


def adapt(path: str, revision: str | None = None) -> tuple[Tokenizer, dict[str, str], Segmenter | None]:
    """The tokenizer, its special tokens by role, and the segmenter of one that this project made."""
    from transformers import AutoTokenizer
    from transformers.models.auto.tokenization_auto import get_tokenizer_config

    from babylm.tokenization.tokenization_babylm import BabyLMTokenizerFast

    location = str(Path(path).expanduser())
    try:
        if get_tokenizer_config(location, revision=revision).get("uses_morfessor"):
            loaded = BabyLMTokenizerFast.from_pretrained(location, revision=revision)
            segmenter, backend = loaded.segmenter, loaded.__getstate__()["_tokenizer"]
        else:
            loaded = AutoTokenizer.from_pretrained(location, revision=revision, trust_remote_code=False)
            require(loaded.is_fast, "it has no fast version, which offsets need")
            segmenter, backend = None, Tokenizer.from_str(loaded.backend_tokenizer.to_str())
    except Exception as error:  # transformers, the Hub client and the Rust side each have their own
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        at = "" if revision is None else f" at tokenizer.revision={revision}"
        raise UserError(f"tokenizer.path={path}{at} cannot be loaded: {reason}.") from None
    backend.no_padding()
    backend.no_truncation()
    special = {role: str(token) for role, token in loaded.special_tokens_map.items() if role.endswith("_token")}
    for role in ("bos_token", "eos_token", "pad_token", "mask_token"):
        if role not in special and _STAND_INS.get(role) in special:
            special[role] = special[_STAND_INS[role]]
        elif role not in special:
            special[role] = SPECIAL_TOKENS[role]
            backend.add_special_tokens([AddedToken(special[role], special=True, lstrip=role == "mask_token")])
            note(f"Added {special[role]} to the tokenizer, as id {backend.token_to_id(special[role])}")
    _keep_text_plain(backend)
    return backend, special, segmenter


def _keep_text_plain(backend: Tokenizer) -> None:
    """Unigram models list special tokens as pieces, and would find them in a corpus. Split those strings."""
    backend.encode_special_tokens = True
    found = [
        token.content
        for id_, token in sorted(backend.get_added_tokens_decoder().items())
        if token.special
        and id_ in backend.encode(token.content, add_special_tokens=False).ids
        and len(token.content) > 1
    ]
    if found:
        openings = "|".join(f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in found)
        steps = [backend.pre_tokenizer, pre_tokenizers.Split(Regex(openings), "merged_with_previous")]
        backend.pre_tokenizer = pre_tokenizers.Sequence([step for step in steps if step is not None])
