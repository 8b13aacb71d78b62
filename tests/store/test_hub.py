"""Against a hub of our own, on loopback."""

import json
import threading
import time
from email.utils import formatdate
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from care_eval.errors import UserError
from care_eval.store import busy_hub
from care_eval.store.hub import require_access, snapshot

COMMIT, CONTENT, NOW = "c" * 40, b'{"made": "up"}', 1_800_000_000


class Hub(BaseHTTPRequestHandler):
    """Every repository holds one config.json. Each distinct request first gets all of the server's `refusals`."""

    def do_GET(self):
        seen, refusals = self.server.seen, self.server.refusals
        seen.append((self.command, self.path))
        status, headers, body = 200, {"X-Repo-Commit": COMMIT, "ETag": sha1(CONTENT).hexdigest()}, CONTENT
        if (number := seen.count(seen[-1])) <= len(refusals):
            (status, headers), body = refusals[number - 1], b""
        elif "/tree/" in self.path:
            file = {"type": "file", "path": "config.json", "size": len(CONTENT), "oid": headers["ETag"]}
            body = json.dumps([file]).encode()
        elif self.path.startswith("/api/"):
            body = json.dumps({"id": "lab/thing", "sha": COMMIT}).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.seen, server.refusals, server.pauses = [], [], []
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        own = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path)}
        for name, value in (own | {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(busy_hub, "time", SimpleNamespace(sleep=server.pauses.append, time=lambda: NOW))
        monkeypatch.setattr(time, "sleep", lambda seconds: pytest.fail("huggingface_hub was left to wait"))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("kind", ["model", "dataset"])
def test_every_request_of_a_check_and_a_download_is_waited_out(hub, kind, capsys):
    hub.refusals = [(429, {"Retry-After": 7}), (503, {})]
    require_access("lab/checked", None, kind)
    folder = snapshot("lab/thing", None, ["*.json"], kind=kind)
    assert (folder.name, (folder / "config.json").read_bytes()) == (COMMIT, CONTENT)
    assert len(set(hub.seen)) >= 4
    assert hub.pauses == [7, 2] * len(set(hub.seen))
    assert "the hub is busy (HTTP 429); trying again in 7 s" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("headers", "pause"),
    [
        ({"Retry-After": formatdate(NOW + 90, usegmt=True)}, 90),
        ({"RateLimit": '"api";r=0;t=55'}, 55),
        ({"RateLimit": '"api";r=400;t=55'}, 1),
        ({"Retry-After": "soon"}, 1),
        ({"Retry-After": 0}, 1),
    ],
)
def test_the_pause_is_the_one_that_the_hub_asks_for(hub, headers, pause):
    hub.refusals = [(429, headers)]
    require_access("lab/thing", None)
    assert hub.pauses == [pause]


@pytest.mark.parametrize("call", [require_access, lambda *names: snapshot(*names, ["*.json"])])
@pytest.mark.parametrize(
    ("refusal", "pauses"), [((503, {}), [1, 2, 4, 8, 16, 32, 60, 60, 60, 60]), ((429, {"Retry-After": 86400}), [])]
)
def test_the_wait_is_bounded_and_the_error_does_not_blame_the_name(hub, call, refusal, pauses):
    hub.refusals = [refusal] * 100
    with pytest.raises(UserError, match=rf"lab/thing. The hub is busy \(HTTP {refusal[0]}\).*Run again later"):
        call("lab/thing", None)
    assert hub.pauses == pauses


def test_what_is_cached_outlasts_a_hub_that_stays_busy(hub):
    folder = snapshot("lab/thing", None, ["*.json"])
    hub.refusals = [(503, {})] * 100
    assert snapshot("lab/thing", None, ["*.json"]) == folder


def test_a_wrong_name_is_not_waited_for(hub):
    hub.refusals = [(404, {"X-Error-Code": "RepoNotFound"})]
    with pytest.raises(UserError, match="no such folder or hub repository"):
        require_access("lab/thing", None)
    assert hub.pauses == []
