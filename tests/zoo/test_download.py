"""Downloading weights, from a pretended hub on this machine."""

import hashlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from convolt.zoo import PRETRAINED
from convolt.zoo.weights import PINS

WEIGHTS, COMMIT = b"the weights", "c" * 40
SHA256 = hashlib.sha256(WEIGHTS).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub, token = self.server, self.headers["Authorization"]
        if f"/resolve/{COMMIT}/" not in self.path:
            return self.send_error(404)
        hub.tokens.append(token)
        time.sleep(hub.delay)
        self.send_response(hub.status if token == hub.token else 401)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{SHA256}"')
        self.send_header("Content-Length", len(hub.file))
        return self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.file)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.file, hub.status, hub.token, hub.tokens = WEIGHTS, 200, None, []
        hub.delay = 0
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        yield hub
        hub.shutdown()


@pytest.fixture
def download(hub, python, tmp_path):
    """The file's contents, or the error. The hub's library reads its settings only once."""
    code = f"""
        from convolt.zoo import weights
        weights.PINS["a/b"] = weights.Pin({COMMIT!r}, {SHA256!r})
        try:
            print(weights.download("a/b").read_text())
        except ConnectionError as error:
            print(error)
    """
    settings = {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path),
        "HF_HUB_DOWNLOAD_TIMEOUT": "60",
        "HF_HUB_ETAG_TIMEOUT": "60",
        "HF_HUB_OFFLINE": "0",
        "HF_TOKEN": "mine",
        "no_proxy": "127.0.0.1",
    }
    return lambda **more: python(code, **settings | more)


def test_each_pretrained_model_is_pinned():
    assert {release.repository for release in PRETRAINED.values()} == set(PINS)


def test_weights_come_without_a_token_once_and_again_if_damaged(hub, download, tmp_path):
    assert download() == "the weights" and set(hub.tokens) == {None}
    hub.tokens.clear()
    assert download() == "the weights" and not hub.tokens
    next(tmp_path.rglob("model.safetensors")).write_bytes(b"the weighty")
    assert download() == "the weights"


def test_a_mirror_that_asks_for_the_token_gets_it(hub, download):
    hub.token = "Bearer mine"
    assert download() == "the weights"


def test_other_weights_are_refused(hub, download):
    hub.file = b"other weights"
    assert "does not have their SHA-256" in download()


def test_the_hubs_answer_is_told(hub, download):
    hub.token = "Bearer another"
    assert "401" in download()


def test_the_hubs_own_timeout_counts(hub, download):
    hub.delay = 3
    assert "Timeout" in download(HF_HUB_ETAG_TIMEOUT="1")
