"""Small models and a small tokenizer for the tests of models and exports."""

import importlib
import inspect
import itertools
import sys
from pathlib import Path

import torch
from omegaconf import OmegaConf

from babylm.config import CONF
from babylm.config.model import build_architecture
from babylm.corpus.sources import CorpusSettings, load_corpus
from babylm.data.preparation import prepare
from babylm.hf.save import blueprint, write_export
from babylm.models.base import BIDIRECTIONAL, CAUSAL
from babylm.models.inputs import Inputs
from babylm.models.plain import Plain
from babylm.tokenization.recipes import MorfessorBpe
from babylm.tokenization.vocabulary import Vocabulary

SMALLEST = {"layers": 2, "width": 32, "heads": 2, "feed_forward": 48}
USER_FOLDERS = [str(Path(__file__).parents[2] / "examples"), str(Path(__file__).with_name("user"))]


def users(name):
    """A class of examples/ or of the folder user/, imported as a user would with that folder on PYTHONPATH."""
    module, _, attribute = name.rpartition(".")
    sys.path += [folder for folder in USER_FOLDERS if folder not in sys.path]
    return getattr(importlib.import_module(module), attribute)


def vocabulary(size=60):
    return Vocabulary(size=size, bos_id=1, eos_id=2, pad_id=3, mask_id=4, special_ids=(0, 1, 2, 3, 4))


def architecture(option, **changes):
    """An option of the `model` group, built from its YAML file, or a class of a user's."""
    if not isinstance(option, str) or "." in option:
        chosen = users(option) if isinstance(option, str) else option
        if not issubclass(chosen, torch.nn.Module):
            return chosen(**changes)
        return Plain(chosen, {key: changes[key] for key in inspect.signature(chosen).parameters if key in changes})
    return build_architecture(OmegaConf.merge(OmegaConf.load(CONF / "model" / f"{option}.yaml"), changes))


def small_model(option, causal=False, words=None, head="tokens", **changes):
    """A model in eval mode whose weights are disturbed, so that no bias or blend is at a neutral value."""
    torch.manual_seed(0)
    model = architecture(option, **SMALLEST | changes).build(
        words or vocabulary(), 64, attention=CAUSAL if causal else BIDIRECTIONAL, head=head
    )
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model.eval()


def token_ids(rows=3, length=12):
    return torch.randint(5, 60, (rows, length), generator=torch.Generator().manual_seed(1))


def prepared_text(folder, recipe=MorfessorBpe):
    """A corpus with much morphology, and its tokenizer."""
    stems = ["walk", "talk", "jump", "paint", "play", "cook", "clean", "kick", "help", "open", "pack", "lock"]
    forms = itertools.product(["", "re", "un"], stems, ["", "s", "ed", "ing", "er", "ers"])
    lines = [f"The children are {''.join(form)} at home, aren't they?" for form in forms]
    (folder / "text.txt").write_text("\n".join(lines))
    settings = CorpusSettings(train=str(folder / "text.txt"), valid_share=0.1)
    corpus = load_corpus(settings, folder / "cache")
    return corpus, prepare(corpus, recipe(vocab_size=320), folder / "cache")


def exported(folder, prepared, option, backend, facts=None, **changes):
    """Export a small model to `folder`, and return it."""
    head = "replaced" if backend == "rtd" else "tokens"
    model = small_model(option, backend == "causal", prepared.vocabulary, head, **changes)
    plan = blueprint(model, prepared.tokenizer_folder, backend)
    write_export(folder, plan, model.pretrained.state_dict(), facts or {})
    return model


def with_hidden(model, *inputs):
    """The logits, and the vectors that the head read."""
    states = model.hidden(Inputs(*inputs))
    return model.head(states), states.vectors
