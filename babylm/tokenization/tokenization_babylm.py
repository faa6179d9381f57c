"""The tokenizer that users load. Exports carry this file, so it imports nothing from `babylm`."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from transformers import PreTrainedTokenizerFast

from .segmenter import SEGMENTER_FILE, Segmenter

_CODE = ("tokenization_babylm.py", "segmenter.py")
# transformers 5 writes these, and they describe one load rather than the tokenizer.
_TRANSIENT_KEYS = ("backend", "is_local", "local_files_only", "morfessor_file")


class BabyLMTokenizerFast(PreTrainedTokenizerFast):
    """A fast tokenizer that first cuts words into morphs, if it comes with a Morfessor lexicon.

    It has no `__init__`: transformers 5 rebuilds a subclass that has one, and can drop its merges.
    """

    vocab_files_names: ClassVar = {"tokenizer_file": "tokenizer.json", "morfessor_file": SEGMENTER_FILE}
    model_input_names: ClassVar = ["input_ids", "attention_mask"]
    segmenter: Segmenter | None = None

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> "BabyLMTokenizerFast":
        tokenizer = super().from_pretrained(*args, **kwargs)
        file = tokenizer.init_kwargs.pop("morfessor_file", None)
        if file:
            tokenizer.segmenter = Segmenter.load(file)
            tokenizer._attach()
        elif tokenizer.init_kwargs.get("uses_morfessor"):
            raise OSError(f"{SEGMENTER_FILE} is missing from {tokenizer.name_or_path}")
        return tokenizer

    def _attach(self) -> None:
        if self.segmenter:
            self._plain_steps = self._tokenizer.normalizer, self._tokenizer.pre_tokenizer
            self.segmenter.attach(self._tokenizer)

    @contextmanager
    def _serialisable(self) -> Iterator[None]:
        if self.segmenter:
            self._tokenizer.normalizer, self._tokenizer.pre_tokenizer = self._plain_steps
        try:
            yield
        finally:
            self._attach()

    def __getstate__(self) -> dict[str, Any]:
        with self._serialisable():
            backend = type(self._tokenizer).from_str(self._tokenizer.to_str())
        return {**self.__dict__, "_tokenizer": backend, "_plain_steps": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._attach()

    def _save_pretrained(
        self, save_directory: str | Path, file_names: tuple[str, ...], **options: Any
    ) -> tuple[str, ...]:
        """Write files that transformers 4 and 5 both load, whichever of them is running."""
        folder, prefix = Path(save_directory), options.get("filename_prefix")
        prefix = f"{prefix}-" if prefix else ""
        with self._serialisable():
            file_names = super()._save_pretrained(save_directory, file_names, **options)
        config_file = folder / f"{prefix}tokenizer_config.json"
        config = json.loads(config_file.read_text(encoding="utf-8"))
        config = {key: value for key, value in config.items() if key not in _TRANSIENT_KEYS}
        if isinstance(config.get("extra_special_tokens"), list):
            config["additional_special_tokens"] = config.pop("extra_special_tokens")
        if self.segmenter:
            config["tokenizer_class"] = "BabyLMTokenizerFast"
            config["auto_map"] = {"AutoTokenizer": [None, "tokenization_babylm.BabyLMTokenizerFast"]}
            self.segmenter.save(folder / f"{prefix}{SEGMENTER_FILE}")
            for name in _CODE:
                shutil.copyfile(Path(__file__).with_name(name), folder / name)
            file_names += tuple(str(folder / name) for name in (f"{prefix}{SEGMENTER_FILE}", *_CODE))
        else:
            config["tokenizer_class"] = "PreTrainedTokenizerFast"
        config_file.write_text(json.dumps(config, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        return file_names
