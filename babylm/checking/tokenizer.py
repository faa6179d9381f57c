"""A small tokenizer for the checks, which do not wait for the user's corpus."""

from pathlib import Path

from babylm.cache import cached, fingerprint
from babylm.tokenization.bpe import SPECIAL_TOKENS, train_bpe
from babylm.tokenization.folder import FOLDER_VERSION, write_tokenizer
from babylm.tokenization.word_counts import count_words

_TEXT = "The children were walking home. They weren't unhappy, and their mother was waiting there with the dog."
_SIZE = 288


def small_tokenizer(cache_root: Path) -> Path:
    def build(draft: Path) -> None:
        write_tokenizer(draft, train_bpe(count_words([_TEXT]), None, _SIZE), SPECIAL_TOKENS, None)

    return cached(cache_root, "tokenizers", fingerprint(FOLDER_VERSION, "checking", _TEXT, _SIZE), build)
