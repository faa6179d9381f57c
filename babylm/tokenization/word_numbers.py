"""Numbers the words of an encoding as if they had not been cut into morphs.

`tokenizers` takes each piece that a pre-tokenizer makes for a word. Exports carry this file, so it imports nothing
from babylm.
"""

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from tokenizers import Encoding, Tokenizer


class WholeWords(Sequence[Encoding]):
    """A batch's encodings, each renumbered when it is first read: most callers want only the ids.

    `inputs` has the text, or the pair of texts, of each. `uncut` makes the tokenizer that cuts no morphs.
    """

    def __init__(self, encodings: Sequence[Encoding], inputs: Sequence[Any], uncut: Callable[[], Tokenizer]) -> None:
        self._encodings, self._waiting, self._make_uncut = list(encodings), dict(enumerate(inputs)), uncut

    @cached_property
    def _uncut(self) -> Tokenizer:
        return self._make_uncut()

    def __len__(self) -> int:
        return len(self._encodings)

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[each] for each in place]
        if (texts := self._waiting.pop(place, None)) is not None:
            whole = [self._uncut.encode(text) for text in ([texts] if isinstance(texts, str) else texts)]
            renumbered = Encoding()
            # An encoding has no setter for its words.
            renumbered.__setstate__(json.dumps(_state(self._encodings[place], whole)).encode())
            self._encodings[place] = renumbered
        return self._encodings[place]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _state(encoding: Encoding, whole: list[Encoding]) -> dict[str, Any]:
    """A token gets the word that its last character has in `whole`, the uncut encodings of the same texts."""
    by_character = [
        {
            place: word
            for word, (start, end) in zip(each.word_ids, each.offsets, strict=True)
            for place in range(start, end)
            if word is not None
        }
        for each in whole
    ]
    words, latest = [], [0] * len(whole)
    for word, text, (start, end) in zip(encoding.word_ids, encoding.sequence_ids, encoding.offsets, strict=True):
        if word is not None and text is not None:
            word = latest[text] = by_character[text].get(max(start, end - 1), latest[text])
        words.append(word)
    overflowing = [_state(part, whole) for part in encoding.overflowing]
    return json.loads(encoding.__getstate__()) | {"words": words, "overflowing": overflowing}
