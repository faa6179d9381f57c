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
    best = transformers.pipeline("fill-mask", model=path, **TRUST)(request["masked"])[0]
    return {"token": best["token"], "score": best["score"]}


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


def main(folder):
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    answer = {"version": transformers.__version__}
    for name, request in json.loads((folder / "request.json").read_text()).items():
        uses = [encode, logits, fine_tune, words]
        uses += [recompute] * request["recompute"] + [side_by_side] * bool(request["edits"])
        uses += [generate] * ("AutoModelForCausalLM" in request["heads"])
        uses += [fill_mask] * ("AutoModelForMaskedLM" in request["heads"])
        for use in uses:
            try:
                answer[f"{name}/{use.__name__}"] = use(str(folder / name), request)
            except Exception:
                answer[f"{name}/{use.__name__}"] = {"error": traceback.format_exc()}
    (folder / "answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
