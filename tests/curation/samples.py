"""Small tokenizers of the usual kinds, and rows that meet every filter."""

import json
import random

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from tests.curation.reference import BLOCKED

WORDS = [
    "the",
    "a",
    "cat",
    "sat",
    "on",
    "mat,",
    "why?",
    "it’s",
    "{question}",
    "{0}",
    '"so"',
    "null",
    "Sorry",
    "12",
    "a.b",
    "[INST]",
    "<b>",
    "=cmd()",
]
_SPECIAL = ["<unk>", "<s>", "</s>"]


def sentence(rng, length):
    return "".join(rng.choice(WORDS) + rng.choice([" "] * 8 + ["\n", "  "]) for _ in range(length)).strip()


def make_tokenizer(kind):
    """`llama` and `llama_legacy` are the two layouts of Llama 2's tokenizer.json."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    byte_level = kind.startswith("gpt2")
    alphabet = pre_tokenizers.ByteLevel.alphabet() if byte_level else list(map(chr, range(33, 127)))
    if byte_level:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=kind == "gpt2_framed")
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=kind != "merges_across_spaces")
    trainer = trainers.BpeTrainer(
        vocab_size=340, special_tokens=_SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    text = sentence(random.Random(0), 2000)
    whole = byte_level or kind == "merges_across_lines"
    tokenizer.train_from_iterator([text] if whole else text.split("\n"), trainer)
    if not byte_level:
        layout = json.loads(tokenizer.to_str())
        vocabulary = layout["model"]["vocab"]
        for token in ["▁▁", *(f"<0x{byte:02X}>" for byte in range(256))]:
            vocabulary.setdefault(token, len(vocabulary))
        layout["model"]["merges"].insert(0, ["▁", "▁"])
        tokenizer = Tokenizer.from_str(json.dumps(layout))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    if kind == "llama_legacy":
        tokenizer.pre_tokenizer = None
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    if kind != "gpt2":
        frame = "<s> $A </s>" if kind == "gpt2_framed" else "<s> $A"
        tokenizer.post_processor = processors.TemplateProcessing(frame, special_tokens=[("<s>", 1), ("</s>", 2)])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def make_rows(count):
    rng = random.Random(1)

    def text():
        odd = [None, "", "a", "café au lait", "a “b” – c — d", sentence(rng, 120), "a </s> b"]
        return rng.choice(odd) if rng.random() < 0.2 else sentence(rng, rng.randint(3, 15))

    return [
        {
            "id": f"{rng.choice(['t0', 'flan', 'niv', 'cot'])}.{number}.x",
            "system_prompt": rng.choice([*BLOCKED, None, *["Be {brief}."] * 8]),
            "question": text(),
            "response": text(),
        }
        for number in range(count)
    ]
