"""A stand-in for the Hugging Face Hub on 127.0.0.1, to which the real client uploads models."""

import base64
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_stand_in"


class ModelHub(ThreadingHTTPServer):
    """`repositories` is {name: {branch: {path: bytes}}}. A commit to a branch in `broken` is refused."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.private, self.large_files, self.broken = {}, {}, {}, set()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        match = re.fullmatch("/api/models/([^/]+/[^/]+)/(refs|tree/([^/]+))", unquote(urlsplit(self.path).path))
        if not match:
            return self._send(404, {"error": "Not found"})
        branches = self.server.repositories[match[1]]
        if match[3]:
            return self._send(
                200, [{"type": "file", "path": path, "size": 1, "oid": "0"} for path in branches[match[3]]]
            )
        references = [{"name": name, "ref": f"refs/heads/{name}", "targetCommit": "0" * 40} for name in branches]
        return self._send(200, {"branches": references, "tags": [], "converts": []})

    def do_PUT(self):
        if match := re.fullmatch("/api/models/(.+)/settings", self.path):
            request = json.loads(self._body())
            self.server.private[match[1]] = request.get("visibility") == "private" or request.get("private", False)
        else:
            self.server.large_files[self.path.rpartition("/")[2]] = self._body()
        self._send(200, {})

    def do_POST(self):
        path, body, hub = unquote(urlsplit(self.path).path), self._body(), self.server
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self._send(401, {"error": "Invalid credentials"})
        if path == "/api/validate-yaml":
            return self._send(200, {})
        if path == "/api/repos/create":
            return self._create(json.loads(body))
        if path.endswith("/info/lfs/objects/batch"):
            objects = json.loads(body)["objects"]
            for file in objects:
                file["actions"] = {"upload": {"href": f"{hub.endpoint}/lfs/{file['oid']}"}}
            return self._send(200, {"transfer": "basic", "objects": objects})
        name, action, branch = re.fullmatch("/api/models/([^/]+/[^/]+)/([^/]+)/(.+)", path).groups()
        branches = hub.repositories[name]
        if action == "branch":
            status = 409 if branch in branches else 200
            branches.setdefault(branch, dict(branches["main"]))
            return self._send(status, {})
        if branch not in branches:
            return self._send(404, {"error": "No such revision"})
        if action == "preupload":
            files = json.loads(body)["files"]
            for file in files:
                large = file["path"].endswith(".safetensors")
                file.update(uploadMode="lfs" if large else "regular", shouldIgnore=False)
            return self._send(200, {"files": files})
        if branch in hub.broken:
            return self._send(400, {"error": "Out of order"})
        for line in map(json.loads, body.splitlines()):
            file = line["value"]
            if line["key"] == "file":
                branches[branch][file["path"]] = base64.b64decode(file["content"])
            elif line["key"] == "deletedFile":
                del branches[branch][file["path"]]
            elif line["key"] == "lfsFile":
                branches[branch][file["path"]] = hub.large_files[file["oid"]]
        return self._send(200, {"commitOid": "0" * 40, "commitUrl": f"{hub.endpoint}/{name}/commit/{'0' * 40}"})

    def _create(self, request):
        hub, name = self.server, f"{request['organization'] or 'me'}/{request['name']}"
        status = 409 if name in hub.repositories else 200
        hub.repositories.setdefault(name, {"main": {}})
        hub.private.setdefault(name, request.get("visibility") == "private" or request.get("private", False))
        self._send(status, {"url": f"{hub.endpoint}/{name}"})

    def _body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def _send(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serve_models(monkeypatch):
    """Run a ModelHub, and point this process's client at it with a made-up token."""
    from huggingface_hub import constants

    with ModelHub() as hub:
        monkeypatch.setattr(constants, "ENDPOINT", hub.endpoint)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        for name, value in {"HF_TOKEN": TOKEN, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=hub.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
