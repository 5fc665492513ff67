"""Variables and tables on JAX's devices, and the loop that runs many steps in one dispatch."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from convolt.backends.device import Array, Arrays, Device, Executable
from convolt.backends.xla.compiling import compiled, needed_bytes
from convolt.backends.xla.lowering import PRECISIONS, Feed, Step
from convolt.graph import Program, Shape

_T = TypeVar("_T")
_Tensors: TypeAlias = dict[str, jax.Array]

# One dispatch runs as many steps as these limits allow.
_MOST_STEPS = 256
_MOST_INPUT_BYTES = 64 << 20
_MOST_OUTPUT_BYTES = 1 << 20
_DISPATCHES_AHEAD = 2
_TABLES_SHARE_OF_MEMORY = 0.25


class XlaDevice(Device):
    """All of JAX's local devices as one. Each has every variable, and a share of each batch."""

    def __init__(self, require_gpu: bool = False, precision: str = "float32") -> None:
        if precision not in PRECISIONS:
            raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
        try:
            devices = jax.local_devices(backend="gpu" if require_gpu else None)
        except RuntimeError as error:
            raise OSError(
                f"JAX finds no {'GPU' if require_gpu else 'device'} ({error}). Check the driver "
                'with nvidia-smi and pip install "convolt[gpu]", or use the device "cpu"'
            ) from error
        self.precision = precision
        self.mesh = Mesh(np.array(devices), ("rows",))
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.by_rows = NamedSharding(self.mesh, PartitionSpec(None, "rows"))
        self.variables: _Tensors = {}
        self.held: dict[int, jax.Array] = {}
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
        return XlaExecutable(program.simplified(), batch, self)

    def free_bytes(self) -> int:
        statistics = self.mesh.devices[0].memory_stats()
        if statistics is None:  # XLA's CPU device.
            return psutil.virtual_memory().available
        return int(statistics["bytes_limit"] - statistics["bytes_in_use"])

    @contextmanager
    def holding(self, *tables: Array) -> Iterator[None]:
        added = []
        try:
            for table in tables:
                fits = table.nbytes <= self.free_bytes() * _TABLES_SHARE_OF_MEMORY
                if fits and id(table) not in self.held:
                    self.held[id(table)] = jax.device_put(table, self.replicated)
                    added.append(id(table))
            yield
        finally:
            for key in added:
                del self.held[key]


@contextmanager
def _as_memory_error() -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise MemoryError(
                f"the device's memory ran out: use a smaller batch. {error}"
            ) from None
        raise


class XlaExecutable(Executable):
    def __init__(self, program: Program, batch: int, device: XlaDevice) -> None:
        super().__init__(program, batch)
        self.device = device
        self.width = math.ceil(batch / device.mesh.size) * device.mesh.size
        """The rows of a step: the batch, filled up so that the devices get equal shares."""
        taken = self._step_bytes(*program.tables.values(), *program.arguments.values())
        given = self._step_bytes(*program.outputs.values())
        self.capacity = max(
            1, min(_MOST_STEPS, _MOST_INPUT_BYTES // taken, _MOST_OUTPUT_BYTES // given)
        )
        """The most steps in one dispatch."""
        with _as_memory_error():
            self._dispatch = self._compile()
        self._require_memory()

    def _step_shape(self, shape: Shape) -> Shape:
        return tuple(self.width if size < 0 else size for size in shape)

    def _step_bytes(self, *values: Any) -> int:
        sizes = (math.prod(self._step_shape(x.shape)) * np.dtype(x.dtype).itemsize for x in values)
        return max(1, sum(sizes))

    def _for_steps(self, shape: Shape, dtype: str) -> jax.ShapeDtypeStruct:
        """The layout of an array that has this shape for each step of a dispatch."""
        sharding = self.device.by_rows if min(shape, default=0) < 0 else self.device.replicated
        whole = (self.capacity, *self._step_shape(shape))
        return jax.ShapeDtypeStruct(whole, dtype, sharding=sharding)

    def _split(self, variables: dict[str, _T]) -> tuple[dict[str, _T], dict[str, _T]]:
        """Those of the variables that the program updates, and those that it only reads."""
        updated = self.program.updated
        return (
            {name: variables[name] for name in updated},
            {name: variables[name] for name in self.program.variables if name not in updated},
        )

    def _compile(self) -> jax.stages.Compiled:
        program, device = self.program, self.device
        outputs = {name: self._for_steps(x.shape, x.dtype) for name, x in program.outputs.items()}

        def run_steps(
            changing: _Tensors, fixed: _Tensors, feeds: Feed, steps: jax.Array
        ) -> tuple[_Tensors, _Tensors]:
            def step(number: jax.Array, state: tuple[_Tensors, _Tensors]) -> Any:
                results, variables = state
                feed = jax.tree.map(lambda column: column[number], feeds)
                given, updated = Step(fixed | variables, feed, device.precision).trace(program)
                return {name: results[name].at[number].set(x) for name, x in given.items()}, updated

            empty = {name: jnp.zeros(x.shape, x.dtype) for name, x in outputs.items()}
            end: tuple[_Tensors, _Tensors] = jax.lax.fori_loop(0, steps, step, (empty, changing))
            return end

        whole = partial(jax.ShapeDtypeStruct, sharding=device.replicated)
        variables = {name: whole(x.shape, x.dtype) for name, x in program.variables.items()}
        feeds: Any = (
            {name: self._for_steps(x.shape, x.dtype) for name, x in program.tables.items()},
            {name: self._for_steps(x.shape, x.dtype) for name, x in program.arguments.items()},
            self._for_steps((-1,), "int32"),
            self._for_steps((), "int32"),
        )
        shardings = {name: x.sharding for name, x in outputs.items()}, device.replicated
        lowered = jax.jit(run_steps, donate_argnums=0, out_shardings=shardings).lower(
            *self._split(variables), Feed(*feeds), whole((), "int32")
        )
        return compiled(lowered, device.mesh)

    def _require_memory(self) -> None:
        stored = sum(
            self.device.variables[x].nbytes
            for x in self.program.variables
            if x in self.device.variables
        )
        needed, free = needed_bytes(self._dispatch), self.device.free_bytes() + stored
        if needed > free:
            fixed = self._step_bytes(*self.program.variables.values())
            fitting = self.batch * (free - fixed) // max(needed - fixed, 1)
            advice = f"a batch size of about {fitting}" if fitting > 0 else "a smaller network"
            raise MemoryError(
                f"a batch of {self.batch} needs {needed / 2**30:,.1f} GiB on the device, which has "
                f"{free / 2**30:,.1f} GiB: use {advice}"
            )

    @_as_memory_error()
    def _run(self, tables: Arrays, order: Array, arguments: Arrays) -> dict[str, Array]:
        parts: list[dict[str, Array]] = []
        running: deque[tuple[_Tensors, int]] = deque()
        for first in range(0, math.ceil(len(order) / self.batch), self.capacity):
            rows = order[first * self.batch :][: self.capacity * self.batch]
            own = {name: x[first:][: self.capacity] for name, x in arguments.items()}
            steps = math.ceil(len(rows) / self.batch)
            feeds = self._feeds(tables, rows, own, steps)
            running.append((self.device.in_turn(partial(self._start, feeds, steps)), len(rows)))
            # Dispatches return at once, so the next rows travel while these are worked on.
            if len(running) > _DISPATCHES_AHEAD:
                parts.append(self._fetched(*running.popleft()))
        parts += [self._fetched(*dispatch) for dispatch in running]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _feeds(self, tables: Arrays, rows: Array, arguments: Arrays, steps: int) -> Feed:
        starts = np.arange(self.capacity, dtype=np.int32) * self.batch
        counts = np.clip(len(rows) - starts, 0, self.batch)
        places = starts[:, None] + np.arange(self.width).clip(max=self.batch - 1)
        numbers = rows.take(places, mode="clip")
        on_device = jax.device_put(numbers, self.device.by_rows)
        picked = {}
        for name in self.program.tables:
            if (held := self.device.held.get(id(tables[name]))) is not None:
                picked[name] = _picked(held, on_device, self.device.by_rows)
            else:
                # A power of two, so that few shapes are ever compiled.
                sent = tables[name][numbers[: 1 << (steps - 1).bit_length()]]
                sent = jax.device_put(sent, self.device.by_rows)
                picked[name] = _lengthened(sent, self.capacity, self.device.by_rows)
        filled: Any = {
            name: np.resize(x, (self.capacity, *x.shape[1:])) for name, x in arguments.items()
        }
        return Feed(picked, filled, on_device, jax.device_put(counts, self.device.replicated))

    def _start(self, feeds: Feed, steps: int) -> _Tensors:
        variables = self.device.variables
        outputs: _Tensors
        outputs, updated = self._dispatch(*self._split(variables), feeds, np.int32(steps))
        variables.update(updated)
        return outputs

    def _fetched(self, outputs: _Tensors, rows: int) -> dict[str, Array]:
        """A dispatch's outputs, without the unused steps and rows."""
        steps = math.ceil(rows / self.batch)
        arrays = {name: x[:steps] for name, x in jax.device_get(outputs).items()}
        for name, value in self.program.outputs.items():
            if value.batched:
                arrays[name] = arrays[name][:, : self.batch].reshape(value.shape)[:rows]
        return arrays


@partial(jax.jit, static_argnums=2)
def _picked(table: jax.Array, numbers: jax.Array, sharding: NamedSharding) -> jax.Array:
    rows: jax.Array = jax.lax.with_sharding_constraint(table[numbers], sharding)
    return rows


@partial(jax.jit, static_argnums=(1, 2))
def _lengthened(rows: jax.Array, steps: int, sharding: NamedSharding) -> jax.Array:
    padded = jnp.pad(rows, [(0, steps - len(rows))] + [(0, 0)] * (rows.ndim - 1))
    rows = jax.lax.with_sharding_constraint(padded, sharding)
    return rows
