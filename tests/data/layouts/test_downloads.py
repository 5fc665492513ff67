import hashlib
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from convolt.data import load_dataset, open_dataset
from convolt.data.layouts.downloads import DATA_SETS


@pytest.fixture
def server(monkeypatch):
    """A mirror on this machine, with `files` to serve and a list of the `requests` it had."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            self.send_response(200 if self.path in server.files else 404)
            self.send_header("Content-Length", len(server.files.get(self.path, b"")))
            self.end_headers()
            self.wfile.write(server.files.get(self.path, b""))

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = {}, []
        monkeypatch.setenv("CONVOLT_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def publish(server, monkeypatch):
    def publish(name, file, data):
        server.files[f"/{name}/{file}"] = data
        monkeypatch.setitem(DATA_SETS[name].files, file, hashlib.sha256(data).hexdigest())

    return publish


@pytest.fixture
def fashion(publish, idx_bytes, noise):
    for file in DATA_SETS["fashion-mnist"].files:
        array = noise(4, 5, 5) if "images" in file else np.uint8([0, 9, 0, 9])
        publish("fashion-mnist", file, idx_bytes(array, zipped=True))


def test_a_name_downloads_once_and_again_if_damaged(server, fashion, cache):
    for name in ("fashion-mnist", "Fashion_MNIST"):
        assert load_dataset(name).classes == ["T-shirt/top", "Ankle boot"]
        assert len(server.requests) == 4
    next(cache.glob("downloads/*/*.gz")).write_bytes(b"damaged")
    assert len(load_dataset("fashion-mnist").test) == 4
    assert len(server.requests) == 5


def test_a_watched_download_shows_its_progress(fashion, cache, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    open_dataset("fashion-mnist")
    assert "Downloading t10k-images-idx3-ubyte.gz  100%" in capsys.readouterr().err
    open_dataset("fashion-mnist")
    assert "Downloading" not in capsys.readouterr().err


def test_a_download_works_without_a_cache(fashion, cache, monkeypatch):
    (cache / "file").touch()
    monkeypatch.setenv("CONVOLT_CACHE", str(cache / "file" / "below"))
    assert len(load_dataset("fashion-mnist").test) == 4


def test_an_archive_is_unpacked(publish, noise, tmp_path):
    batch = noise(2, 3073, top=9)
    batch.tofile(tmp_path / "batch")
    with tarfile.open(tmp_path / "archive", "w:gz") as archive:
        archive.add(tmp_path / "batch", "cifar-10-batches-bin/data_batch_1.bin")
    publish("cifar10", "cifar-10-binary.tar.gz", (tmp_path / "archive").read_bytes())
    assert np.array_equal(open_dataset("CIFAR-10").parts["train"].targets.values, batch[:, 0])


def test_a_wrong_checksum_keeps_nothing(server, cache):
    server.files["/mnist/train-images-idx3-ubyte.gz"] = b"something else"
    with pytest.raises(OSError, match=r"cannot download mnist.*SHA256"):
        open_dataset("mnist")
    assert not list(cache.glob("downloads/*/*"))


def test_a_failed_download_names_a_way_on(server):
    with pytest.raises(OSError, match=r"(?s)404.*give their folder"):
        open_dataset("mnist")


def test_a_local_folder_outranks_the_name(server, fill, monkeypatch):
    monkeypatch.chdir(fill("mnist/a", "mnist/b"))
    assert load_dataset("mnist").classes == ["a", "b"]
    assert not server.requests
