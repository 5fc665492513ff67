import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from convolt import storage


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVOLT_CACHE", str(tmp_path))


def entries():
    return list(storage.cache_folder("code").glob("*/*"))


def test_code_is_built_once():
    assert storage.cached_code("key", lambda: b"first") == b"first"
    assert storage.cached_code("key", lambda: b"second") == b"first"
    assert storage.cached_code("other", lambda: b"second") == b"second"


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:-1] + b"?"])
def test_a_cut_off_or_altered_entry_is_rebuilt(damage):
    storage.cached_code("key", lambda: b"first")
    (entry,) = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert storage.cached_code("key", lambda: b"second") == b"second"
    assert storage.cached_code("key", lambda: b"third") == b"second"


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
def test_code_that_others_could_have_written_is_not_used():
    storage.cached_code("key", lambda: b"first")
    (entry,) = entries()
    assert entry.parent.stat().st_mode & 0o777 == 0o700
    entry.parent.chmod(0o777)
    assert storage.cached_code("key", lambda: b"second") == b"second"


def test_a_cache_that_cannot_be_written_is_passed_over(tmp_path):
    (tmp_path / "convolt").write_text("a file, where the folder should be")
    assert storage.cached_code("key", lambda: b"code") == b"code"


def test_the_entries_used_longest_ago_make_room(monkeypatch):
    monkeypatch.setattr(storage, "CODE_CACHE_BYTES", 2500)
    for key in "ab":
        storage.cached_code(key, lambda: bytes(1000))
    for entry in entries():
        os.utime(entry, (0, 0))
    storage.cached_code("a", bytes)
    storage.cached_code("c", lambda: bytes(1000))
    assert [len(storage.cached_code(key, bytes)) for key in "abc"] == [1000, 0, 1000]


def test_processes_share_a_cache_across_targets(python):
    code = """
        import numpy as np, convolt
        print(convolt.Model([convolt.Dense(40)], (9,))(np.ones((1, 9), "f")).sum().round(4))
    """
    with ThreadPoolExecutor() as pool:
        sums = pool.map(lambda target: python(code, CONVOLT_TARGET=target), ["", "generic"] * 2)
    assert len(set(sums)) == 1
    assert entries()


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_text("earlier")
    with pytest.raises(OSError, match="full"), storage.replacing(path) as temporary:
        temporary.write_text("half")
        raise OSError("the disk is full")
    assert [(x.name, x.read_text()) for x in tmp_path.iterdir()] == [("file", "earlier")]


def test_what_a_killed_writer_left_goes_with_the_next_write(tmp_path, python):
    path = tmp_path / "file"
    python(f"""
        import os, pathlib, convolt.storage
        with convolt.storage.replacing(pathlib.Path({str(path)!r})) as temporary:
            temporary.write_text("half")
            os._exit(0)
    """)
    assert [x.suffix for x in tmp_path.iterdir()] == [".partial"]
    with storage.replacing(path) as temporary:
        temporary.write_text("whole")
    assert list(tmp_path.iterdir()) == [path]
