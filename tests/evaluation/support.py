"""Small real models, item files, and scoring as the challenge defines it, one sentence at a time."""

import json

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, PreTrainedTokenizerFast

from babylm import evaluate as command
from babylm import load_config
from babylm.evaluation.tasks import load_tasks
from babylm.models import modeling_gpt_bert
from babylm.models.heads import GPT_BERT, KIND_OF_BACKEND, model_class

SPECIALS = ["<s>", "<pad>", "</s>", "<mask>"]
PAIRS = [
    ("The cats sleep.", "The cats sleeps."),
    ("The cat sleeps.", "The cat sleep."),
    ("A dog barks at me.", "A dog bark at me."),
    ("He saw himself.", "He saw herself."),
    ("Yes, it is", "Yes, it is is it"),
    ("Who left?", "Whom left?"),
]
BOXES = "Box 0 has a hat, Box 1 has a map, Box 2 has a key. Move the key to Box 0. Box 0 has "


def byte_tokenizer(start_token=True):
    """One token for each byte, so that lengths can be counted by eye."""
    symbols = [*SPECIALS, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if start_token:
        core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    names = dict(zip(["bos_token", "pad_token", "eos_token", "mask_token"], SPECIALS, strict=True))
    return PreTrainedTokenizerFast(tokenizer_object=core, **names)


def small_model(model_type, backend, **settings):
    """Its weights are large, so that every token and position matters to the result."""
    torch.manual_seed(0)
    settings |= {"vocab_size": 260, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    settings |= {"intermediate_size": 24, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    if model_type == GPT_BERT:
        config = modeling_gpt_bert.GptBertConfig(**settings)
    else:
        config = AutoConfig.for_model(model_type, **settings)
    model = model_class(model_type, KIND_OF_BACKEND[backend])(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
    return model


def save(folder, model, tokenizer=None):
    model.save_pretrained(folder)
    (tokenizer or byte_tokenizer()).save_pretrained(folder)
    return str(folder)


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def write_pairs(path, pairs=PAIRS, **fields):
    return write_rows(path, [{"sentence_good": good, "sentence_bad": bad, **fields} for good, bad in pairs])


def write_all_tasks(root):
    """The challenge's layout, with made-up items."""
    write_pairs(root / "blimp_fast/agreement.jsonl", UID="number", linguistics_term="agreement")
    write_pairs(root / "supplement_fast/turns.jsonl", [("A: Hi?\nB: Hi.", "A: Hi?\nB: Ten.")], UID="unused")
    contexts = {"Context1": "Zib is up.", "Context2": "Zib is down."}
    targets = {"Target1": "Zib is high.", "Target2": "Zib is low."}
    write_rows(root / "ewok_fast/made_up.jsonl", [{**contexts, **targets, "Domain": "space"}])
    options = [
        ["a hat and a key.", "a hat.", "a map and a key."],
        ["a key.", "a map."],
        ["a hat.", "nothing."],
    ]
    boxes = [{"input_prefix": BOXES, "options": some, "numops": len(some)} for some in options]
    write_rows(root / "entity_tracking_fast/regular.jsonl", boxes)
    concepts = {"prefix_acceptable": "A bird", "prefix_unacceptable": "A rock", "property_phrase": "can fly."}
    write_rows(root / "comps/comps_base.jsonl", [concepts])
    question = {"prompt": "To dry off,", "solution0": "swim.", "solution1": "use a towel.", "label": 1}
    write_rows(root / "global_piqa_nonparallel/eng_latn.jsonl", [question])
    more = {"solution2": "wait.", "solution3": "dive.", "label": 2, "example_id": "towel"}
    write_rows(root / "global_piqa_parallel/eng_latn.jsonl", [question | more])
    return root


def load(path, **options):
    return load_tasks(path, path.parent / "cache", **options)


@torch.no_grad()
def token_scores(model, tokenizer, backend, sentence, completion):
    encoding = tokenizer(sentence, return_offsets_mapping=True)
    ids, shift = torch.tensor(encoding["input_ids"]), int(backend in ("causal", "mntp"))
    ends = torch.tensor([end for _, end in encoding["offset_mapping"]])
    places = torch.arange(len(ids))
    scored = places[(ends > len(sentence) - len(completion)) & (places >= shift)]
    if backend in ("mlm", "mntp"):
        # A copy of the sentence for each scored token, with that token masked.
        copies = torch.where(places == scored[:, None], tokenizer.mask_token_id, ids)
        logits = model(input_ids=copies).logits[range(len(scored)), scored - shift]
    else:
        logits = model(input_ids=ids[None]).logits[0, scored - shift]
    return logits.log_softmax(1)[range(len(scored)), 0 if backend == "rtd" else ids[scored]].tolist()


def plain_scores(model, tokenizer, backend, tasks):
    """Every candidate's score, in one list."""
    found = []
    for task in tasks:
        for item in task.items:
            for sentence, completion in zip(item.sentences, item.completions, strict=True):
                scores = token_scores(model, tokenizer, backend, sentence, completion)
                found.append(sum(scores) / (len(scores) if task.name == "global_piqa" else 1))
    return found


def flat_scores(evaluation):
    return [score for result in evaluation.results for item in result.log_probs for score in item]


def run_evaluation(model_path, eval_data=None, **keys):
    config = load_config("evaluate")
    config.update({"model_path": model_path, "eval_data": eval_data, **keys})
    return command.evaluate(config)
