"""How much of this computer a program may use, inside a container too."""

from __future__ import annotations

from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def available_cores() -> int:
    """Honours the process's affinity and a container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


def available_memory() -> int:
    """Bytes that can be had without swapping, or passing a container's limit."""
    limits = [_CGROUP / "memory.max", _CGROUP / "memory/memory.limit_in_bytes"]
    texts = [path.read_text().strip() for path in limits if path.exists()]
    in_container = [int(text) - _own_memory() for text in texts if text.isdigit()]
    return int(min([psutil.virtual_memory().available, *in_container]))


def _own_memory() -> int:
    """Mapped files do not count: the system drops their pages when it needs the room."""
    used = psutil.Process().memory_info()
    return used.rss - getattr(used, "shared", 0)
