"""Weights & Biases, kept from ever stopping or hanging a run."""

import netrc
import os
import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only
from pydantic import PositiveFloat

from babylm.console import warn
from babylm.files import write_text


class WandbTracker(WandbLogger):
    """Starts the W&B run itself: WandbLogger would reuse a live one, wait for the network and lose steps."""

    def __init__(
        self,
        project: str = "babylm",
        entity: str | None = None,
        name: str | None = None,
        group: str | None = None,
        tags: Sequence[str] = (),
        mode: Literal["online", "offline", "disabled"] | None = None,
        timeout: PositiveFloat = 30,
    ) -> None:
        super().__init__(project=project, name=name)
        self._options = {"project": project, "entity": entity, "name": name, "group": group, "tags": tags}
        self._mode = mode
        self._timeout = timeout
        self._is_broken = False

    def start(self, folder: Path, config: dict[str, Any]) -> None:
        if os.environ.get("WANDB_MODE") == "":
            del os.environ["WANDB_MODE"]  # wandb would reject it
        mode = self._mode or os.environ.get("WANDB_MODE") or ("online" if _is_logged_in() else "offline")
        if mode == "online" and not _is_logged_in():
            warn("W&B has no API key (see `wandb login`), so it logs offline.")
            mode = "offline"
        self._save_dir, self._owns_service = str(folder), "WANDB_SERVICE" not in os.environ
        # The library's own crash reports would go to the network unasked.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        in_agent = "WANDB_SWEEP_ID" in os.environ and "WANDB_RUN_ID" in os.environ
        id_file = folder / "wandb" / "run_id.txt"
        if not id_file.exists():
            write_text(id_file, os.environ["WANDB_RUN_ID"] if in_agent else secrets.token_hex(6))
        options = self._options | {
            "id": id_file.read_text().strip(),
            "name": self._options["name"] or folder.resolve().name,
            "group": self._options["group"] or config.get("sweep"),
            "dir": folder,
            "config": config,
        }
        if not self._open(mode, options) and mode == "online":
            warn(f"W&B logs offline instead. Upload it later with `wandb sync` in {folder}.")
            import wandb

            # Its service holds on to the id of the failed attempt, and would refuse it as in use.
            _attempt(wandb.teardown, "stop", self._timeout + 5)
            self._open("offline", options)
        if self._experiment is None:
            self._open("disabled", options)

    def _open(self, mode: Any, options: dict[str, Any]) -> bool:
        import wandb

        def connect() -> Any:
            run = wandb.init(
                **options,
                mode=mode,
                resume="allow" if mode == "online" else None,
                reinit="create_new",
                settings=wandb.Settings(silent=True, console="off", init_timeout=self._timeout),
            )
            # Our own axis: W&B's refuses to go back, as a resumed run must.
            run.define_metric("*", step_metric="step")
            return run

        # Starting W&B's local service needs no network, but some time on a busy machine.
        self._experiment = _attempt(connect, "start", self._timeout + (5 if mode == "online" else 60))
        return self._experiment is not None

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        try:
            if not self._is_broken:
                self.experiment.log(dict(metrics) if step is None else {"step": step, **metrics})
        except Exception as error:
            warn(f"W&B failed ({error}); the run goes on without it.")
            self._is_broken = True

    def finish(self, summary: dict[str, Any] | None) -> None:
        import wandb

        run: Any = self._experiment

        def close() -> None:
            run.summary.update(summary or {})
            run.finish(exit_code=0 if summary else 1)
            if self._owns_service and wandb.run is None:
                wandb.teardown()  # it would keep the variables of this run for the next

        if run is not None:
            _attempt(close, "finish", 2 * self._timeout if not run.offline else 120)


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


def _is_logged_in() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    try:
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        return False
