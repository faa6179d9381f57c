"""One line for each mistake of the user's and each fault of the machine."""

import difflib
import errno
import os
import re
import shutil
import traceback

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from babylm.config import CONF
from babylm.console import printable
from babylm.errors import UserError
from babylm.trees import flatten


def describe(error: BaseException) -> str:
    """The message, or the traceback of a bug."""
    return explain(error) or "".join(traceback.format_exception(error))


def explain(error: BaseException, config_name: str | None = None) -> str | None:
    """The message for a mistake of the user's or a fault of the machine; None for a bug of ours."""
    first_line = str(error).strip().partition("\n")[0]
    if isinstance(error, UserError):
        return printable(str(error))
    no_space = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    if no_space or os.strerror(errno.ENOSPC) in str(error):  # safetensors and tokenizers raise types of their own
        where = f" while writing {error.filename}" if isinstance(error, OSError) and error.filename else ""
        return f"no space is left on the disk{where}. Free some and run the same command again."
    if type(error).__name__ == "OutOfMemoryError":
        return "the GPU's memory is full. Lower data.micro_batch_size in training, or batch_tokens in scoring."
    if first_line == "No trials are completed yet.":  # Optuna's
        return "no trial of the search gave a metric. The lines above say why."
    if isinstance(error, OSError) and error.filename:
        return printable(f"{error.filename}: {error.strerror}.")
    # safetensors and shutil.copytree put the system's error into a text.
    if isinstance(error, shutil.Error) or (type(error).__name__ == "SafetensorError" and "os error" in str(error)):
        reason = error.args[0][0][2] if isinstance(error.args[0], list) else first_line
        return printable(f"a file cannot be written: {reason}. Mend that and run the same command again.")
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} is required: add {error.full_key}=... to the command."
    if isinstance(error, OverrideParseException):
        key, _, value = error.override.partition("=")
        return (
            f"cannot read the argument {error.override!r}. Write key=value, and quote a value with commas, "
            f"'=', spaces or accents twice: \"{key}='{value or '...'}'\"."
        )
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        return f"{group}={option} does not exist. Choose from: {', '.join(error.options)}."
    if isinstance(error, HydraException) and (match := re.match(r"Could not override '([^']+)'", first_line)):
        return f"{match[1]} is not a setting of this command.{_suggestion(match[1], config_name)}"
    if isinstance(error, HydraException) and first_line.startswith("Ambiguous value"):
        return f"{first_line}. To sweep add -m; for a list write key=[a,b]; for text write \"key='a,b'\"."
    if isinstance(error, HydraException | OmegaConfBaseException):
        return printable(first_line)
    return None


def _suggestion(key: str, config_name: str | None) -> str:
    known: set[str] = set()
    for file in CONF.rglob("*.yaml"):
        group = file.parent.relative_to(CONF).parts
        if group or file.stem == config_name:
            known.update(group[-1:], flatten(OmegaConf.to_container(OmegaConf.load(file)), group[-1:]))
    if key in known:
        return " It belongs to another option of its group; --help shows the settings that apply."
    close = difflib.get_close_matches(key, known, n=1, cutoff=0.75)
    advice = f" Did you mean {close[0]}?" if close else " --help lists them."
    return advice + f" An argument of Lightning's Trainer takes a plus: +{key}=..." * key.startswith("trainer.")
