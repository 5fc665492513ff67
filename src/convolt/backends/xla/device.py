"""Variables and tables on JAX's devices."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from convolt.backends.device import Device, Executable
from convolt.backends.order import ordered
from convolt.backends.xla.loop import XlaExecutable
from convolt.backends.xla.lowering import PRECISIONS, Tensors
from convolt.graph import Array, Program
from convolt.machine import available_memory

_T = TypeVar("_T")


class XlaDevice(Device):
    """All of JAX's local devices as one. Each has every variable, and a share of each batch."""

    def __init__(self, require_gpu: bool = False, precision: str = "float32") -> None:
        if precision not in (known := (*PRECISIONS, "mixed")):
            raise ValueError(f"precision must be one of {', '.join(known)}, not {precision!r}")
        try:
            devices = jax.local_devices(backend="gpu" if require_gpu else None)
        except RuntimeError as error:
            raise OSError(
                f"JAX finds no {'GPU' if require_gpu else 'device'} ({error}). Check the driver "
                'with nvidia-smi and pip install "jax[cuda12]", or use the device "cpu"'
            ) from error
        self.precision = "bfloat16" if precision == "mixed" else precision
        self.mesh = Mesh(np.array(devices), ("rows",))
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.variables: Tensors = {}
        self.held: dict[int, jax.Array] = {}
        """Copies of tables, by the `id` of the original."""
        self._working_bytes = 0
        self._worker = ThreadPoolExecutor(1, "convolt-xla")

    def in_turn(self, action: Callable[[], _T]) -> _T:
        """Use the variables, on a thread of their own.

        Other callers wait, and Ctrl-C cannot fall between donating them and storing the new ones.
        """
        return self._worker.submit(action).result()

    def write(self, name: str, array: Array) -> None:
        copy = jax.device_put(np.array(array), self.replicated)
        self.in_turn(lambda: self.variables.update({name: copy}))

    def read(self, name: str) -> Array:
        return self.in_turn(lambda: np.array(self.variables[name]))

    def remove(self, name: str) -> None:
        self.in_turn(lambda: self.variables.pop(name))

    def compile(self, program: Program, batch: int) -> Executable:
        executable = XlaExecutable(ordered(program.simplified()), batch, self)
        fixed = executable.feeder.step_bytes(*program.variables.values())
        stored = sum(x.nbytes for name, x in self.variables.items() if name in program.variables)
        working, free = executable.working_bytes(), self.free_bytes() + stored
        if fixed + working > free:
            fitting = batch * (free - fixed) // max(working, 1)
            advice = f"a batch size of about {fitting}" if fitting > 0 else "a smaller network"
            raise MemoryError(
                f"a batch of {batch} needs {(fixed + working) / 2**30:,.1f} GiB on the device, "
                f"which has {free / 2**30:,.1f} GiB: use {advice}"
            )
        self._working_bytes = max(self._working_bytes, working)
        return executable

    def free_bytes(self) -> int:
        statistics = self.mesh.devices[0].memory_stats()
        if statistics is None:  # XLA's CPU device.
            return available_memory()
        return int(statistics["bytes_limit"] - statistics["bytes_in_use"])

    @contextmanager
    def holding(self, *tables: Array) -> Iterator[None]:
        added = []
        try:
            for table in tables:
                fits = 2 * table.nbytes <= self.free_bytes() - self._working_bytes
                if fits and id(table) not in self.held:
                    self.held[id(table)] = jax.device_put(table, self.replicated)
                    added.append(id(table))
            yield
        finally:
            for key in added:
                del self.held[key]
