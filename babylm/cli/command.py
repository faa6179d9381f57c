"""A command has two faces: a function that raises UserError, and a Hydra application that prints one line."""

import argparse
import functools
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, open_dict

from babylm import __version__
from babylm.cli.help import help_text
from babylm.cli.sweeps import in_sweep
from babylm.config import CONF
from babylm.config.composing import (
    chosen_options,
    compose_with_hydra,
    overridden_keys,
    register_resolvers,
    require_unshadowed,
)
from babylm.config.errors import explain
from babylm.console import note
from babylm.errors import Interrupted, UserError, require
from babylm.process import process_restored

P = ParamSpec("P")
T = TypeVar("T")

COMMANDS = {
    "train": "prepare a corpus, train a language model, export it and score it",
    "prepare": "tokenize a corpus into the cache, and show what training would see",
    "evaluate": "score a run or any Hugging Face model",
    "finetune": "fine-tune one on (Super)GLUE, or on your own table",
    "submit": "compute every score of the leaderboard, and write the file to upload",
    "report": "compare runs, and say which differences are more than noise",
    "export": "turn a checkpoint into a Hugging Face folder",
    "merge": "write the weighted mean of models",
    "counts": "write how often each token occurs",
    "curate": "filter and sample instruction data",
    "speech.train": "train one model on speech and parallel text",
    "speech.transcribe": "recognise or translate with such a model",
}
_RUNNING_FLAGS = ("-m", "--multirun", "-cd", "-cn", "-cp", "--config-")

# On import, because a launcher's workers resolve the config without running the command.
register_resolvers()


def load_config(name: str, overrides: Sequence[str] = (), config_dir: str | Path | None = None) -> DictConfig:
    """The config of a command, such as "train". `config_dir` adds your own options, as --config-dir does."""
    file = name.replace(".", "_")
    require(file.replace("_", ".") in COMMANDS, f"{name} is not a command. Choose from: {', '.join(COMMANDS)}.")
    require(not isinstance(overrides, str), f"overrides is a list of settings: write [{overrides!r}].")
    require(config_dir is None or Path(config_dir).expanduser().is_dir(), f"config_dir={config_dir} is not a folder.")
    with _errors_as_user_errors(file):
        config = compose_with_hydra(file, overrides, config_dir)
    require_unshadowed(config.hydra)
    with open_dict(config):
        if "tokenizer" in config:
            config.choices, config.overridden = chosen_options(config.hydra), overridden_keys(config.hydra)
        del config["hydra"]
    return config


def library_call(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a command's function: it leaves the process as it was, and a mistake is a UserError."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with process_restored(), _errors_as_user_errors():
            return function(*args, **kwargs)

    return call


def command(config_name: str) -> Callable[[Callable[[DictConfig], Any]], Callable[[], None]]:
    """Make the `main` of an entry point. Import torch inside the task, so that `--help` stays instant."""

    def decorate(task: Callable[[DictConfig], Any]) -> Callable[[], None]:
        @functools.wraps(task)
        def job(config: DictConfig) -> Any:
            # Leaving from in here keeps Hydra from adding a line of its own. A sweep has to go on, though.
            with nullcontext() if in_sweep() else _errors_as_messages(config_name):
                known: Any = HydraConfig.get()
                require_unshadowed(known)
                if "tokenizer" in config:
                    with open_dict(config):
                        config.choices = chosen_options(known) or config.get("choices", {})
                        config.overridden = overridden_keys(known)
                return task(config)

        def main() -> None:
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
                    sys.stdout.write(help_text(config_name, [word for word in sys.argv[1:] if word not in flags]))
                    return
                _refuse_dashed_settings(flags)
                if all(flag.startswith(_RUNNING_FLAGS) for flag in flags):
                    note(f"babylm {__version__}: {config_name.replace('_', '.')}")
                hydra.main(config_path=_users_folder_first(), config_name=config_name, version_base="1.3")(job)()

        return main

    return decorate


def _users_folder_first() -> str:
    """Hydra searches its main folder before that of --config-dir, so ours and the user's change places."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config-dir", "-cd", nargs="?")
    parser.add_argument("--config-path", "-cp", nargs="?")
    parser.add_argument("--config-name", "-cn", nargs="?")
    parser.add_argument("--cfg", "-c", nargs="?")
    given = parser.parse_known_args()[0]
    if given.config_dir is None or given.config_path is not None:
        return str(CONF)
    require(Path(given.config_dir).is_dir(), f"--config-dir {given.config_dir} is not a folder.")
    sys.argv += ["--config-dir", str(CONF)]
    return os.path.abspath(given.config_dir)


def _refuse_dashed_settings(flags: list[str]) -> None:
    for flag in flags:
        require(
            "=" not in flag or flag.startswith((*_RUNNING_FLAGS, "--cfg=", "--package=", "--info=")),
            f"{flag} is not a flag. Leave out the dashes: {flag.lstrip('-')}. In a W&B sweep, end the command "
            "with ${args_no_hyphens}.",
        )


@contextmanager
def _errors_as_user_errors(config_name: str | None = None) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if (message := explain(error, config_name)) is None:
            raise
        raise UserError(message) from error


@contextmanager
def _errors_as_messages(config_name: str) -> Iterator[None]:
    try:
        yield
    except Interrupted as interruption:
        sys.exit(128 + interruption.signal)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
    except Exception as error:
        message = explain(error, config_name)
        if message is None or os.environ.get("BABYLM_TRACEBACK") == "1":
            raise
        sys.exit(f"Error: {message}")
