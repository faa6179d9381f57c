import json
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from tests.lab import column, read_metrics, read_summary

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
        self.files = file.parent / "files"


def logged(folder):
    return [Logged(file) for file in sorted(folder.glob("wandb/offline-run-*/*.wandb"))]


def test_each_job_of_a_sweep_is_a_run_of_its_group_with_config_curves_weights_and_scores(lab, tmp_path):
    settings = ["logger=wandb", "masking=amlm", "masking.amlm_update_interval=4", f"eval_data={lab.pairs}"]
    result = lab.run("-m", *settings, "optimizer=adamw", "optimizer.lr=1e9,0.01", f"run_dir={tmp_path / 'tricks'}")
    result.refused("not every job")
    (failed,), (good,) = (logged(folder) for folder in sorted((tmp_path / "tricks").glob("*/"), reverse=True))
    folder = good.files.parents[2]
    assert (failed.status, good.status) == (1, 0) and failed.run.run_id != good.run.run_id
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


def test_a_resumed_run_continues_the_same_wandb_run(lab, tmp_path):
    (tmp_path / "report.html").mkdir()  # so that the first attempt fails after its last checkpoint
    settings = ["logger=wandb", f"run_dir={tmp_path}"]
    lab.run(*settings).refused("report.html")
    (tmp_path / "report.html").rmdir()
    lab.run(*settings).succeeded()
    first, second = logged(tmp_path)
    assert first.run.run_id == second.run.run_id and (first.status, second.status) == (1, 0)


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
    [("refusing", "", ""), ("refusing", "", "online"), ("refusing", "x" * 40, ""), ("silent", "x" * 40, "")],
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
    assert ("offline" in result.stderr) == bool(key or mode) and "Traceback" not in result.output
    assert (
        column(logged(tmp_path / "run")[-1].history, "train/loss")[-1] == read_summary(tmp_path / "run")["train/loss"]
    )
