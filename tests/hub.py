"""A stand-in for the Hugging Face Hub on 127.0.0.1, from which the real client downloads data sets.

`hub.redirect(...)` points this process at it, and `hub.env(...)` one started with `subprocess`. Neither
reaches a process of `tests.commands`, which imported the client before it was forked.
"""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_COMMIT = "0123456789abcdef0123456789abcdef01234567"
_ROUTE = re.compile(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?")


class Hub(ThreadingHTTPServer):
    """`requests` lists the paths asked for. A file named in `refused` is listed, but answers 403.

    `older` holds other commits of a data set, as {(id, tag): (commit, files)}.
    """

    def __init__(self, datasets):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.datasets = datasets
        self.older = {}
        self.requests = []
        self.refused = set()
        self.endpoint = f"http://127.0.0.1:{self.server_port}"

    def env(self, home):
        """Variables for a new interpreter. The client reads them once, when it is imported."""
        return {
            "HF_ENDPOINT": self.endpoint,
            "HF_HOME": str(home / "hf"),
            "HF_HUB_CACHE": str(home / "hf" / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def redirect(self, monkeypatch, home):
        """Point the client in this process at the stand-in."""
        from huggingface_hub import constants

        for name, value in self.env(home).items():
            monkeypatch.setenv(name, value)
        template = self.endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", self.endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hf" / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)


class _Handler(BaseHTTPRequestHandler):
    commit = _COMMIT

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(path)
        route = _ROUTE.fullmatch(path)
        if not route or route[1] not in self.server.datasets:
            return self._send(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        name, action, revision, file = route.groups()
        known = dict.fromkeys([None, "main", _COMMIT], (_COMMIT, self.server.datasets[name]))
        for (owner, tag), state in self.server.older.items():
            if owner == name:
                known[tag] = known[state[0]] = state
        if revision not in known:
            return self._send(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        self.commit, files = known[revision]
        if action == "resolve":
            if file in self.server.refused:
                return self._send(403, b"{}", {})
            if file not in files:
                return self._send(404, b"{}", {"X-Error-Code": "EntryNotFound"})
            return self._send(200, files[file], {"ETag": f'"{_blob_id(files[file])}"'})
        if action == "tree":
            answer = [
                {"type": "file", "path": path, "size": len(content), "oid": _blob_id(content)}
                for path, content in files.items()
            ]
        else:
            answer = {"id": name, "sha": self.commit, "siblings": [{"rfilename": path} for path in files]}
        return self._send(200, json.dumps(answer).encode(), {"Content-Type": "application/json"})

    def do_HEAD(self):
        self.do_GET()

    def _send(self, status, body, headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "X-Repo-Commit": self.commit, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@contextmanager
def serve(datasets):
    """Run a Hub that has `datasets`, as {id: {path: bytes}}."""
    with Hub(datasets) as hub:
        threading.Thread(target=hub.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
