"""`babylm` and `python -m babylm`: list the commands, or run one."""

import importlib
import os
import sys

from babylm import __version__
from babylm.cli.command import COMMANDS

_USAGE = """\
  babylm train masking=amlm objective=gpt_bert
  babylm train -m masking=standard,amlm seed=1,2,3 run_dir=multirun/masking
  babylm report runs=multirun/masking

Commands (babylm COMMAND is python -m babylm.COMMAND, and each has --help):
"""


def main() -> None:
    name = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if name in ("-h", "--help", "help"):
        print(_USAGE + "\n".join(f"  {command:<19}{purpose}" for command, purpose in COMMANDS.items()))
    elif name == "--version":
        print(f"babylm {__version__}")
    elif name in COMMANDS:
        # As under python -m, the user's own files in this folder can be named in a _target_.
        sys.path.insert(0, os.getcwd())
        importlib.import_module(f"babylm.{name}").main()
    else:
        sys.exit(f"Error: {name!r} is not a command. Choose from: {', '.join(COMMANDS)}.")


if __name__ == "__main__":
    main()
