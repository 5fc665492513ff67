"""How much of this computer a program may use, inside a container or a cluster's job too."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_CGROUP = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
# By controller, which version 2 leaves unnamed: the limit's file, and the entry of memory.stat
# for memory that the system cannot take back.
_CGROUP_NAMES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def available_cores() -> int:
    """Honours the process's affinity and a container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


def available_memory() -> int:
    """Bytes beyond which work cannot fit: those free in the computer, or under a limit."""
    memory = psutil.virtual_memory()
    # macOS keeps little free, and makes room on demand by compressing what other programs hold.
    free = memory.total - _own_memory() if sys.platform == "darwin" else memory.available
    return max(0, int(min([free, *_room_in_cgroups()])))


def _room_in_cgroups() -> Iterator[int]:
    """A limit may be set on this process's group or on any above it."""
    groups = dict.fromkeys(_CGROUP_NAMES, "/")
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text("utf-8", "surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), path)
    for controller, (limit_file, entry) in _CGROUP_NAMES.items():
        own = PurePosixPath(groups[controller].lstrip("/"))
        for level in (own, *own.parents):
            folder = _CGROUP / controller / level
            with suppress(OSError, ValueError):  # No such level, or no limit: "max".
                yield int((folder / limit_file).read_text()) - _used(folder, entry)


def _used(cgroup: Path, entry: str) -> int:
    """Other processes of the group, such as a job's other ranks, count against its limit too."""
    try:
        words = (cgroup / "memory.stat").read_text().split()
        return int(words[words.index(entry) + 1])
    except (OSError, ValueError):
        return _own_memory()


def _own_memory() -> int:
    """Mapped files do not count: the system drops their pages when it needs the room."""
    used = psutil.Process().memory_info()
    return used.rss - getattr(used, "shared", 0)
