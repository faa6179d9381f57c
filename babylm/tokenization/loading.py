"""Loads one of our tokenizers with the installed code, so without transformers' cache of remote code."""

from pathlib import Path

from babylm.errors import UserError, require
from babylm.tokenization.folder import turn_dropout_off
from babylm.tokenization.tokenization_babylm import BabyLMTokenizerFast


def load_tokenizer(folder: str | Path) -> BabyLMTokenizerFast:
    """The tokenizer of a cache entry or an export."""
    for name in ("tokenizer.json", "tokenizer_config.json"):
        require(Path(folder, name).is_file(), f"{folder} holds no tokenizer: {name} is missing.")
    try:
        tokenizer = BabyLMTokenizerFast.from_pretrained(str(folder))
    except Exception as error:  # the Rust side raises the base class
        reason = str(error).partition("\n")[0].rstrip(".")
        raise UserError(f"the tokenizer in {folder} cannot be loaded: {reason}.") from error
    turn_dropout_off(tokenizer)
    return tokenizer
