"""Turns a function into a Hydra command whose user errors are one line and a non-zero exit."""

import difflib
import errno
import functools
import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import hydra
from hydra.errors import (
    HydraException,
    MissingConfigException,
    OverrideParseException,
)
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from babylm.cli.help import help_text
from babylm.cli.resolvers import register_resolvers
from babylm.cli.sweeps import in_sweep
from babylm.config import CONF
from babylm.console import printable
from babylm.errors import UserError
from babylm.trees import flatten

Task = Callable[[DictConfig], None]

# On import, because a launcher's workers resolve the config without running the command.
register_resolvers()


def command(config_name: str) -> Callable[[Task], Callable[[], None]]:
    """Decorate the `main` of an entry point. Import torch inside it, so that `--help` stays instant."""

    def decorate(task: Task) -> Callable[[], None]:
        @functools.wraps(task)
        def job(config: DictConfig) -> None:
            # Leaving from in here keeps Hydra from adding a line of its own. A sweep has to go on, though.
            with nullcontext() if in_sweep() else _errors_as_messages(config_name):
                task(config)

        application = hydra.main(config_path=str(CONF), config_name=config_name, version_base="1.3")(job)

        @functools.wraps(task)
        def run() -> None:
            # Hydra then leaves the reporting of errors to us.
            os.environ["HYDRA_FULL_ERROR"] = "1"
            os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
            os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(errors="backslashreplace")  # for terminals that lack a corpus's letters
            # Hydra's parser rejects settings on both sides of a flag.
            sys.argv[1:] = sorted(sys.argv[1:], key=lambda argument: argument not in ("-m", "--multirun"))
            flags = [argument for argument in sys.argv[1:] if argument.startswith("-")]
            with _errors_as_messages(config_name):
                if flags in (["--help"], ["-h"]):
                    sys.stdout.write(help_text(CONF, config_name, [word for word in sys.argv[1:] if word not in flags]))
                else:
                    application()

        return run

    return decorate


@contextmanager
def _errors_as_messages(config_name: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
    except Exception as error:
        message = explain(error, config_name)
        if message is None or os.environ.get("BABYLM_TRACEBACK") == "1":
            raise
        sys.exit(f"Error: {message}")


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
    if isinstance(error, OSError) and error.filename:
        return printable(f"{error.filename}: {error.strerror}.")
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
    return f" Did you mean {close[0]}?" if close else " --help lists them."
