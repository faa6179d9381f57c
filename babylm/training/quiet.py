"""The messages of Lightning's that are hidden. All others are shown."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# Advice that does not hold here.
_WARNINGS = (
    ".*does not have many workers",  # a batch is a slice of a memory map
    ".*broadcast_buffers",  # Lightning's way of passing this argument
    r".*isinstance\(treespec, LeafSpec\)",  # likewise between Lightning and torch
    "Checkpoint directory .* exists and is not empty",  # it holds last.ckpt
    "Using ModelCheckpoint with manual optimization",  # the weights after the step are the ones wanted
)
# Adverts, and what the run says itself.
_NOTES = re.compile(
    r"\W*(Tip:|[GTH]PU available|`Trainer.fit` stopped|Restor(ing|ed all) states|Using .* Automatic Mixed Precision"
    r"|Initializing distributed|distributed_backend=|LOCAL_RANK:)"
)
_LOGGERS = (
    "pytorch.utilities.rank_zero",
    "fabric.utilities.rank_zero",
    "fabric.utilities.distributed",
    "pytorch.accelerators.cuda",
)


def _is_shown(record: logging.LogRecord) -> bool:
    return not _NOTES.match(record.getMessage())


@contextmanager
def quiet_lightning() -> Iterator[None]:
    with warnings.catch_warnings(), ExitStack() as stack:
        for message in _WARNINGS:
            warnings.filterwarnings("ignore", message)
        for name in _LOGGERS:
            logging.getLogger(f"lightning.{name}").addFilter(_is_shown)
            stack.callback(logging.getLogger(f"lightning.{name}").removeFilter, _is_shown)
        yield
