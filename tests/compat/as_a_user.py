"""Uses exports as the challenge's scorer and other users do, without babylm or morfessor.

python as_a_user.py FOLDER reads FOLDER/request.json and writes FOLDER/answer.json.
"""

import copy
import functools
import json
import pickle
import shutil
import sys
import traceback
from pathlib import Path

sys.modules["babylm"] = sys.modules["morfessor"] = None

import torch  # noqa: E402
import transformers  # noqa: E402

TRUST = {"trust_remote_code": True}


def load(name, path, **options):
    return getattr(transformers, name).from_pretrained(path, **TRUST, **options)


@functools.cache
def shared(name, path):
    """For uses that change nothing in what they load."""
    return load(name, path)


def encode(path, request):
    return {
        name: dict(shared(name, path)(request["texts"], return_offsets_mapping=True))
        for name in ("AutoProcessor", "AutoTokenizer")
    }


def logits(path, request):
    batch = shared("AutoProcessor", path)(request["texts"], padding=True, return_tensors="pt")
    batch["token_type_ids"] = torch.zeros_like(batch["input_ids"]) if request["ours"] else None
    inputs = {key: value for key, value in batch.items() if value is not None}
    real = batch["attention_mask"].bool()
    return {head: shared(head, path)(**inputs).logits[real].tolist() for head in request["heads"]}


def fine_tune(path, request):
    tokenizer, body = load("AutoProcessor", path), copy.deepcopy(load("AutoModel", path))
    states = {}
    for side in ("left", "right"):
        tokenizer.padding_side = side
        batch = tokenizer(request["texts"], padding=True, return_tensors="pt")
        states[side] = body(**batch).last_hidden_state[batch["attention_mask"].bool()].tolist()
    classifier, losses = load("AutoModelForSequenceClassification", path, num_labels=3), []
    kept = torch.equal(classifier.get_input_embeddings().weight, body.get_input_embeddings().weight)
    kept &= torch.allclose(classifier.base_model(**batch)[0], body(**batch)[0], atol=1e-5)
    with torch.enable_grad():
        optimizer = torch.optim.Adam(classifier.parameters(), lr=3e-3)
        for _ in range(25):
            loss = classifier(**batch, labels=torch.arange(3)).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    classifier.save_pretrained(f"{path}_tuned")
    again = load("AutoModelForSequenceClassification", f"{path}_tuned")
    saved = torch.allclose(again(**batch).logits, classifier(**batch).logits, atol=1e-5)
    return {**states, "width": body.config.hidden_size, "losses": losses, "kept": kept, "saved": saved}


def generate(path, request):
    prompt = request["texts"][0]
    options = {"max_new_tokens": 5, "do_sample": False}
    batch = shared("AutoTokenizer", path)(prompt, return_tensors="pt")
    generator = transformers.pipeline("text-generation", model=path, **TRUST)
    return {
        "generate": shared("AutoModelForCausalLM", path).generate(**batch, **options)[0].tolist(),
        "pipeline": generator(prompt, return_tensors=True, **options)[0]["generated_token_ids"],
    }


def fill_mask(path, request):
    ways = [{"model": path, **TRUST}]
    if request["ours"] or request["plain"]:
        ways.append({"model": shared("AutoModelForMaskedLM", path), "tokenizer": shared("AutoTokenizer", path)})
    found = [transformers.pipeline("fill-mask", **way)(request["masked"])[0] for way in ways]
    return {"best": [{"token": best["token"], "score": best["score"]} for best in found]}


def words(path, request):
    tokenizer, texts = shared("AutoTokenizer", path), request["texts"]
    return {
        "words": tokenizer(texts).word_ids(2),
        "kept": len(tokenizer("the dog " * 300, truncation=True)["input_ids"]),
        "side": tokenizer.padding_side,
    }


def recompute(path, request):
    """The gradients, with dropout, and the bytes that are kept for them: without checkpointing, and with it."""
    model = load(request["heads"][0], path).train()
    batch = shared("AutoTokenizer", path)(request["texts"], padding=True, return_tensors="pt")
    gradients, kept = [], []

    def keep(tensor):
        kept[-1] += tensor.nbytes
        return tensor

    for enable in (lambda: None, model.gradient_checkpointing_enable):
        enable()
        model.zero_grad()
        torch.manual_seed(0)
        kept.append(0)
        with torch.enable_grad():
            with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
                loss = model(**batch, labels=batch["input_ids"] % 2).loss
            loss.backward()
        gradients.append(torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None]))
    moved = (gradients[0] - gradients[1]).abs().max() / gradients[0].abs().max()
    return {"moved": float(moved), "kept": kept[1] / kept[0]}


def side_by_side(path, request):
    """Load a copy, then one of the same name with other code, and last the first again from what it saves."""
    first, second = (shutil.copytree(path, f"{path}_{transformers.__version__}/{each}/model") for each in "AB")
    for name, (old, new) in request["edits"].items():
        Path(second, name).write_text(Path(second, name).read_text().replace(old, new))
    head, text = request["heads"][0], request["texts"][2]

    def parts(folder):
        return load("AutoTokenizer", folder), load(head, folder)

    def use(tokenizer, model):
        ids = tokenizer(text)["input_ids"]
        return {"ids": ids, "logits": model(input_ids=torch.arange(5, 15)[None]).logits[0, -1].tolist()}

    loaded = parts(first)
    before, other = use(*loaded), use(*parts(second))
    after = [use(*loaded), use(*pickle.loads(pickle.dumps(loaded)))]
    for part in loaded:
        part.save_pretrained(saved := f"{first}_saved/model")
    return {"before": before, "other": other, "after": [*after, use(*parts(saved)), use(*parts(first))]}


def text_pipeline(path, request):
    """What the pipeline writes, and the decoding of the whole sequence, with a first new token that opens a word."""
    generator = transformers.pipeline("text-generation", model=path, **TRUST)
    tokenizer, prompt = generator.tokenizer, "The children"
    word = tokenizer("The children are")["input_ids"][len(tokenizer(prompt)["input_ids"]) :][:1]
    options = {"max_new_tokens": 2, "do_sample": False, "prefix_allowed_tokens_fn": lambda row, ids: word}
    ids = generator(prompt, return_tensors=True, **options)[0]["generated_token_ids"]
    texts = [generator(prompt, return_full_text=whole, **options)[0]["generated_text"] for whole in (True, False)]
    return {"whole": texts[0], "joined": prompt + texts[1], "decoded": tokenizer.decode(ids, skip_special_tokens=True)}


def decoding(path, request):
    """Greedy and beam search on a batch that is padded on the left, under each kind of cache."""
    model, tokenizer = shared("AutoModelForCausalLM", path), load("AutoTokenizer", path, padding_side="left")
    batch, found = tokenizer(request["texts"][1:], padding=True, return_tensors="pt"), {}
    caches = {"none": {"use_cache": False}, "usual": {}, "dynamic": {"use_cache": True}}
    caches |= {"static": {"cache_implementation": "static"}} if request["static"] else {}
    for name, options in caches.items():
        options |= {"max_new_tokens": 4, "do_sample": False}
        found[name] = [model.generate(**batch, num_beams=beams, **options).tolist() for beams in (1, 3)]
    lengths = []
    with model.get_input_embeddings().register_forward_hook(lambda _, ids, __: lengths.append(ids[0].shape[1])):
        model.generate(**batch, max_new_tokens=3, min_new_tokens=3, do_sample=False)
    return {"found": found, "last_length": lengths[-1]}


def accumulation(path, request):
    """The loss and the gradient's norm of eight rows under `Trainer`, in one batch and in four."""
    tokenizer, found = shared("AutoTokenizer", path), {}
    ids = torch.randint(5, 300, (8, 10), generator=torch.Generator().manual_seed(0))
    # So that batches score different numbers of tokens.
    labels = ids.masked_fill(torch.arange(10) > torch.arange(8)[:, None] + 1, -100)
    labels = labels if request["ours"] or request["plain"] or "AutoModelForCausalLM" in request["heads"] else ids
    for head in [*request["heads"], "AutoModelForSequenceClassification"]:
        targets = ids[:, 0] % 2 if "Sequence" in head else labels.clamp(max=1) if "Token" in head else labels
        rows, found[head] = [{"input_ids": row, "labels": own} for row, own in zip(ids, targets, strict=True)], []
        for size in (8, 2):
            torch.manual_seed(0)
            model = load(head, path)
            model.config.pad_token_id = tokenizer.pad_token_id
            if not (request["ours"] or request["plain"] or "Causal" in head):
                model.accepts_loss_kwargs = False  # as the card says, for these classes of transformers
            model.train = lambda mode=True, model=model: model  # dropout stays off
            arguments = transformers.TrainingArguments(
                f"{path}_trained",
                per_device_train_batch_size=size,
                gradient_accumulation_steps=8 // size,
                **{"max_steps": 1, "logging_steps": 1, "report_to": [], "save_strategy": "no"},
                **{"use_cpu": True, "disable_tqdm": True},
            )
            with torch.enable_grad():
                (trainer := transformers.Trainer(model, arguments, train_dataset=rows)).train()
            found[head].append([trainer.state.log_history[0][key] for key in ("loss", "grad_norm")])
    return found


def inner_parts(path, request):
    """Hidden states, attentions, embedded inputs and masks of pairs: how far each is from its plain counterpart."""
    head = request["heads"][0]
    model = shared(head, path) if request["ours"] or request["plain"] else load(head, path, attn_implementation="eager")
    # As many rows as heads, and one of them padded.
    ids, real = torch.arange(10, 22).view(2, 6), torch.arange(6) < torch.tensor([[6], [4]])
    plain = model(input_ids=ids, attention_mask=real.long()).logits

    def gap(**inputs):
        return float((model(**inputs).logits - plain)[real].abs().max())

    def states():
        found = model(input_ids=ids, attention_mask=real.long(), output_hidden_states=True).hidden_states
        other = model(input_ids=ids.where(torch.arange(6) > 0, 30), output_hidden_states=True).hidden_states
        body = model.base_model(input_ids=ids, attention_mask=real.long(), output_hidden_states=True)
        first_hears = [bool((a - b)[0, 1:].abs().max() > 1e-4) for a, b in zip(found, other, strict=True)]
        return {"context": first_hears, "last": float((body.hidden_states[-1] - body[0])[real].abs().max())}

    def attentions():
        found = torch.stack(model(input_ids=ids, attention_mask=real.long(), output_attentions=True).attentions)
        sums, later = found[:, 0].sum(-1), bool(found[:, 0].triu(1).max() > 0)
        return [list(found.shape), float((sums - 1).abs().max()), float(found[:, 1, :, :4, 4:].max()), later]

    pairs = real[:, None, :] & torch.ones(6, 6, dtype=torch.bool).tril(0 if "Causal" in head else 6)
    added = ~pairs[:, None] * torch.finfo().min
    uses = {
        "hidden_states": states,
        "attentions": attentions,
        "inputs_embeds": lambda: gap(inputs_embeds=model.get_input_embeddings()(ids), attention_mask=real.long()),
        "attention_mask": lambda: max(
            gap(input_ids=ids, attention_mask=mask) for mask in (pairs.long(), pairs.float(), pairs[:, None], added)
        ),
    }
    found = {}
    for name, use in uses.items():
        try:
            found[name] = use() if name != "attention_mask" or request["ours"] or request["plain"] else None
        except ValueError as error:
            found[name] = str(error)
    return found


def main(folder):
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    answer = {"version": transformers.__version__}
    for name, request in json.loads((folder / "request.json").read_text()).items():
        uses = [encode, logits, fine_tune, words]
        uses += [recompute] * request["recompute"] + [side_by_side] * bool(request["edits"])
        uses += [generate] * ("AutoModelForCausalLM" in request["heads"])
        uses += [fill_mask] * ("AutoModelForMaskedLM" in request["heads"])
        if request["conforms"]:
            uses += [accumulation, inner_parts] + [text_pipeline, decoding] * (generate in uses)
        for use in uses:
            try:
                answer[f"{name}/{use.__name__}"] = use(str(folder / name), request)
            except Exception:
                answer[f"{name}/{use.__name__}"] = {"error": traceback.format_exc()}
    (folder / "answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
