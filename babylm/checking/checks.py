"""Runs every check on the configured parts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from babylm.checking.causality import check_causality
from babylm.checking.exporting import check_export
from babylm.checking.findings import Fault, NotApplicable
from babylm.checking.gradients import check_gradients
from babylm.checking.overfitting import check_overfitting
from babylm.checking.padding import check_padding
from babylm.checking.targets import check_targets
from babylm.checking.tokenizer import small_tokenizer
from babylm.checking.trial import Trial
from babylm.console import note
from babylm.errors import require
from babylm.masking.base import Masker
from babylm.models.base import Architecture
from babylm.objectives.base import Objective
from babylm.tokenization.folder import read_vocabulary
from babylm.training.optimizers.recipe import OptimizerRecipe


def check_parts(
    *,
    objective: Objective,
    masker: Masker,
    rate: float,
    architecture: Architecture,
    optimizer: OptimizerRecipe,
    max_seq_len: int,
    cache_root: Path,
    seed: int,
) -> dict[str, str]:
    """Each check's verdict under "check/<name>". If any fails, one UserError names them after all have run."""
    tokenizer = small_tokenizer(cache_root)
    checks: dict[str, Callable[[Trial], None]] = {
        "targets": check_targets,
        "causality": check_causality,
        "padding": check_padding,
        "gradients": check_gradients,
        "overfitting": partial(check_overfitting, recipe=optimizer),
        "export": partial(check_export, tokenizer_folder=tokenizer),
    }
    verdicts, faults = {}, []
    with torch.random.fork_rng(devices=[]):
        trial = Trial(objective, masker, rate, architecture, read_vocabulary(tokenizer), max_seq_len, seed)
        for name, check in checks.items():
            key = f"check/{name}"
            trial.reset()
            trial.disturb()
            try:
                check(trial)
                verdicts[key] = "passed"
            except NotApplicable as reason:
                verdicts[key] = f"not applicable: {reason}"
            except Fault as fault:
                verdicts[key] = f"failed: {' '.join(str(fault).split()).rstrip('.')}."
                faults.append(f"{key} {verdicts[key]}")
            note(f"{key}: {verdicts[key]}")
    require(not faults, " ".join(faults))
    return verdicts
