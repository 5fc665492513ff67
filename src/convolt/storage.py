"""Where Convolt keeps its caches, and how it writes files without ever leaving half of one."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def cache_folder(kind: str) -> Path:
    """The folder of one kind of cached thing. It may not exist yet, or be writable."""
    return Path(os.environ.get("CONVOLT_CACHE") or platformdirs.user_cache_dir("convolt")) / kind


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Give a temporary path to write to, which takes the place of `path` if all goes well.

    A durable file reaches the disk first. Caches, which check what they read, need not wait.
    """
    path = path.resolve()
    temporary = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        yield temporary
        if durable:
            with temporary.open("r+b") as written:
                os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
