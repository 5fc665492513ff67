import errno
import io
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from convolt.data import ResizeRule, memory, read_pictures, workers
from convolt.data.cache import Decoding
from convolt.data.decoding import load_pictures

from needs import needs_linux

SHAPE = (6, 8, 3)


def load(files):
    return load_pictures(files, SHAPE, ResizeRule(), name="part").pictures


@pytest.fixture
def files(save):
    return [str(save(f"{number}.png")) for number in range(3)]


@pytest.fixture
def full_disks(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=0))


@pytest.mark.usefixtures("full_disks")
def test_with_no_room_on_disk_memory_serves(files, monkeypatch):
    monkeypatch.setattr(memory, "_LARGEST_IN_MEMORY", 0)
    pictures = load(files)
    assert np.array_equal(pictures, read_pictures(files, SHAPE))
    assert np.array_equal(memory.take(pictures, np.array([2, 0])), pictures[[2, 0]])


def test_a_quota_met_while_writing_ends_no_run(files, monkeypatch, cache):
    write = Decoding._write

    def limited(job, file):
        if not isinstance(file, io.BytesIO):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(job, file)

    monkeypatch.setattr(Decoding, "_write", limited)
    assert np.array_equal(load(files), read_pictures(files, SHAPE))
    assert {path.suffix for path in cache.glob("pictures/*")} <= {".lock"}


@pytest.mark.usefixtures("full_disks")
def test_with_no_room_anywhere_the_folders_are_named(files, monkeypatch, cache):
    monkeypatch.setattr(memory, "available_memory", lambda: 0)
    folders = ".*".join(re.escape(str(one)) for one in (cache / "pictures", tempfile.gettempdir()))
    with pytest.raises(OSError, match=f"{folders}.*CONVOLT_CACHE"):
        load(files)


def test_an_entry_in_use_does_not_keep_a_newer_one_out(files, save, cache):
    mapped = load(files)
    before = mapped.copy()
    save("0.png")
    changed = load(files)
    assert np.array_equal(changed, read_pictures(files, SHAPE))
    assert str(changed.filename).endswith(".pixels")
    assert np.array_equal(mapped, before)


@pytest.mark.parametrize("processes", [False, True])
def test_large_pictures_are_handed_back_in_order(save, noise, monkeypatch, processes):
    monkeypatch.setattr(workers, "_FILES_WORTH_PROCESSES", 4 if processes else 100)
    monkeypatch.setattr(workers, "_WORKER_BYTES", 4 * 10**2)
    monkeypatch.setattr(workers, "_SHARED_BYTES", 4 * 30**2)
    sides = [5, 20, 40, 5, 5, 5, 40, 20] * 3
    files = [str(save(f"{number}.png", noise(side, side))) for number, side in enumerate(sides)]
    expected, here, read = read_pictures(files, SHAPE, workers=1), set(), ResizeRule.read

    def watched(rule, file, *arguments, **options):
        result = read(rule, file, *arguments, **options)
        if sides[files.index(file)] == 40:
            here.add(threading.current_thread())
        return result

    monkeypatch.setattr(ResizeRule, "read", watched)
    assert np.array_equal(read_pictures(files, SHAPE, workers=2), expected)
    assert here == {threading.current_thread()}


@needs_linux
def test_a_transparent_picture_takes_two_copies_on_any_number_of_threads(save):
    path = save("a.png", Image.new("RGBA", (4000, 4000)), compress_level=1)
    code = (
        "import sys; from convolt.data import read_pictures, workers\n"
        "peak = lambda: int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])\n"
        "workers._WORKER_BYTES, workers._SHARED_BYTES, before = 2**20, 2**27, peak()\n"
        "read_pictures([sys.argv[1]] * 3, (8, 8, 3), workers=3)\n"
        "print(1024 * (peak() - before))"
    )
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, check=True)
    assert int(done.stdout) < 3.5 * 4 * 4000**2
