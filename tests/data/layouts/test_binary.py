"""IDX files and CIFAR's batches. CONVOLT_FUZZ_CASES sets how many damaged files each is given."""

import gzip
import os

import numpy as np
import pytest

from convolt.data import load_dataset, open_dataset
from convolt.data.layouts.idx import read_idx

CASES = int(os.environ.get("CONVOLT_FUZZ_CASES", "300"))
LABELS = np.uint8([1, 0, 2, 1])


def records(labels, pictures):
    return np.column_stack([labels, pictures.transpose(0, 3, 1, 2).reshape(len(pictures), -1)])


@pytest.mark.parametrize("name", ["{}-{}-idx{}-ubyte", "{}-{}-idx{}-ubyte.gz", "{}-{}.IDX{}-ubyte"])
@pytest.mark.parametrize("zipped", [False, True])
def test_idx_folders(tmp_path, idx_bytes, noise, name, zipped):
    pictures = {"train": noise(4, 5, 6), "t10k": noise(4, 5, 6)}
    for part, x in pictures.items():
        (tmp_path / name.format(part, "images", 3)).write_bytes(idx_bytes(x, zipped=zipped))
        (tmp_path / name.format(part, "labels", 1)).write_bytes(idx_bytes(LABELS, zipped=zipped))
    data = load_dataset(tmp_path, validation=0)
    assert (data.classes, data.test.labels.tolist()) == ([0, 1, 2], LABELS.tolist())
    assert np.array_equal(data.train.pictures[..., 0], pictures["train"])
    assert np.array_equal(data.test.pictures[..., 0], pictures["t10k"])
    alone = open_dataset(tmp_path / name.format("t10k", "images", 3)).parts["all"]
    assert np.array_equal(alone.pictures, data.test.pictures)


@pytest.mark.parametrize(("code", "dtype"), [(9, "i1"), (11, ">i2"), (12, ">i4"), (13, ">f4")])
def test_idx_types(tmp_path, idx_bytes, code, dtype):
    (tmp_path / "a").write_bytes(idx_bytes(np.array([[-3, 100]], dtype), code))
    assert read_idx(tmp_path / "a").tolist() == [[-3, 100]]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "is cut off"),
        (lambda data: data[:6], "is cut off"),
        (lambda data: gzip.compress(data)[:-20], "is cut off"),
        (lambda data: data[:4] + b"\xff" * 12 + data[16:], "is cut off"),
        (lambda data: data + b"\0", "holds more"),
        (lambda data: b"<html>" + data, "magic number"),
        (lambda data: data[:7] + b"\x03" + data[8:-30], "3 pictures"),
    ],
)
def test_idx_faults_name_the_file_and_cause(tmp_path, idx_bytes, noise, damage, message):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(damage(idx_bytes(noise(4, 5, 6))))
    with pytest.raises(FileNotFoundError, match="train-labels"):
        open_dataset(tmp_path)
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx_bytes(LABELS))
    with pytest.raises(ValueError, match=f"train-images-idx3-ubyte.*{message}"):
        open_dataset(tmp_path)


def test_cifar_10(tmp_path, noise):
    x = noise(12, 32, 32, 3)
    for index, name in enumerate(["data_batch_1", "data_batch_2", "test_batch"]):
        records(LABELS, x[4 * index : 4 * index + 4]).tofile(tmp_path / f"{name}.bin")
    (tmp_path / "batches.meta.txt").write_text("plane\ncar\nbird\n\n")
    data = load_dataset(tmp_path, validation=0)
    assert (data.classes, data.test.labels.tolist()) == (["plane", "car", "bird"], LABELS.tolist())
    assert np.array_equal(data.train.pictures, x[:8])
    assert np.array_equal(data.test.pictures, x[8:])
    (tmp_path / "batches.meta.txt").write_text("plane\ncar\n")
    with pytest.raises(ValueError, match="label 2, and only 2 class names"):
        open_dataset(tmp_path)


def test_cifar_100_uses_fine_labels(tmp_path, noise):
    x = noise(4, 32, 32, 3)
    records(np.column_stack([LABELS * 0, LABELS]), x).tofile(tmp_path / "train.bin")
    listing = open_dataset(tmp_path).parts["train"]
    assert np.array_equal(listing.targets.values, LABELS)
    assert np.array_equal(listing.pictures, x)


def test_cifars_pickles_are_refused(tmp_path):
    (tmp_path / "data_batch_1").touch()
    with pytest.raises(ValueError, match="binary version"):
        open_dataset(tmp_path)


def damaged(data, rng):
    """Cut, lengthened or overwritten, most often near the header."""
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(min(len(data), rng.choice([20, 10**6])) + 1)
        length = rng.integers(1, 5)
        patch = rng.choice(np.uint8([0, 1, 3, 8, 13, 255, rng.integers(256)]), length).tobytes()
        removed, added = [(length, patch), (0, patch), (length, b""), (10**6, b"")][rng.integers(4)]
        data[start : start + removed] = added
    return bytes(data)


def read_or_refused(folder):
    """The train part, or None if it is refused by name."""
    try:
        return open_dataset(folder).parts["train"]
    except ValueError as error:
        assert str(folder) in str(error)
        return None


def test_damaged_idx_is_refused_or_read_exactly(tmp_path, idx_bytes, noise):
    rng, accepted = np.random.default_rng(0), 0
    originals = {"train-images-idx3-ubyte": noise(4, 5, 6), "train-labels-idx1-ubyte": LABELS}
    for _ in range(CASES):
        zipped, victim = rng.integers(2), rng.choice(list(originals))
        for name, array in originals.items():
            data = idx_bytes(array, zipped=zipped)
            (tmp_path / name).write_bytes(damaged(data, rng) if name == victim else data)
        if listing := read_or_refused(tmp_path):
            accepted += 1
            read = listing.pictures if "images" in victim else listing.targets.values
            data = (tmp_path / victim).read_bytes()
            expected = originals[victim].tobytes() if zipped else data[4 + 4 * data[3] :]
            assert (read.astype(int) % 256).ravel().tolist() == list(expected)
    assert 0 < accepted < CASES


def test_damaged_cifar_is_refused_or_read_exactly(tmp_path, noise):
    rng, accepted = np.random.default_rng(0), 0
    original = records(LABELS, noise(4, 32, 32, 3)).tobytes()
    (tmp_path / "batches.meta.txt").write_text("a\nb\nc\n")
    for _ in range(CASES):
        data = damaged(original, rng)
        (tmp_path / "data_batch_1.bin").write_bytes(data)
        if listing := read_or_refused(tmp_path):
            accepted += 1
            assert (
                records(listing.targets.values.astype(np.uint8), listing.pictures).tobytes() == data
            )
    assert 0 < accepted < CASES
