"""Where Convolt keeps its caches, and how it writes files without ever leaving half of one."""

from __future__ import annotations

import hashlib
import os
import secrets
import shutil
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

import platformdirs

CODE_CACHE_BYTES = 256 * 2**20
_ABANDONED_SECONDS = 3600
# On Windows, a virus scanner or a sync client that reads a file keeps it from being replaced.
_PATIENCE_SECONDS = 10.0 if sys.platform == "win32" else 0.0

_T = TypeVar("_T")


def cache_folder(kind: str) -> Path:
    """The folder of one kind of cached thing. It may not exist yet, or be writable."""
    chosen = os.environ.get("CONVOLT_CACHE")
    # Caches get cleared, so even in a chosen folder they keep to one of their own.
    return Path(Path(chosen, "convolt") if chosen else platformdirs.user_cache_dir("convolt"), kind)


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Give a private file to write to, which takes the place of `path` if all goes well.

    It gets the permissions of the file that it replaces. A durable file reaches the disk first.
    Caches, which check what they read, need not wait.
    """
    temporary = _beside(path, f"{os.getpid()}.{secrets.token_hex(4)}.partial")
    target = Path(os.path.realpath(path))
    with _naming(path, temporary, target):
        earlier = _plain_file(path)
        temporary.touch(0o600 if earlier else 0o666, exist_ok=False)
        try:
            usual_mode = temporary.stat().st_mode
            with suppress(OSError):  # Memory sticks and some network drives have no permissions.
                temporary.chmod(0o600)
            yield temporary
            if durable:
                with _patiently(lambda: temporary.open("r+b")) as written:
                    os.fsync(written.fileno())
            with suppress(OSError):
                if earlier:
                    _copy_permissions(target, temporary)
                else:
                    temporary.chmod(usual_mode)
            _patiently(lambda: temporary.replace(target), share=1 if durable else 0.05)
        except BaseException:
            with suppress(OSError):
                remove(temporary)
            raise
    if durable:
        _remove_orphans(target.parent.glob(_beside(path, "*.*.partial").name))


def remove(path: Path) -> None:
    """Delete a file if it is there."""
    _patiently(lambda: path.unlink(missing_ok=True))


def require_writable(path: Path) -> None:
    """Find out now, not after hours of training, that a file cannot be written."""
    with _naming(path):
        _plain_file(path)
        temporary_file(Path(os.path.realpath(path)).parent).close()


def temporary_file(folder: Path) -> IO[bytes]:
    """A private file to write and read, which vanishes with its last use."""
    if sys.platform == "win32":
        # In a folder that it may not write to, TemporaryFile tries two billion names.
        path = folder / f".{secrets.token_hex(8)}.partial"
        return open(path, "x+b", opener=lambda name, flags: os.open(name, flags | os.O_TEMPORARY))
    return tempfile.TemporaryFile(dir=folder)


@contextmanager
def claiming(path: Path) -> Iterator[None]:
    """Keep other runs from claiming this output, for as long as the block or the process lasts."""
    require_writable(path)
    lock = _beside(path, "lock")
    with _naming(path):
        descriptor = _lock(lock)
    try:
        yield
    finally:
        if sys.platform != "win32":
            with suppress(OSError):
                lock.unlink()
        os.close(descriptor)


def _lock(path: Path) -> int:
    """Open and lock a file. Where the file system has no locks, it is only opened."""
    busy = BlockingIOError("another run is about to write it. Wait, or choose another output")
    if sys.platform == "win32":
        import msvcrt

        descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_TEMPORARY)
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            os.close(descriptor)
            raise busy from None
        except OSError:
            pass
        return descriptor
    import fcntl

    while True:
        anothers = path.exists() and not os.access(path, os.W_OK)
        flags = os.O_RDONLY if anothers else os.O_CREAT | os.O_RDWR
        descriptor = os.open(path, flags | os.O_NOFOLLOW, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise busy from None
        except OSError:
            return descriptor
        with suppress(FileNotFoundError):  # Its last holder may have deleted it just now.
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)


def _beside(path: Path, ending: str) -> Path:
    """A hidden file that belongs to `path`, with a short name however long that one's is."""
    target = Path(os.path.realpath(path))
    name = target.name if sys.platform == "linux" else target.name.casefold()
    return target.parent / f".{zlib.crc32(os.fsencode(name)):08x}.{ending}"


@contextmanager
def _naming(path: Path, *aliases: Path) -> Iterator[None]:
    """Have errors name the user's file. With `aliases`, those about other files are left alone."""
    try:
        yield
    except OSError as error:
        if aliases and error.filename and str(error.filename) not in map(str, (path, *aliases)):
            raise
        named = type(error)(f"cannot write {path}: {error.strerror or error}")
        named.errno = error.errno
        raise named from error


def _plain_file(path: Path) -> bool:
    """Whether there is a file to replace. Anything else of that name is refused."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return False
    if stat.S_ISDIR(mode):
        raise IsADirectoryError("it is a folder")
    if not stat.S_ISREG(mode):
        raise OSError("it is a device or a pipe, not a file")
    if sys.platform == "win32" and not mode & stat.S_IWRITE:
        raise PermissionError("it is read-only")
    return True


def _copy_permissions(source: Path, copy: Path) -> None:
    status = source.stat()
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(copy, -1, status.st_gid)
            os.chown(copy, status.st_uid, -1)
    if copy.stat().st_gid == status.st_gid:
        shutil.copystat(source, copy)  # With Linux's access control lists, but also the times.
        os.utime(copy)
    else:  # What one group was allowed is not passed to another.
        copy.chmod(status.st_mode & ~stat.S_IRWXG)


def _patiently(action: Callable[[], _T], *, share: float = 1) -> _T:
    deadline = time.monotonic() + _PATIENCE_SECONDS * share
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return action()
        time.sleep(0.02)
    return action()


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
    user = None
    if sys.platform != "win32":
        user = os.getuid()
    folder = cache_folder("code") / f"user-{user}"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if user is not None and (status.st_uid != user or status.st_mode & 0o077):
        raise PermissionError(f"{folder} is not private")
    return folder
