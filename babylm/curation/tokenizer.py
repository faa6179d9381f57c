"""Loads the tokenizer that `model_dir` names."""

from pathlib import Path
from typing import Any

from babylm.cache import file_digest, fingerprint
from babylm.console import warn
from babylm.curation.encoding import description
from babylm.errors import UserError, require
from babylm.files import read_json
from babylm.hub import is_hub_id


def open_tokenizer(model_dir: str) -> Any:
    folder = Path(model_dir).expanduser()
    if folder.is_dir():
        files = [path for pattern in ("*tokenizer*", "*vocab*", "*.model") for path in folder.glob(pattern)]
        require(files, f"model_dir={model_dir} holds no tokenizer files, such as tokenizer.json.")
        config = folder / "tokenizer_config.json"
        if config.is_file() and "auto_map" in read_json(config):
            return _open_ours(folder)
    else:
        require(
            is_hub_id(model_dir) and not folder.exists(),
            f"model_dir={model_dir} is neither a folder nor the name of a model on the Hub.",
        )
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(folder if folder.is_dir() else model_dir, trust_remote_code=False)
    except Exception as error:  # Damaged files and failed downloads come as many classes.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        fix = "" if folder.is_dir() else " Name a folder, or for a gated model log in with `hf auth login`."
        raise UserError(f"model_dir={model_dir} cannot be loaded as a tokenizer: {reason}.{fix}") from None


def _open_ours(folder: Path) -> Any:
    from babylm.tokenization.loading import load_tokenizer

    return load_tokenizer(folder)


def tokenizer_fingerprint(tokenizer: Any) -> str:
    folder = Path(tokenizer.name_or_path or "no folder")
    parts = description(tokenizer)
    if parts is None and folder.is_dir():
        files = [path for path in folder.iterdir() if path.is_file() and path.stat().st_size < 1 << 26]
        parts = {path.name: file_digest(path) for path in files}
    options = getattr(tokenizer, "split_special_tokens", False)
    return fingerprint(type(tokenizer).__name__, parts or tokenizer.get_vocab(), options)


def is_llama_2(tokenizer: Any) -> bool:
    """By the id of its space, since a folder can have any name and many models use its class."""
    return tokenizer.get_vocab().get("▁") == 29871


def check_response_token(tokenizer: Any, token_id: int | None) -> None:
    if token_id is None:
        return
    vocabulary = tokenizer.get_vocab()
    token = next((text for text, number in vocabulary.items() if number == token_id), None)
    spaces = [vocabulary[text] for text in ("▁", "Ġ", " ") if text in vocabulary]
    fix = f"Set it to null for none{f', or to {spaces[0]} for a space' if spaces else ''}."
    require(
        token is not None,
        f"response_init_token={token_id} is not one of the tokenizer's {len(vocabulary)} ids. {fix}",
    )
    if token_id not in spaces:
        warn(f"response_init_token={token_id} is {token!r} in this tokenizer, not a space. {fix}")
