import mmap
import os
import shutil
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from convolt.data import ResizeRule, load_dataset, memory, prefetch, read_pictures
from convolt.data import cache as decoded_cache


@pytest.fixture
def decoded(monkeypatch):
    """The files that are decoded during the test."""
    files, read = [], ResizeRule.read

    def counting(rule, picture, *arguments, **options):
        files.append(picture)
        return read(rule, picture, *arguments, **options)

    monkeypatch.setattr(ResizeRule, "read", counting)
    return files


def load(root, shape=None, rule=None):
    return load_dataset(root, shape, rule, validation=0).train


def entries(cache):
    return set(cache.glob("pictures/*.pixels"))


def is_right(part):
    return np.array_equal(part.pictures, read_pictures(part.names, part.pictures.shape[1:]))


def test_pictures_are_decoded_once_for_each_shape_and_rule(fill, decoded):
    root = fill("a", "b")
    first, second = load(root), load(root)
    assert len(decoded) == 4
    assert isinstance(second.pictures, np.memmap)
    assert np.array_equal(first.pictures, second.pictures)
    load(root, (4, 4, 3))
    load(root, (4, 4, 3), ResizeRule("pad"))
    assert len(decoded) == 12


@pytest.mark.parametrize("change", ["edit", "add", "remove", "swap"])
def test_changes_are_noticed_and_replace_the_entry(fill, save, cache, change):
    root, path = fill("a", "b"), save("a/x.bmp")
    load(root)
    stat = path.stat()
    if change == "edit":  # The same size and the same modification time.
        os.utime(save("a/x.bmp"), ns=(stat.st_atime_ns, stat.st_mtime_ns))
    elif change == "add":
        save("a/y.bmp")
    elif change == "remove":
        path.unlink()
    else:
        (root / "a").rename(root / "c")
    assert is_right(load(root))
    assert len(entries(cache)) == 1


def test_a_cut_off_or_altered_entry_is_rebuilt(fill, cache):
    root = fill("a", "b")
    load(root)
    (entry,) = entries(cache)
    good = entry.read_bytes()
    damaged = [good[:length] for length in (0, 3, 4, 8, 100, len(good) - 1)] + [bytes(len(good))]
    for place in (0, 300, len(good) - 30, len(good) - 8, len(good) - 1):
        damaged.append(good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :])
    for data in damaged:
        entry.write_bytes(data)
        assert is_right(load(root))
        assert entry.read_bytes() == good


def test_a_failure_that_has_passed_is_not_remembered(fill, monkeypatch):
    root, read = fill("a", "b"), ResizeRule.read

    def failing(rule, picture, *arguments, **options):
        if picture.endswith("0.png"):
            raise OSError("the network drive is away")
        return read(rule, picture, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(ResizeRule, "read", failing)
        assert len(load(root)) == 2
    assert len(load(root)) == 4


def test_a_cache_that_cannot_be_written_is_done_without(fill, cache, monkeypatch):
    (cache / "file").touch()
    monkeypatch.setenv("CONVOLT_CACHE", str(cache / "file" / "below"))
    assert is_right(load(fill("a", "b")))


def test_clearing_the_cache_meanwhile_does_no_harm(fill, cache):
    def clear(done, total):
        if done == 2:
            shutil.rmtree(cache / "pictures")

    assert is_right(load_dataset(fill("a", "b"), progress=clear).train)


def test_the_entry_used_longest_ago_makes_room(fill, cache, monkeypatch):
    monkeypatch.setattr(decoded_cache, "LIMIT_BYTES", 30_000)
    root = fill("a", "b")
    load(root, (32, 32, 3))
    (first,) = entries(cache)
    load(root, (32, 33, 3))
    (second,) = entries(cache) - {first}
    abandoned, foreign = first.with_name(".0123.partial"), first.with_name("holiday.jpg")
    for age, path in enumerate((foreign, abandoned, first, second)):
        path.touch()
        os.utime(path, (age, age))
    load(root, (32, 32, 3))
    load(root, (32, 34, 3))
    assert list(filter(Path.exists, (foreign, abandoned, first, second))) == [foreign, first]


def test_processes_share_one_entry(fill, cache):
    root = fill("a", "b", count=20)
    code = "import sys, convolt.data as d; print(d.load_dataset(sys.argv[1]).train.pictures.sum())"
    command = [sys.executable, "-c", code, root]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    sums = {int(process.communicate()[0]) for process in processes}
    assert sums == {load_dataset(root).train.pictures.sum()}
    assert len(entries(cache)) == 1


def test_a_disk_too_small_is_found_before_decoding(fill, decoded):
    with pytest.raises(OSError, match="CONVOLT_CACHE"):
        load(fill("a", "b"), (4096, 4096, 10**9))
    assert not decoded


def test_large_data_loads_and_splits_in_bounded_memory(fill, monkeypatch):
    monkeypatch.setattr(memory, "_LARGEST_IN_MEMORY", 10**6)
    root = fill("a", "b", count=50)
    tracemalloc.start()
    data = load_dataset(root, (512, 512, 3), workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.train.pictures.nbytes / 5
    assert is_right(data.validation)


@pytest.mark.skipif(not hasattr(mmap, "MADV_WILLNEED"), reason="the system takes no such advice")
def test_prefetch_asks_for_the_pages_of_the_rows(monkeypatch):
    asked = []

    class Recording(mmap.mmap):
        def madvise(self, advice, start, length):
            asked.append((start, start + length))
            super().madvise(advice, start, length)

    monkeypatch.setattr(memory, "_LARGEST_IN_MEMORY", 0)
    page = mmap.PAGESIZE
    table = np.ndarray((5, page + 1), np.uint8, Recording(-1, 5 * (page + 1)))
    prefetch(table[1:], np.array([3, 0]))
    prefetch(table.copy(), np.array([0]))
    for thread in threading.enumerate():
        if thread.name == "convolt prefetch":
            thread.join()
    assert asked == [(4 * page, 5 * page + 5), (page, 2 * page + 2)]
