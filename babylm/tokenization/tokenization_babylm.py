"""The tokenizer that users load. Exports carry this file, so it imports nothing from `babylm`."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from .code_isolation import write_loader
from .segmenter import SEGMENTER_FILE, Segmenter
from .word_numbers import WholeWords

_CODE = ("tokenization_babylm", "segmenter", "word_numbers")
AUTO_MAP = {"AutoTokenizer": [None, "load_tokenization_babylm.BabyLMTokenizerFast"]}
# transformers 5 writes these, and they describe one load rather than the tokenizer.
_TRANSIENT_KEYS = ("backend", "is_local", "local_files_only", "morfessor_file")


def write_code(folder: Path) -> list[Path]:
    """Write the files that `AUTO_MAP` needs, and return them."""
    files = [shutil.copyfile(Path(__file__).with_name(f"{stem}.py"), folder / f"{stem}.py") for stem in _CODE]
    return files + write_loader(folder, _CODE[0], ["BabyLMTokenizerFast"], _CODE)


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

    def _batch_encode_plus(self, batch_text_or_text_pairs: Any, *args: Any, **options: Any) -> Any:
        """All encoding passes through here in transformers 4."""
        output = super()._batch_encode_plus(batch_text_or_text_pairs, *args, **options)
        return self._with_whole_words(output, batch_text_or_text_pairs, options)

    def _encode_plus(self, text: Any, text_pair: Any = None, *args: Any, **options: Any) -> Any:
        """And through here in transformers 5."""
        output = super()._encode_plus(text, text_pair, *args, **options)
        if isinstance(text, str):
            return self._with_whole_words(output, [(text, text_pair) if text_pair else text], options)
        return self._with_whole_words(output, list(zip(text, text_pair, strict=False)) if text_pair else text, options)

    def _with_whole_words(self, output: Any, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
        if not self.segmenter or options.get("is_split_into_words") or isinstance(output.encodings, WholeWords):
            return output
        specials_are_text = self._tokenizer.encode_special_tokens

        def uncut() -> Tokenizer:
            plain = Tokenizer(self._tokenizer.model)
            for name, step in zip(("normalizer", "pre_tokenizer"), self._plain_steps, strict=True):
                if step is not None:
                    setattr(plain, name, step)
            plain.add_tokens(list(self._tokenizer.get_added_tokens_decoder().values()))
            plain.encode_special_tokens = specials_are_text
            return plain

        rows = output.get("overflow_to_sample_mapping", range(len(inputs)))
        output._encodings = WholeWords(output.encodings, [inputs[int(row)] for row in rows], uncut)
        return output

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
            config["auto_map"] = AUTO_MAP
            self.segmenter.save(lexicon := folder / f"{prefix}{SEGMENTER_FILE}")
            file_names += tuple(map(str, [lexicon, *write_code(folder)]))
        else:
            config["tokenizer_class"] = "PreTrainedTokenizerFast"
        config_file.write_text(json.dumps(config, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        return file_names
