"""Fills the cache, and shows what training would see."""

import copy

from omegaconf import DictConfig, open_dict

from babylm.config.attempt import without_idle_experiment_keys
from babylm.config.building import plain
from babylm.config.data import build_tasks, text_arguments
from babylm.config.schema import PrepareConfig, keys_of, refuse_unread_keys
from babylm.config.upgrade import upgrade
from babylm.console import note
from babylm.data.filtering import REMOVED, filter_counts
from babylm.data.overview import show_cuts, show_language, show_overlap, show_removed, show_sizes
from babylm.data.preparation import Prepared
from babylm.data.text import TextData
from babylm.errors import require
from babylm.evaluation.tasks import Task
from babylm.tokenization.segmentations import agreement, read_segmentations, token_starts

_OTHER_GROUPS = ("curriculum", "shuffle", "masking", "objective", "model", "optimizer", "logger", "callbacks")


def run_preparation(config: DictConfig) -> Prepared:
    config, overridden = copy.deepcopy(config), list(config.get("overridden", ()))
    of_training = keys_of("train") - keys_of("prepare") | set(_OTHER_GROUPS)
    for key in overridden:
        require(key.partition(".")[0] not in of_training, f"{key} does not shape the data. Leave it out of prepare.")
    with open_dict(config):
        for key in of_training & set(config):
            del config[key]
    refuse_unread_keys(config, "prepare")
    settings = upgrade({"choices": {}} | plain(config))
    without_idle_experiment_keys(settings, overridden)
    data = TextData(**text_arguments(settings))
    # Read first, so that a mistake in them does not wait for Morfessor.
    tasks = [task for task in build_tasks(settings, data) if isinstance(task, Task)]
    gold_file = PrepareConfig.of(settings).gold_morphemes
    gold = gold_file and read_segmentations(
        gold_file.expanduser(), "gold_morphemes", data.text.encoding, "data.encoding"
    )

    prepared = data.prepared
    show_sizes(prepared, data.source_shares())
    show_cuts(prepared, data.corpus.train)
    if data.filtered:
        show_removed(filter_counts(data.filtered), data.filtered.folder / REMOVED)
    if data.language:
        show_language(data.filtered or data.encoded.train, prepared)
    if gold:
        note(f"\nBoundary F1 against {gold_file}: {agreement(gold, token_starts(prepared.tokenizer_folder))}")
    if tasks:
        if data.filtered:
            note("\nThe overlap with the test items is that of the unfiltered text.")
        show_overlap({task.name: [item.sentences for item in task.items] for task in tasks}, data.corpus.train)
    note(f"\nTokenizer:        {prepared.tokenizer_folder}")
    note(f"Training store:   {prepared.train.folder}")
    note(f"Validation store: {prepared.valid.folder}")
    return prepared
