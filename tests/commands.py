"""Runs the commands as real processes (`run`), or their command lines in this one (`call`).

Importing torch, Lightning and transformers takes longer than most test runs, so the processes are forked from
a server that has imported them once.
"""

import contextlib
import importlib
import io
import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from babylm.process import process_restored

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.preloaded"])


@dataclass(frozen=True)
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr

    def succeeded(self):
        assert self.status == 0, self.output
        return self

    def refused(self, *words):
        """Assert a non-zero exit with one line that has all the words, and no traceback."""
        errors = [line for line in self.stderr.splitlines() if line.startswith("Error: ")]
        assert self.status != 0 and len(errors) == 1 and "Traceback" not in self.output, self.output
        assert all(word in errors[0] for word in words), errors[0]


def _main(module, arguments, cwd, env, logs):
    os.setsid()
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, it would be inherited as ignored
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:0] = [str(cwd), *filter(None, env.get("PYTHONPATH", "").split(os.pathsep))]
    for descriptor, name in [(1, "stdout"), (2, "stderr")]:
        os.dup2(os.open(logs / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    sys.argv = [module, *arguments]
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    finally:
        # An interpreter would dismiss joblib's idle workers on exit; a forked process would wait for them.
        for worker in multiprocessing.active_children():
            worker.terminate()


class Running:
    """`python -m module arguments...`, started in `cwd` as the leader of a new process group."""

    def __init__(self, module, *arguments, cwd, env=None):
        self._logs = tempfile.TemporaryDirectory()
        environment = {**os.environ, "COLUMNS": "200", **(env or {})}
        self.process = _CONTEXT.Process(
            target=_main, args=(module, [str(a) for a in arguments], cwd, environment, Path(self._logs.name))
        )
        self.process.start()

    def wait(self, timeout=600):
        self.process.join(timeout)
        if self.process.is_alive():
            os.killpg(self.process.pid, 9)
            self.process.join()
        with self._logs as logs:
            texts = [Path(logs, name).read_text(errors="replace") for name in ("stdout", "stderr")]
        return Finished(self.process.exitcode, *texts)


def run(module, *arguments, cwd, env=None):
    return Running(module, *arguments, cwd=cwd, env=env).wait()


def call(module, *arguments, cwd, env=None):
    """As `run`, for what needs no process of its own. A bug is raised, not printed."""
    stdout, stderr, status = io.StringIO(), io.StringIO(), 0
    with process_restored(), pytest.MonkeyPatch.context() as patch:
        patch.chdir(cwd)
        patch.setattr(sys, "argv", [module, *map(str, arguments)])
        patch.setattr(sys, "path", [str(cwd), *sys.path])
        os.environ.update(env or {})
        try:
            with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
                importlib.import_module(module).main()
        except SystemExit as end:
            status = end.code
    if isinstance(status, str):
        print(status, file=stderr)
        status = 1
    return Finished(status, stdout.getvalue(), stderr.getvalue())
