"""Zip files, unpacked once into the cache."""

from __future__ import annotations

import atexit
import hashlib
import os
import shutil
import tempfile
import zipfile
from pathlib import Path, PureWindowsPath

from convolt.data.memory import require_room, writable_cache

_MOST_BYTES = 200 * 10**9
_MOST_FILES = 2_000_000
_MOST_GROWTH = 200
_ALWAYS_ALLOWED = 250 * 10**6


def unpacked(path: Path) -> Path:
    """A folder with the archive's files, which is made anew when the archive changes."""
    if not (cache := writable_cache("archives")):
        cache = Path(tempfile.mkdtemp())
        atexit.register(shutil.rmtree, cache, ignore_errors=True)
    status = path.stat()
    name = _digest(path.resolve())
    folder = cache / f"{name}-{_digest(status.st_size, status.st_mtime_ns, status.st_ctime_ns)}"
    from filelock import FileLock

    with FileLock(cache / f"{name}.lock"):
        done = folder / ".unpacked"
        # Clearing the cache may have taken some of the files.
        if not done.is_file() or done.read_text("ascii") != _count(folder):
            for stale in cache.glob(f"{name}-*"):
                shutil.rmtree(stale)
            try:
                _unpack(path, folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            done.touch()
            done.write_text(_count(folder), "ascii")
    return folder


def checked_size(path: Path, archive: zipfile.ZipFile) -> int:
    """The bytes that it unpacks to, if they are within the limits. `zipfile` gives no more."""
    size = sum(member.file_size for member in archive.infolist())
    limit = min(_MOST_BYTES, max(_ALWAYS_ALLOWED, _MOST_GROWTH * path.stat().st_size))
    if size > limit or len(archive.infolist()) > _MOST_FILES:
        raise ValueError(
            f"{path} would unpack to {size / 1e6:,.0f} MB in {len(archive.infolist()):,} files, "
            f"past its limit of {limit / 1e6:,.0f} MB and {_MOST_FILES:,} files: "
            "if you trust it, unpack it yourself"
        )
    return size


def _unpack(path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            require_room(folder.parent, checked_size(path, archive))
            for member in archive.infolist():
                inner = PureWindowsPath(member.filename)  # It knows both kinds of slash.
                if inner.anchor or ".." in inner.parts:
                    raise ValueError(f"{path} would unpack outside its folder, to {inner}")
                member.filename = member.filename.replace("\\", "/")
            folder.mkdir()
            archive.extractall(folder, archive.infolist())
    except (OSError, ValueError):
        raise
    except Exception as error:  # Each kind of compression has errors of its own.
        raise ValueError(f"cannot unpack {path}: {error}") from error


def _count(folder: Path) -> str:
    return str(sum(len(files) for _, _, files in os.walk(folder)))


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]
