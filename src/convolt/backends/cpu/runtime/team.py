"""The threads. Python starts them; they then live in the driver, without the interpreter's lock."""

from __future__ import annotations

import ctypes
import os
import threading
from contextlib import nullcontext
from functools import cache

import numpy as np

from convolt.backends.cpu import code_cache
from convolt.backends.cpu.codegen import native
from convolt.backends.cpu.runtime.arena import address_of, aligned
from convolt.backends.cpu.runtime.records import LINE, MemberField, TeamField
from convolt.backends.cpu.target import host_targets

_Entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)


@cache
def _driver() -> native.Library:
    target = host_targets()["generic"]

    def assemble() -> bytes:
        from convolt.backends.cpu.runtime.driver import driver_text

        return native.assemble(driver_text(target), target)

    return native.Library([code_cache.cached(("driver", target), assemble)], target)


def _python_function(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


class Team:
    """Threads sleep on the interpreter's own locks, which every platform has."""

    def __init__(self, threads: int) -> None:
        self._driver = _driver()
        self._lead, self._work = (_Entry(self._driver.address(x)) for x in ("lead", "serve"))
        self._busy = threading.Lock() if threads > 1 else nullcontext()
        self._record = record = aligned((TeamField.MEMBERS + LINE * threads,), np.int64)
        self._address = address_of(record)
        record[:] = 0
        record[TeamField.THREADS] = threads
        record[TeamField.ACQUIRE] = _python_function("PyThread_acquire_lock")
        record[TeamField.RELEASE] = _python_function("PyThread_release_lock")
        allocate = ctypes.CFUNCTYPE(ctypes.c_int64)(_python_function("PyThread_allocate_lock"))
        acquire = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int)(
            int(record[TeamField.ACQUIRE])
        )
        for thread in range(threads):
            record[TeamField.MEMBERS + LINE * thread + MemberField.LOCK] = lock = allocate()
            acquire(lock, 1)
        for thread in range(1, threads):
            threading.Thread(target=self._serve, args=[thread], name="convolt", daemon=True).start()

    def _serve(self, thread: int) -> None:
        """Never returns, and so keeps the team and its code alive."""
        self._work(self._address, thread)

    def run(self, record: int) -> None:
        """Runs from several Python threads take turns, unless each is its own team of one."""
        with self._busy:
            self._lead(self._address, record)


@cache
def shared_team(threads: int) -> Team:
    return Team(threads)


if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=shared_team.cache_clear)
