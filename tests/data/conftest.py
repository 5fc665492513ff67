import gzip
import itertools
import struct

import numpy as np
import pytest
from PIL import Image

from convolt.storage import cache_folder


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache for each test."""
    monkeypatch.setenv("CONVOLT_CACHE", str(tmp_path_factory.mktemp("cache")))
    folder = cache_folder("pictures").parent
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture
def noise():
    """Makes arrays of pixels that differ from call to call."""
    rng = np.random.default_rng(0)
    return lambda *shape, top=255: rng.integers(0, top + 1, shape, "u1" if top < 256 else "u2")


@pytest.fixture
def save(tmp_path, noise):
    """Saves a picture, by default of new noise, under a path in the test's folder."""

    def save(name, picture=None, **options):
        picture = noise(6, 8, 3) if picture is None else picture
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
        image.save(path, **options)
        return path

    return save


@pytest.fixture
def fill(tmp_path, save):
    """Fills folders with pictures, and gives the test's folder."""

    def fill(*folders, count=2):
        for folder, number in itertools.product(folders, range(count)):
            save(f"{folder}/{number}.png")
        return tmp_path

    return fill


@pytest.fixture
def idx_bytes():
    def idx_bytes(array, code=0x08, zipped=False):
        data = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
        return gzip.compress(data + array.tobytes(), mtime=0) if zipped else data + array.tobytes()

    return idx_bytes
