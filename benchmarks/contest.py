"""Times libraries in turns, each in a process of its own that is frozen while the others run."""

from __future__ import annotations

import os
import statistics
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from typing import Any
from unittest import mock

import psutil

from benchmarks.cases import Case
from benchmarks.entry import Entry
from benchmarks.peers import PEERS, Settings

ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_CPP_MIN_LOG_LEVEL": "3"}
ENVIRONMENT |= {"CI": "true", "NNCF_CI": "1"}  # Else OpenVINO and NNCF send reports of their use.
_AVX2 = {"CONVOLT_TARGET": "avx2", "ONEDNN_MAX_CPU_ISA": "avx2", "ATEN_CPU_CAPABILITY": "avx2"}

_entry: Entry
"""In a contestant's process, what it keeps from turn to turn."""


def _enter(peer: str, case: Case, settings: Settings) -> int:
    global _entry
    _entry = Entry(peer, case, settings)
    if hasattr(os, "sched_setaffinity"):  # Not every library can be told how many threads to use.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: settings.threads])
    return os.getpid()


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_entry, method)(*arguments)


@dataclass(frozen=True)
class Contestant:
    pool: ProcessPoolExecutor
    process: psutil.Process

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of its `Entry`. At all other times it is stopped, and so cannot spin."""
        self.process.resume()
        result = self.pool.submit(_call, method, *arguments).result()
        self.process.suspend()
        return result


@contextmanager
def contestant(peer: str, case: Case, settings: Settings, **variables: str) -> Iterator[Contestant]:
    """Start a peer's process, with these environment variables beside its own."""
    environment = {**ENVIRONMENT, **PEERS[peer].environment, **(_AVX2 if settings.avx2 else {})}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, environment | variables):
            process = psutil.Process(pool.submit(_enter, peer, case, settings).result())
        try:
            yield Contestant(pool, process)
        finally:
            if process.is_running():
                process.resume()


@dataclass(frozen=True)
class Result:
    seconds: list[float]
    """A step's time in each turn."""
    peak_bytes: int
    """The most resident memory that the process had, data included."""

    @property
    def milliseconds(self) -> float:
        return 1000 * statistics.median(self.seconds)


def in_turns(
    contestants: Mapping[str, Contestant], task: str, turns: int, seconds: float
) -> dict[str, Result]:
    """Time "training" or "inference": each contestant works for about `seconds` a turn."""
    steps = {name: _steps_in(seconds, each, task) for name, each in contestants.items()}
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(turns):
        for name, each in contestants.items():
            taken, done = each.call(task, steps[name])
            times[name].append(taken / done)
    return {
        name: Result(times[name], each.call("peak_bytes")) for name, each in contestants.items()
    }


def compare(
    peers: Sequence[str], case: Case, settings: Settings, task: str, turns: int, seconds: float
) -> dict[str, Result]:
    with ExitStack() as stack:
        started = {peer: stack.enter_context(contestant(peer, case, settings)) for peer in peers}
        return in_turns(started, task, turns, seconds)


def _steps_in(seconds: float, contestant: Contestant, task: str) -> int:
    """Warm up, and find how many steps take this long. The last try has nearly that many."""
    contestant.call(task, 1)
    steps = 1
    while True:
        taken, done = contestant.call(task, steps)
        steps = max(1, round(done * seconds / taken))
        if taken > seconds / 2:
            return steps
