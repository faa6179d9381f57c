import gzip
import json
import os
import signal
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import lightning
import pytest
from wandb.proto.wandb_internal_pb2 import Record

from babylm import UserError
from babylm.process import process_restored
from babylm.training.wandb_tracker import WandbTracker
from tests.lab import column, read_metrics, read_summary

pytestmark = pytest.mark.slow

BLOCK, HEADER = 32_768, 7


def records(file):
    """The records of a .wandb file, which is a LevelDB log: blocks of chunks with 7-byte headers."""
    data, at, pending = file.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        if BLOCK - at % BLOCK < HEADER:
            at += BLOCK - at % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + HEADER : at + HEADER + length]
        at += HEADER + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def values(items):
    return {"/".join(item.nested_key) or item.key: json.loads(item.value_json) for item in items}


class Logged:
    def __init__(self, file):
        found = list(records(file))
        (self.run,) = [record.run for record in found if record.HasField("run")]
        self.history = [values(record.history.item) for record in found if record.HasField("history")]
        (self.status,) = [record.exit.exit_code for record in found if record.HasField("exit")]
        self.staged = [
            entry.local_path for record in found for entry in record.artifact.manifest.contents if entry.local_path
        ]
        self.files = file.parent / "files"


def logged(folder):
    return [Logged(file) for file in sorted(folder.glob("wandb/offline-run-*/*.wandb"))]


def test_each_job_of_a_sweep_is_a_run_of_its_group_with_config_curves_weights_and_scores(lab, tmp_path):
    settings = ["logger=wandb", "masking=amlm", "masking.amlm_update_interval=4", f"eval_data={lab.pairs}"]
    settings += ["optimizer=adamw", "optimizer.lr=1e9,0.01", f"run_dir={tmp_path / 'tricks'}"]
    home = {name: str(tmp_path / "home") for name in ("HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")}
    result = lab.run("-m", *settings, env=home | {"WANDB_RUN_ID": "mine"})
    result.refused("not every job")
    (failed,), (good,) = (logged(folder) for folder in sorted((tmp_path / "tricks").glob("*/"), reverse=True))
    folder = good.files.parents[2]
    assert (failed.status, good.status) == (1, 0) and failed.run.run_id != good.run.run_id
    assert good.run.run_id.startswith("mine-") and good.run.project == "babylm"
    assert good.staged and all(path.startswith(f"{folder}/") for path in good.staged)
    assert not list(tmp_path.glob("home/**/wandb"))
    assert failed.run.run_group == good.run.run_group == "tricks"
    assert values(good.run.config.update)["optimizer"]["lr"] == 0.01
    for name in ("train/loss", "valid/masked_loss", "eval/pairs"):
        curves = [
            [(r["step"], r["words_seen"], r[name]) for r in rows if name in r]
            for rows in (good.history, read_metrics(folder))
        ]
        assert curves[0] == curves[1] != []
    assert [row["step"] for row in good.history if row.get("amlm/weights/_type") == "histogram"] == [4, 8]
    table = json.loads((good.files / column(good.history, "amlm/tokens/path")[-1]).read_text())
    weights = {kind: [row[2] for row in table["data"] if row[0] == kind] for kind in ("hardest", "easiest")}
    assert min(weights["hardest"]) > min(weights["easiest"]) and table["columns"][1] == "token"


class Obstruct(lightning.Callback):
    """Makes the first attempt fail after its last checkpoint."""

    def on_train_end(self, *_):
        if "OBSTRUCT" in os.environ:
            os.mkdir(os.environ["OBSTRUCT"])


def test_a_resumed_run_continues_the_same_wandb_run(lab, tmp_path):
    settings = ["logger=wandb", f"run_dir={tmp_path}", f"+callbacks.obstruct._target_={__name__}.Obstruct"]
    lab.run(*settings, env={"OBSTRUCT": str(tmp_path / "report.html")}).refused("report.html")
    (tmp_path / "report.html").rmdir()
    lab.run(*settings).succeeded()
    first, second = logged(tmp_path)
    assert first.run.run_id == second.run.run_id and (first.status, second.status) == (1, 0)
    assert second.run.resume, "or syncing it would not append to the first"
    assert column(first.history + second.history, "train/loss") == column(read_metrics(tmp_path), "train/loss")


class Kill(lightning.Callback):
    def on_train_batch_end(self, trainer, *_):
        if str(trainer.global_step) == os.environ.get("KILL_AT"):
            os.kill(os.getpid(), signal.SIGKILL)


def test_after_a_kill_the_resumed_run_has_the_whole_curve_once(lab, tmp_path):
    settings = ["logger=wandb", "checkpoint.every_steps=3", f"+callbacks.kill._target_={__name__}.Kill"]
    assert lab.run(*settings, f"run_dir={tmp_path}", env={"KILL_AT": "6"}).status == -signal.SIGKILL
    assert read_metrics(tmp_path)[-1]["step"] == 5
    lab.run(*settings, f"run_dir={tmp_path}").succeeded()
    history = Logged(max(tmp_path.glob("wandb/offline-run-*/*.wandb"))).history
    assert column(history, "step") == list(range(9))
    assert column(history, "train/loss") == column(read_metrics(tmp_path), "train/loss")


def track(folder, *rows, env=(), **options):
    """One attempt, without training."""
    with process_restored():
        os.environ.update(env)
        tracker = WandbTracker(**options)
        tracker.start(folder, {})
        for step, row in rows:
            tracker.log_metrics(row, step)
        tracker.finish({"steps": 1})


@pytest.mark.parametrize(
    "options, expected",
    [
        ({}, ["thesis", "lab", "mine", "tries", ["a", "b"]]),
        ({"project": "p", "entity": "e", "name": "n", "group": "g", "tags": ["t"]}, ["p", "e", "n", "g", ["t"]]),
    ],
)
def test_wandbs_variables_apply_unless_a_key_is_set(lab, tmp_path, options, expected):
    env = {"PROJECT": "thesis", "ENTITY": "lab", "NAME": "mine", "RUN_GROUP": "tries", "TAGS": "a,b", "RUN_ID": "id7"}
    section = dict(lab.config(tmp_path, "logger=wandb").logger)
    del section["_target_"]
    track(tmp_path, env={f"WANDB_{name}": value for name, value in env.items()}, **section | options)
    (run,) = [found.run for found in logged(tmp_path)]
    assert [run.project, run.entity, run.display_name, run.run_group, list(run.tags)] == expected
    assert run.run_id == "id7"


def test_a_variable_that_wandb_refuses_is_named(tmp_path):
    with pytest.raises(UserError, match=r"WANDB_.*mode: .*'offline'"):
        track(tmp_path, env={"WANDB_MODE": "ofline"})


def test_a_table_that_cannot_be_staged_does_not_end_the_curves(tmp_path, capsys):
    import wandb

    (tmp_path / "file").touch()
    rows = [(step, {"table": wandb.Table(["a"], [[step]]), "loss": step / 2}) for step in (1, 2)]
    track(tmp_path, *rows, (3, {"loss": 1.5}), env={"WANDB_DATA_DIR": str(tmp_path / "file")})
    assert column(logged(tmp_path)[0].history, "loss") == [0.5, 1, 1.5]
    assert capsys.readouterr().err.count("did not take table") == 1


class KeepHistory(BaseHTTPRequestHandler):
    """As much of W&B's server as it takes to resume a run and stream its history."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        asked = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        history = self.server.history
        history += map(json.loads, asked.get("files", {}).get("wandb-history.jsonl", {}).get("content", ()))
        last = json.dumps(history[-1])
        run = {"id": "r", "name": "r", "displayName": "r", "config": "{}", "wandbConfig": '{"t": 1}'}
        run |= {"project": {"name": "babylm", "entity": {"name": "me"}}, "summaryMetrics": last}
        run |= {"historyTail": json.dumps([last]), "eventsTail": "[]", "historyLineCount": len(history)}
        run |= {"eventsLineCount": 0, "logLineCount": 0}
        data = {"viewer": {"id": "me", "entity": "me"}, "model": {"bucket": run}, "upsertBucket": {"bucket": run}}
        answer = json.dumps({"data": data | {"createRunFiles": {"files": []}}}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


def test_a_login_is_found_and_the_server_gets_the_steps_that_it_lacks(tmp_path, capsys):
    from wandb.sdk.lib.wbauth import write_netrc_auth

    def write_steps(last):
        rows = (json.dumps({"step": step, "loss": step / 2}) + "\n" for step in range(last + 1))
        (tmp_path / "metrics.jsonl").write_text("".join(rows))

    with ThreadingHTTPServer(("127.0.0.1", 0), KeepHistory) as server, process_restored():
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # The kill came between the table of step 2 and its figures.
        server.history = [{"_step": 0, "step": 0, "loss": 0}, {"_step": 1, "step": 1, "loss": 0.5}]
        server.history += [{"_step": 2, "step": 2}]
        host = f"http://127.0.0.1:{server.server_port}"
        os.environ.update(WANDB_BASE_URL=host, WANDB_MODE="", WANDB_API_KEY="", NETRC=str(tmp_path / "netrc"))
        write_netrc_auth(host=host, api_key="x" * 40)
        write_steps(4)
        track(tmp_path)
        track(tmp_path, (5, {"loss": 2.5}))
        server.shutdown()
    assert column(server.history, "loss") == [0, 0.5, 1, 1.5, 2, 2.5]
    assert capsys.readouterr().out.count("W&B: online") == 2


class RefuseKey(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(401)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(request):
    if request.param == "silent":
        with socket.create_server(("127.0.0.1", 0)) as listener:
            yield listener.getsockname()[1]
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), RefuseKey) as refusing:
        threading.Thread(target=refusing.serve_forever, daemon=True).start()
        yield refusing.server_port
        refusing.shutdown()


@pytest.mark.parametrize(
    "server, key, mode",
    [
        ("refusing", "", ""),
        ("refusing", "x" * 40, ""),
        pytest.param("refusing", "", "online", marks=pytest.mark.slow),
        pytest.param("silent", "x" * 40, "", marks=pytest.mark.slow),
    ],
    indirect=["server"],
)
def test_no_account_a_wrong_key_and_a_dead_server_all_end_in_an_offline_run(lab, tmp_path, server, key, mode):
    env = {
        "WANDB_BASE_URL": f"http://127.0.0.1:{server}",
        "WANDB_API_KEY": key,
        "WANDB_MODE": mode,
        "HOME": str(tmp_path),
    }
    result = lab.run("logger=wandb", "logger.timeout=2", f"run_dir={tmp_path / 'run'}", env=env).succeeded()
    assert "W&B: offline" in result.stdout
    assert ("offline" in result.stderr) == bool(key or mode) and "Traceback" not in result.output
    assert (
        column(logged(tmp_path / "run")[-1].history, "train/loss")[-1] == read_summary(tmp_path / "run")["train/loss"]
    )
