import errno
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from convolt import storage

from needs import needs_links, needs_posix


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


@needs_posix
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


def write(path, text="new"):
    with storage.replacing(path) as temporary:
        temporary.write_text(text)
        return temporary.stat()


@needs_posix
@pytest.mark.parametrize("mode", [None, 0o600, 0o664, 0o440])
def test_a_file_is_private_while_written_and_then_has_its_permissions(tmp_path, mode):
    path = tmp_path / "file"
    path.touch()
    expected = mode or path.stat().st_mode & 0o777
    os.utime(path, (0, 0))
    path.chmod(mode) if mode else path.unlink()
    assert write(path).st_mode & 0o777 == 0o600
    assert path.stat().st_mode & 0o777 == expected and path.stat().st_mtime > 0


@needs_links
def test_a_link_is_followed_and_a_loop_refused(tmp_path):
    (tmp_path / "link").symlink_to("file")
    write(tmp_path / "link")
    assert (tmp_path / "file").read_text() == "new"
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match=r"cannot write .*loop"):
        write(tmp_path / "loop")


@needs_posix
@pytest.mark.parametrize("use", [write, storage.require_writable])
def test_a_pipe_is_not_replaced(tmp_path, use):
    os.mkfifo(tmp_path / "out")
    with pytest.raises(OSError, match="out: it is a device or a pipe"):
        use(tmp_path / "out")
    assert [x.is_fifo() for x in tmp_path.iterdir()] == [True]


def test_errors_name_the_file_that_they_are_about(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"cannot write .*model: "):
        write(tmp_path / "absent" / "model")
    with pytest.raises(OSError, match="model: No room") as caught:  # noqa: SIM117
        with storage.replacing(tmp_path / "model"):
            raise OSError(errno.ENOSPC, "No room")
    assert caught.value.errno == errno.ENOSPC
    with pytest.raises(OSError, match="input"), storage.replacing(tmp_path / "model"):
        (tmp_path / "input").read_text()


def test_a_file_that_another_program_holds_for_a_moment_is_waited_for(tmp_path):
    path = tmp_path / "file"
    write(path, "old")
    threading.Timer(0.1, path.open().close).start()
    write(path)
    assert path.read_text() == "new"
    threading.Timer(0.1, path.open().close).start()
    storage.remove(path)
    assert not list(tmp_path.iterdir())


def test_a_folder_that_refuses_new_files_is_asked_once(tmp_path, monkeypatch):
    refusals = iter([PermissionError(errno.EACCES, "Permission denied")] * 2)

    def refuse(*_, **__):
        raise next(refusals)

    with monkeypatch.context() as patch, pytest.raises(PermissionError, match="model: Permission"):
        patch.setattr(os, "open", refuse)
        storage.require_writable(tmp_path / "model")


def test_an_output_is_claimed_until_its_run_ends_or_is_killed(tmp_path):
    path = tmp_path / "model"
    code = "import pathlib, sys, convolt.storage\n"
    code += "with convolt.storage.claiming(pathlib.Path(sys.argv[1])): input('\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, path], **pipes) as other:
        assert other.stdout.readline()
        with pytest.raises(OSError, match="model: another run"), storage.claiming(path):
            pass
        with storage.claiming(tmp_path / "other"):
            pass
        other.kill()
        other.wait()
    with storage.claiming(path), pytest.raises(OSError, match="another run"):
        storage.claiming(path).__enter__()
    assert not list(tmp_path.iterdir())


def test_a_file_system_without_locks_can_be_written_to(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock" if os.name == "posix" else "msvcrt.locking", refuse)
    with storage.claiming(tmp_path / "model"):
        write(tmp_path / "model")
    assert [x.name for x in tmp_path.iterdir()] == ["model"]
