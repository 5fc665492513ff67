"""The processes that train one model together: this one alone, or the ranks of an MPI job."""

from __future__ import annotations

import atexit
import os
import signal
import sys
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from convolt.graph import Array

if TYPE_CHECKING:
    from mpi4py import MPI

_T = TypeVar("_T")

# What launchers tell their processes: Open MPI; MPICH, Intel MPI and `srun --mpi=pmi2`; MVAPICH.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")


class World:
    """A process on its own."""

    rank = 0
    size = 1
    neighbours = 1
    """How many ranks run on this rank's cores, itself included."""

    @property
    def first(self) -> bool:
        """Whether this is the rank that prints and writes."""
        return self.rank == 0

    def share(self, rows: Array) -> Array:
        """This rank's part of some rows. Parts differ by one row at most, and may be empty."""
        size, extra = divmod(len(rows), self.size)
        start = self.rank * size + min(self.rank, extra)
        return rows[start : start + size + (self.rank < extra)]

    def add_up(self, buffer: Array) -> None:
        """Replace a buffer with the sum of every rank's."""

    def gather(self, item: _T) -> list[_T]:
        """Every rank's item."""
        return [item]

    def broadcast(self, item: _T) -> _T:
        """The first rank's item."""
        return item


class MpiWorld(World):
    """A rank that exits tells the next how many exchanges it made, so that none waits in vain."""

    def __init__(self) -> None:
        from mpi4py import MPI

        self._mpi = MPI
        self._ranks = MPI.COMM_WORLD.Dup()
        self.rank, self.size = self._ranks.rank, self._ranks.size
        self._exchanges = 0
        self._previous = (self.rank - 1) % self.size
        self._previous_exchanges = np.zeros(1, np.int64)
        self._farewell = self._ranks.Irecv(self._previous_exchanges, self._previous)
        atexit.register(self._leave)

        host = MPI.Get_processor_name()
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        places = self.gather((host, cores))
        self.neighbours = sum(name == host and bool(cores & used) for name, used in places)

    def add_up(self, buffer: Array) -> None:
        self._wait(self._ranks.Iallreduce(self._mpi.IN_PLACE, buffer))

    def gather(self, item: _T) -> list[_T]:
        self._wait(self._ranks.Ibarrier())
        return self._ranks.allgather(item)

    def broadcast(self, item: _T) -> _T:
        self._wait(self._ranks.Ibarrier())
        received: _T = self._ranks.bcast(item if self.first else None)
        return received

    def _wait(self, exchange: MPI.Request) -> None:
        self._exchanges += 1
        while exchange:
            if not self._farewell and self._previous_exchanges[0] < self._exchanges:
                print(f"Rank {self._previous} stopped early: ending the job.", file=sys.stderr)
                self._ranks.Abort(1)
            self._mpi.Request.Waitany([exchange, self._farewell])

    def _leave(self) -> None:
        if not self._mpi.Is_finalized():
            self._ranks.Send(np.array([self._exchanges], np.int64), (self.rank + 1) % self.size)
            self._farewell.Wait()


@cache
def world() -> World:
    """Join the MPI job that started this process, if one did. Every rank must call this."""
    size = _launched()
    if size == 1:
        return World()
    alone = "If each process is to train a model of its own, set CONVOLT_MPI=0"
    launcher = "use the launcher of the MPI library that mpi4py loads"
    if "SLURM_STEP_NUM_TASKS" in os.environ:
        launcher = "start them with srun --mpi=pmix or --mpi=pmi2, or start one with srun -n 1"
    try:
        joined = MpiWorld()
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"this is one of {size or 'several'} processes, and training one model across them "
            f"needs mpi4py and an MPI library ({error}): pip install mpi4py, which is the mpi "
            f"extra, and {launcher}. {alone}"
        ) from error
    if size and joined.size != size:
        raise ImportError(
            f"{size} processes were started, but mpi4py sees {joined.size}: {launcher}. {alone}"
        )
    return joined


def _launched() -> int | None:
    """How many copies of this process were started, or None if only MPI can tell."""
    if os.environ.get("CONVOLT_MPI") == "0":
        return 1
    names = list(_SIZE_VARIABLES)
    if by_pmix := "PMIX_RANK" in os.environ:
        names += ["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"]
    elif "SLURM_PTY_PORT" not in os.environ:  # The shell of `srun --pty` runs a command once.
        names += ["SLURM_STEP_NUM_TASKS"]  # So does a batch script, which has only SLURM_NTASKS.
    sizes = (int(os.environ[name]) for name in names if name in os.environ)
    return next(sizes, None if by_pmix else 1)


@atexit.register
def _fail_loudly() -> None:
    """MPICH's launcher overlooks a rank that exits before joining, but not one that is killed."""
    if "PMI_RANK" in os.environ and hasattr(sys, "last_value") and not world.cache_info().currsize:
        sys.stdout.flush()
        signal.raise_signal(signal.SIGTERM)


def writes_files() -> bool:
    """False on all ranks but the first, once they have joined a job."""
    return not world.cache_info().currsize or world().first
