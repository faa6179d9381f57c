"""Weights & Biases, kept from ever stopping or hanging a run."""

import os
import secrets
import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only
from pydantic import PositiveFloat, ValidationError

from babylm.cache import fingerprint
from babylm.console import note, warn
from babylm.errors import UserError
from babylm.files import read_json, write_json, write_text
from babylm.training.run_folder import RunFolder

_PROJECT = "babylm"
_LOCAL_MODES = ("offline", "dryrun", "disabled")
# By default the first two are in the home folder, and the last is in the working one.
_FOLDERS = {"WANDB_DATA_DIR": "data", "WANDB_CACHE_DIR": "cache", "WANDB_ARTIFACT_DIR": "artifacts"}


class WandbTracker(WandbLogger):
    """Starts the W&B run itself: WandbLogger would reuse a live one, wait for the network and lose steps.

    An argument that is None leaves the choice to W&B's own variables and settings files.
    """

    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        name: str | None = None,
        group: str | None = None,
        tags: Sequence[str] | None = None,
        mode: Literal["online", "offline", "disabled"] | None = None,
        timeout: PositiveFloat = 30,
    ) -> None:
        super().__init__(project=project or os.environ.get("WANDB_PROJECT") or _PROJECT, name=name)
        self._options = {"project": project, "entity": entity, "name": name, "group": group, "tags": tags}
        self._mode = mode
        self._timeout = timeout
        self._is_broken = False
        self._refused: set[str] = set()
        # The last step that W&B has from earlier attempts; None once it has been given the rest.
        self._held: int | None = None

    def start(self, folder: Path, config: dict[str, Any]) -> None:
        import wandb

        self._folder, self._receipt = RunFolder(folder), folder / "wandb" / "delivered.json"
        self._save_dir, self._owns_service = str(folder), "WANDB_SERVICE" not in os.environ
        own = _own_settings(folder)
        mode, reason = self._mode or own.mode, ""
        if mode not in _LOCAL_MODES and not _attempt(_is_logged_in, "read its login", self._timeout + 5):
            if self._mode or "WANDB_MODE" in os.environ:
                warn("W&B has no API key (see `wandb login`), so it logs offline.")
            mode, reason = "offline", ", as you are not logged in"
        options = self._options | {
            "id": _run_id(folder, own, in_sweep=bool(config.get("sweep"))),
            "project": self._options["project"] or own.project or _PROJECT,
            "name": self._options["name"] or own.run_name or folder.resolve().name,
            "group": self._options["group"] or own.run_group or config.get("sweep"),
            # Offline too: `wandb sync` appends an attempt to the earlier ones only if its record says so.
            "resume": None if own.resume or own.resume_from or own.fork_from else "allow",
            "dir": folder,
            "config": config,
        }
        if not self._open(mode, options) and mode not in _LOCAL_MODES:
            warn("W&B logs offline instead.")
            # Its service holds on to the id of the failed attempt, and would refuse it as in use.
            _attempt(wandb.teardown, "stop", self._timeout + 5)
            self._open("offline", options)
        if self._experiment is None:
            self._open("disabled", options)
        note(f"W&B: {_whereabouts(self._experiment, folder, reason)}")

    def _open(self, mode: Any, options: dict[str, Any]) -> bool:
        import wandb

        def connect() -> tuple[Any, int | None]:
            run = wandb.init(
                **options,
                mode=mode,
                reinit="create_new",
                settings=wandb.Settings(silent=True, console="off", init_timeout=self._timeout),
            )
            # Our own axis: W&B's refuses to go back, as a resumed run must.
            run.define_metric("*", step_metric="step")
            return run, None if run.disabled else self._last_held(run)

        # Starting W&B's local service needs no network, but some time on a busy machine.
        opened = _attempt(connect, "start", self._timeout + (60 if mode in _LOCAL_MODES else 5))
        self._experiment, self._held = opened or (None, None)
        return opened is not None

    def _last_held(self, run: Any) -> int:
        """W&B buffers what it is given, so only an attempt that ended in order can say what has arrived."""
        delivered = -1
        with suppress(OSError, UserError, KeyError, TypeError):
            delivered = int(read_json(self._receipt)[_address(run)])
        if run.offline:
            return delivered
        # A step comes in several parts, and a kill may have cut the server's last one short.
        on_server = run.summary.get("step", -1)
        return on_server if on_server == delivered else on_server - 1

    def _catch_up(self) -> None:
        """Not at the start, when metrics.jsonl still has the steps after the checkpoint, which are to be repeated."""
        held, self._held = self._held, None
        if held is not None:
            for row in self._folder.read_metrics():
                if row["step"] > held:
                    self.experiment.log(row)

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if self._is_broken:
            return
        try:
            self._catch_up()
            self._log(dict(metrics) if step is None else {"step": step, **metrics})
        except Exception as error:
            warn(f"W&B failed ({error}); the run goes on without it.")
            self._is_broken = True

    def _log(self, row: dict[str, Any]) -> None:
        """A table or an image needs files of its own, and may fail where numbers do not."""
        numbers = {name: value for name, value in row.items() if isinstance(value, Real)}
        others = row.keys() - numbers.keys()
        try:
            self.experiment.log(row)
        except Exception as error:
            if not others:
                raise
            if others - self._refused:
                warn(f"W&B did not take {', '.join(sorted(others))} ({error}); the curves go on.")
            self._refused |= others
            if numbers.keys() - {"step"}:
                self.experiment.log(numbers)

    def finish(self, summary: dict[str, Any] | None) -> None:
        import wandb

        run: Any = self._experiment

        def close() -> bool:
            self._catch_up()
            address, is_whole = _address(run), not (self._is_broken or run.disabled)
            run.summary.update(summary or {})
            run.finish(exit_code=0 if summary else 1)
            if is_whole and (rows := self._folder.read_metrics()):
                write_json(self._receipt, {address: rows[-1]["step"]})
            return True

        if run is not None:
            closed = _attempt(close, "finish", 2 * self._timeout if not run.offline else 120)
            if closed and self._owns_service and wandb.run is None:
                _attempt(wandb.teardown, "stop", 60)  # it would keep the variables of this run for the next


def _own_settings(folder: Path) -> Any:
    """What W&B reads from its variables and settings files. The caller of a run puts the variables back."""
    import wandb
    from wandb.sdk.wandb_setup import singleton

    for name in [name for name, value in os.environ.items() if name.startswith("WANDB_") and not value]:
        del os.environ[name]  # wandb would reject it
    # The library's own crash reports would go to the network unasked.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    for name, part in _FOLDERS.items():
        os.environ.setdefault(name, str(folder.resolve() / "wandb" / part))
    try:
        return singleton().settings
    except (ValidationError, wandb.errors.UsageError) as error:
        wandb.teardown()  # or it would go on with the settings that it had read until then
        problem = error.errors()[0] if isinstance(error, ValidationError) else None
        cause = f"{problem['loc'][0]}: {problem['msg']}" if problem else str(error)
        raise UserError(f"W&B refuses one of your WANDB_* variables ({' '.join(cause.split())}).") from None


def _is_logged_in() -> bool:
    """The look-up behind `wandb.login(prompt=False)`, which would also ask the server and write to the home folder."""
    from wandb.sdk.lib.wbauth import authenticate_session
    from wandb.sdk.wandb_setup import singleton

    host = singleton().settings.base_url
    return authenticate_session(host=host, source="babylm", prompt=False, update_session=False) is not None


def _run_id(folder: Path, own: Any, in_sweep: bool) -> str:
    file, asked = folder / "wandb" / "run_id.txt", own.run_id
    if asked and in_sweep and not own.sweep_id:
        asked = f"{asked}-{fingerprint(folder.name)[:8]}"  # or all jobs would be one W&B run
    if asked or not file.exists():
        write_text(file, asked or secrets.token_hex(6))
    return file.read_text(encoding="utf-8").strip()


def _address(run: Any) -> str:
    return f"{run.project}/{run.id}"


def _whereabouts(run: Any, folder: Path, reason: str) -> str:
    if run is None or run.disabled:
        return "disabled."
    if run.offline:
        return f"offline{reason}. To upload: wandb sync {shlex.quote(str(folder / 'wandb'))}/offline-run-*"
    return f"online, at {run.url}"


def _attempt(action: Callable[[], Any], what: str, seconds: float) -> Any:
    """The result of `action`, or None and a warning if it fails or takes too long."""
    results: list[Any] = []

    def work() -> None:
        try:
            results.append(action())
        except Exception as error:
            results.append(error)

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    worker.join(seconds)
    result = results[0] if results else TimeoutError(f"no answer in {seconds:g} s")
    if isinstance(result, Exception):
        warn(f"W&B could not {what}: {str(result).strip().partition(chr(10))[0]}")
        return None
    return result
