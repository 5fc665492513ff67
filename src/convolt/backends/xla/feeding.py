"""What one dispatch takes and gives: arrays with an entry for each step that it has room for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from convolt.backends.device import Arrays
from convolt.backends.xla.lowering import Feed, Tensors
from convolt.graph import BATCH, Array, Program, Shape, Value, leaves, products, row_numbers

_MOST_STEPS = 256
_MOST_INPUT_BYTES = 64 << 20
_MOST_OUTPUT_BYTES = 2 << 20


def _most_steps(program: Program, mesh: Mesh) -> int:
    """Inside a loop, XLA's CPU compiler leaves a convolution's gradients to naive code."""
    gradients = products.ConvInputGradient | products.ConvKernelGradient
    on_cpu = mesh.devices[0].platform == "cpu"
    return 1 if on_cpu and any(isinstance(x.op, gradients) for x in program.nodes) else _MOST_STEPS


class Feeder:
    def __init__(self, program: Program, batch: int, mesh: Mesh) -> None:
        self.program, self.batch = program, batch
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self.by_rows = NamedSharding(mesh, PartitionSpec(None, *mesh.axis_names))
        self.width = math.ceil(batch / mesh.size) * mesh.size
        """The rows of a step: the batch, filled up so that the devices get equal shares."""
        taken = self.step_bytes(*program.tables.values(), *program.arguments.values())
        given = self.step_bytes(*program.outputs.values())
        fitting = min(_MOST_INPUT_BYTES // max(taken, 1), _MOST_OUTPUT_BYTES // max(given, 1))
        self.capacity = min(max(fitting, 1), _most_steps(program, mesh))
        """The most steps in one dispatch."""

    def step_bytes(self, *values: Value | leaves.Leaf) -> int:
        return sum(math.prod(self._fixed(x.shape)) * np.dtype(x.dtype).itemsize for x in values)

    def layout(self, x: Value | leaves.Leaf) -> Any:
        """The shape, type and sharding of an array that holds `x` for each step."""
        sharding = self.by_rows if BATCH in x.shape else self.replicated
        return ShapeDtypeStruct((self.capacity, *self._fixed(x.shape)), x.dtype, sharding=sharding)

    def feed_layout(self) -> Feed:
        tables, arguments = jax.tree.map(self.layout, (self.program.tables, self.program.arguments))
        count = leaves.argument("count", (), "int32")
        return Feed(tables, arguments, self.layout(row_numbers()), self.layout(count))

    def feed(
        self, tables: Arrays, held: Mapping[int, jax.Array], rows: Array, arguments: Arrays
    ) -> Feed:
        """Pick the rows from the tables that the device holds, and send those of the others."""
        starts = np.arange(self.capacity, dtype=np.int32) * self.batch
        counts = np.clip(len(rows) - starts, 0, self.batch)
        places = starts[:, None] + np.arange(self.width).clip(max=self.batch - 1)
        numbers = rows.take(places, mode="clip")
        on_device = jax.device_put(numbers, self.by_rows)
        # Steps are sent in powers of two, so that few shapes are ever compiled.
        sent = numbers[: 1 << (int(np.count_nonzero(counts)) - 1).bit_length()]
        picked = {}
        for name in self.program.tables:
            if (copy := held.get(id(tables[name]))) is not None:
                picked[name] = _picked(copy, on_device, self.by_rows)
            else:
                part = jax.device_put(tables[name][sent], self.by_rows)
                picked[name] = _lengthened(part, self.capacity, self.by_rows)
        filled = {
            name: np.resize(x, (self.capacity, *x.shape[1:])) for name, x in arguments.items()
        }
        return Feed(picked, filled, on_device, counts)

    def fetch(self, outputs: Tensors, rows: int) -> dict[str, Array]:
        """The outputs of a dispatch of so many rows, without the unused steps and rows."""
        steps = math.ceil(rows / self.batch)
        arrays = {name: x[:steps] for name, x in jax.device_get(outputs).items()}
        for name, value in self.program.outputs.items():
            if value.batched:
                arrays[name] = arrays[name][:, : self.batch].reshape(value.shape)[:rows]
        return arrays

    def _fixed(self, shape: Shape) -> Shape:
        return tuple(self.width if size == BATCH else size for size in shape)


@partial(jax.jit, static_argnums=2)
def _picked(table: jax.Array, numbers: jax.Array, sharding: NamedSharding) -> Any:
    return jax.lax.with_sharding_constraint(table[numbers], sharding)


@partial(jax.jit, static_argnums=(1, 2))
def _lengthened(rows: jax.Array, steps: int, sharding: NamedSharding) -> Any:
    padded = jnp.pad(rows, [(0, steps - len(rows))] + [(0, 0)] * (rows.ndim - 1))
    return jax.lax.with_sharding_constraint(padded, sharding)
