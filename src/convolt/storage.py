"""Where Convolt keeps its caches, and how it writes files without ever leaving half of one."""

from __future__ import annotations

import hashlib
import os
import secrets
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

CODE_CACHE_BYTES = 256 * 2**20
_ABANDONED_SECONDS = 3600


def cache_folder(kind: str) -> Path:
    """The folder of one kind of cached thing. It may not exist yet, or be writable."""
    chosen = os.environ.get("CONVOLT_CACHE")
    # Caches get cleared, so even in a chosen folder they keep to one of their own.
    return Path(Path(chosen, "convolt") if chosen else platformdirs.user_cache_dir("convolt"), kind)


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Give a temporary path to write to, which takes the place of `path` if all goes well.

    A durable file reaches the disk first. Caches, which check what they read, need not wait.
    """
    path = path.resolve()
    stem = f".{zlib.crc32(os.fsencode(path.name)):08x}"
    temporary = path.with_name(f"{stem}.{os.getpid()}.{secrets.token_hex(4)}.partial")
    try:
        yield temporary
        if durable:
            with temporary.open("r+b") as written:
                os.fsync(written.fileno())
        temporary.replace(path)
        if durable:
            _remove_orphans(path.parent.glob(f"{stem}.*.*.partial"))
    finally:
        temporary.unlink(missing_ok=True)


def require_writable(path: Path) -> None:
    """Find out now, not after hours of training, that a file cannot be written."""
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    try:
        with tempfile.TemporaryFile(dir=path.resolve().parent):
            pass
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror}") from error


def _remove_orphans(temporaries: Iterable[Path]) -> None:
    """Delete those whose writers were killed."""
    import psutil

    with suppress(OSError, ValueError):
        for path in temporaries:
            if not psutil.pid_exists(int(path.name.split(".")[2])):
                path.unlink()


def cached_code(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gave for this key before, if that is whole and only this user could write it.

    A cache that cannot be used is passed over: it only saves time.
    """
    entry = None
    with suppress(OSError):
        entry = _private_folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.code"
        stored = entry.read_bytes()
        if stored[:32] == _checksum(key, stored[32:]):
            with suppress(OSError):
                entry.touch()
            return stored[32:]
    code = build()
    if entry:
        with suppress(OSError):
            with replacing(entry, durable=False) as temporary:
                temporary.write_bytes(_checksum(key, code) + code)
            trim(entry.parent, entry.suffix, CODE_CACHE_BYTES)
    return code


def trim(folder: Path, suffix: str, limit: int) -> None:
    """Delete the entries used longest ago until the others fit, and what killed processes left."""
    stats = {}
    for path in folder.iterdir():
        with suppress(OSError):  # Another process may be trimming too.
            stats[path] = path.stat()
    for path in sorted(stats, key=lambda path: -stats[path].st_mtime):
        if path.suffix == suffix:
            limit -= stats[path].st_size
            unwanted = limit < 0
        else:
            is_old = time.time() - stats[path].st_mtime > _ABANDONED_SECONDS
            unwanted = is_old and path.suffix in (".partial", ".lock")
        if unwanted:
            with suppress(OSError):
                path.unlink()


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _private_folder() -> Path:
    """Whoever can write machine code here can run it as this user, so each user has their own."""
    user = os.getuid() if os.name == "posix" else None
    folder = cache_folder("code") / f"user-{user}"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if user is not None and (status.st_uid != user or status.st_mode & 0o077):
        raise PermissionError(f"{folder} is not private")
    return folder
