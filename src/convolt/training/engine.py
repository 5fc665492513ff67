"""A device with one model's variables and compiled programs, safe to share, copy and fork."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np

from convolt import backends, graph
from convolt.backends import Executable
from convolt.backends.device import Arrays
from convolt.graph import Array, DType, Program, Value

Rows: TypeAlias = Mapping[str, Value]
"""The values through which a program reads a batch of each table."""

_SECONDS_PER_CALL = 0.05
_SECONDS_PER_GPU_CALL = 0.25  # Each call ends by waiting for the GPU, which costs milliseconds.
_MOST_STEPS_PER_CALL = 2**14
_MOST_BYTES_PER_CALL = 2**24  # A call's outputs are held twice, until they have been copied.


@dataclass
class Compiled:
    """An executable, with the number of steps that one call should run."""

    executable: Executable
    settings: object
    seconds: float
    steps: int = 1
    has_variables: bool = False
    """Whether all that it reads are on the device."""

    def run(self, tables: Arrays, order: Array, arguments: Arrays) -> dict[str, Array]:
        began = time.perf_counter()
        results = self.executable.run(tables, order, arguments)
        self.pace(-(-len(order) // self.executable.batch), time.perf_counter() - began)
        return results

    def pace(self, steps: int, seconds: float) -> None:
        """Long calls keep Python out of the way; short ones keep progress and Ctrl-C alive."""
        fitting = int(steps * self.seconds / max(seconds, 1e-6))
        self.steps = min(max(fitting, 1), _MOST_STEPS_PER_CALL)


class Engine:
    """Variables get their first values only when they are needed: most models load theirs."""

    def __init__(self, device: str, threads: int | None, precision: str) -> None:
        self.lock = threading.RLock()
        """Held while the variables are in use."""
        self.turn = threading.RLock()
        """Held by a whole training run, and by whatever else changes the model."""
        self._open(device, threads, precision)
        _engines.add(self)

    def _open(self, device: str, threads: int | None, precision: str) -> None:
        self.options: dict[str, Any] = {
            "device": device,
            "threads": threads,
            "precision": precision,
        }
        self.device = backends.open_device(device, threads, precision)
        self.on_gpu = device == "gpu"
        self._variables: dict[str, Callable[[], Array] | None] = {}
        self._compiled: dict[Hashable, Compiled] = {}

    def limit_threads(self, threads: int) -> None:
        """Unless their number was chosen."""
        with self.lock:
            if self.options["threads"] is None:
                variables = self.read()
                self._open(self.options["device"], threads, self.options["precision"])
                self.write(variables)

    def declare(self, name: str, initial: Callable[[], Array]) -> None:
        self._variables[name] = initial

    def write(self, arrays: Arrays) -> None:
        with self.lock:
            for name, array in arrays.items():
                self.device.write(name, array)
                self._variables[name] = None

    def read(
        self, names: Iterable[str] | None = None, without: str | tuple[()] = ()
    ) -> dict[str, Array]:
        """Copies of these variables, or of all, but for those whose names begin with `without`."""
        with self.lock:
            names = [
                x
                for x in (self._variables if names is None else names)
                if not x.startswith(without)
            ]
            self._initialize(names)
            return {name: self.device.read(name) for name in names}

    def forget(self, prefix: str) -> None:
        """Remove the variables whose names begin so."""
        with self.lock:
            for name in [name for name in self._variables if name.startswith(prefix)]:
                if self._variables.pop(name) is None:
                    self.device.remove(name)
            for compiled in self._compiled.values():
                compiled.has_variables = False

    def compile(
        self,
        build: Callable[..., Program],
        settings: tuple[object, ...],
        tables: Arrays,
        batch: int,
        *,
        keep_others: bool = False,
    ) -> Compiled:
        """The program `build(rows, *settings)`, which must depend on nothing else.

        It replaces the last program from `build`, and frees its memory. With `keep_others`, those
        for other batches and types stay. Variables that were never declared start as zeros.
        """
        layout = batch, *[(name, x.dtype, x.shape[1:]) for name, x in tables.items()]
        slot = (build, layout) if keep_others else build
        with self.lock:
            compiled = self._compiled.get(slot)
            if compiled is None or compiled.settings != (settings, layout):
                self._compiled.pop(slot, None)
                del compiled
                executable = self.device.compile(build(rows_of(tables), *settings), batch)
                seconds = _SECONDS_PER_GPU_CALL if self.on_gpu else _SECONDS_PER_CALL
                compiled = self._compiled[slot] = Compiled(executable, (settings, layout), seconds)
            if not compiled.has_variables:
                variables = compiled.executable.program.variables
                for name in variables.keys() - self._variables.keys():
                    zero = np.zeros((), variables[name].dtype)
                    self.declare(name, partial(np.broadcast_to, zero, variables[name].shape))
                self._initialize(variables)
                compiled.has_variables = True
            return compiled

    def run(
        self, compiled: Compiled, tables: Arrays, rows: Array, **arguments: float
    ) -> dict[str, Array]:
        """Run a program that updates nothing on any number of rows, with constant arguments."""
        executable, batch = compiled.executable, compiled.executable.batch
        if 0 < len(rows) <= batch:
            with self.lock:
                return executable.run(tables, rows, _repeated(arguments, 1))
        whole = executable.empty_outputs(len(rows))
        size = sum(array.nbytes for array in whole.values())
        done, most_steps = 0, max(_MOST_BYTES_PER_CALL * len(rows) // max(size * batch, 1), 1)
        while done < len(rows):
            order = rows[done : done + min(compiled.steps, most_steps) * batch]
            with self.lock:
                part = compiled.run(tables, order, _repeated(arguments, -(-len(order) // batch)))
            for name, array in part.items():
                start = done if executable.program.outputs[name].batched else done // batch
                whole[name][start : start + len(array)] = array
            done += len(order)
        return whole

    def __reduce__(self) -> tuple[Any, ...]:
        return filled, (self.options, self.read())

    def _initialize(self, names: Iterable[str]) -> None:
        for name in names:
            if initial := self._variables[name]:
                self.write({name: initial()})


def rows_of(tables: Arrays) -> dict[str, Value]:
    return {
        name: graph.rows(name, table.shape[1:], cast(DType, table.dtype.name))
        for name, table in tables.items()
    }


def planned_batch(count: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, ...: few sizes, so that few programs are compiled."""
    grain = 1 << max(count.bit_length() - 2, 0)
    return -(-count // grain) * grain


def _repeated(arguments: Mapping[str, float], steps: int) -> Arrays:
    return {name: np.full(steps, value) for name, value in arguments.items()}


def filled(options: Mapping[str, Any], variables: Arrays) -> Engine:
    engine = Engine(**options)
    engine.write(variables)
    return engine


def _release_locks() -> None:
    """The threads that held them do not exist in a forked child."""
    for engine in _engines:
        engine.lock, engine.turn = threading.RLock(), threading.RLock()


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_locks)
