"""Brings a config of an earlier release up to date. A key that is added or a class that moves gets a line here."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

# Kinds of whole configs, each known by a section that it has always had.
RUN, TEXT, SPEECH = "run", "text", "speech"
_KNOWN_BY = {RUN: "trainer", TEXT: "packing", SPEECH: "spec_augment"}

_HOW_TO_FILTER = {"keep": 0.0, "control": False, "make_up": True, "seed": 0}
_COLUMNS = ("text", "item", "conditions", "position", "measures", "frequency", "good", "bad", "first")

# From a class's former `_target_` to its next one. Lines stay when it moves again.
MOVED: dict[str, str] = {}

# Where a key was added, the key, and the value that does what runs did before it. That value never changes, even if
# the default does. Null stood for it too.
# A `_target_` stands for the sections of exactly that class, and so for no class of a user's.
ADDED: list[tuple[str, str, Any]] = [
    (RUN, "sweep", None),  # only the command line sets it
    # Since 8b0686c.
    (RUN, "callbacks", {}),
    (RUN, "choices.callbacks", "none"),
    (RUN, "data.rules", 1),
    (RUN, "optimized_metric", None),
    (RUN, "schedule.shape", "cosine"),
    (TEXT, "budget.outside_words", None),
    (TEXT, "check", False),
    (TEXT, "choices.curriculum", "none"),
    (TEXT, "curriculum", {"_target_": None, "order": None, "pacing": None}),
    (TEXT, "data.languages", None),
    (TEXT, "data.revision", None),
    (TEXT, "data.source_weights", None),
    (TEXT, "data.speakers", None),
    (TEXT, "data.tsv_quotes", None),
    (TEXT, "distill", {"teachers": None, "backend": None}),
    (TEXT, "distill.alpha", 0.5),
    (TEXT, "distill.temperature", 1.0),
    (TEXT, "eval_max_tokens", 2048),
    (TEXT, "eval_revision", None),
    (TEXT, "eval_tsv_quotes", None),
    (TEXT, "init_from", None),
    (TEXT, "tail_average", None),
    (TEXT, "trust_remote_code", False),
    ("babylm.tokenization.recipes.Pretrained", "revision", None),
    ("babylm.training.optimizers.muon.Muon", "adamw_weight_decay", None),
    ("babylm.training.optimizers.muon.Muon", "embedding_lr", None),
    ("babylm.training.optimizers.muon.Muon", "head_lr", None),
    ("babylm.training.optimizers.muon.Muon", "vector_lr", None),
    # Since 6151721.
    (TEXT, "choices.filter", "none"),
    (TEXT, "choices.transform", "none"),
    (TEXT, "filter", dict.fromkeys(("_target_", "pattern", "path", "encoding")) | _HOW_TO_FILTER),
    (TEXT, "transform", dict.fromkeys(("_target_", "seed", "window"))),
    (TEXT, "eval_columns", {"missing_words": "refuse", "spillover": 3} | dict.fromkeys(_COLUMNS)),
    ("babylm.data.documents.DocumentPacking", "line_starts", False),
    ("babylm.models.rotary.Rotary", "loops", 1),
    ("babylm.models.rotary.Rotary", "rank", None),
    ("babylm.models.rotary.Rotary", "tied", False),
]


def upgrade(config: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a resolved config that means the same, with today's keys and classes. Nothing is imported for it."""
    config = copy.deepcopy(dict(config))
    for section in _sections_with_a_class(config):
        section["_target_"] = _present_name(section["_target_"])
    for section, key, value in _additions(config):
        if section.get(key) is None:
            section[key] = copy.deepcopy(value)
    return config


def earliest_form(config: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse, for fingerprints. Model cards keep those, so every release has to arrive at the same."""
    config = upgrade(config)
    for section, key, value in reversed(list(_additions(config))):
        if key in section and section[key] == value:
            del section[key]
    former = {new: old for old, new in MOVED.items()}
    for section in _sections_with_a_class(config):
        while section["_target_"] in former:
            section["_target_"] = former[section["_target_"]]
    return config


def is_of_an_earlier_release(config: Mapping[str, Any]) -> bool:
    """Such a run took a value that equals the default for unset, and its milestones' cards name no setting."""
    return bool(config["data"]["rules"] < 3)


def added_keys(target: str) -> dict[str, Any]:
    """The keys that one of our classes has gained, with the values that do what it did before."""
    return {key: value for where, key, value in ADDED if _present_name(where) == target}


def _present_name(target: str) -> str:
    while target in MOVED:
        target = MOVED[target]
    return target


def _additions(config: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str, Any]]:
    """The lines of ADDED that concern `config`, each with the section that its key belongs in."""
    for where, path, value in ADDED:
        if where in _KNOWN_BY:
            sections = [config] if _KNOWN_BY[where] in config else []
        else:
            sections = [each for each in _sections_with_a_class(config) if each["_target_"] == _present_name(where)]
        *above, key = path.split(".")
        for name in above:
            sections = [each[name] for each in sections if isinstance(each.get(name), dict)]
        yield from ((section, key, value) for section in sections)


def _sections_with_a_class(tree: object) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict) and isinstance(tree.get("_target_"), str):
        yield tree
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _sections_with_a_class(branch)
