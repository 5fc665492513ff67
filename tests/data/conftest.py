import gzip
import itertools
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from convolt.data import open_dataset
from convolt.storage import cache_folder
from convolt.tasks.targets import Annotations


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


@pytest.fixture
def mask(save, noise):
    """Saves a mask of black and white."""
    return lambda name: save(name, noise(6, 8, top=1) * 255)


@pytest.fixture
def write(tmp_path):
    """Writes lines of text under a path in the test's folder."""

    def write(name, *lines):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes("".join(f"{line}\n" for line in lines).encode())
        return path

    return write


@pytest.fixture
def rows(tmp_path):
    """Opens a data set, and gives {part: {picture: target}} with paths from the test's folder."""

    def short(path):
        return Path(path).relative_to(tmp_path).as_posix() if path else ""

    def targets(samples):
        found = samples.targets
        if isinstance(found, Annotations):
            return map(short, found.columns()[found.heading])
        if found.task == "multilabel":
            return [np.array(found.names)[row > 0].tolist() for row in found.values]
        return found.y.tolist()

    def rows(data=".", **options):
        parts = open_dataset(tmp_path / data, **options).parts
        return {
            part: dict(zip(map(short, samples.pictures), targets(samples), strict=True))
            for part, samples in parts.items()
        }

    return rows
