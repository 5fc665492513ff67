"""The loop that runs many steps in one dispatch. Their number is a run-time argument."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from convolt.backends.device import Arrays, Executable
from convolt.backends.xla.compiling import compiled
from convolt.backends.xla.feeding import Feeder
from convolt.backends.xla.lowering import Feed, StepLowering, Tensors
from convolt.graph import Array, Program

if TYPE_CHECKING:
    from convolt.backends.xla.device import XlaDevice

_DISPATCHES_AHEAD = 2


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
        self.feeder = Feeder(program, batch, device.mesh)
        self._dispatch = self._compile()

    def working_bytes(self) -> int:
        """What a dispatch needs on each device, beside the variables."""
        sizes: Any = self._dispatch.memory_analysis()
        variables = self.feeder.step_bytes(*self.program.variables.values())
        taken = sizes.argument_size_in_bytes - variables
        given = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        return int(sizes.temp_size_in_bytes + (_DISPATCHES_AHEAD + 1) * (taken + given))

    @_as_memory_error()
    def _compile(self) -> jax.stages.Compiled:
        program, device = self.program, self.device
        layouts = {name: self.feeder.layout(x) for name, x in program.outputs.items()}

        def run_steps(changing: Tensors, fixed: Tensors, feeds: Feed, steps: jax.Array) -> Any:
            def step(number: int, state: tuple[Tensors, Tensors]) -> tuple[Tensors, Tensors]:
                results, variables = state
                feed = jax.tree.map(lambda column: column[number], feeds)
                lowering = StepLowering(fixed | variables, feed, device.precision, device.mesh.size)
                outputs, updated = lowering.results(program)
                return {
                    name: results[name].at[number].set(x) for name, x in outputs.items()
                }, updated

            empty = {name: jnp.zeros(x.shape, x.dtype) for name, x in layouts.items()}
            if self.feeder.capacity == 1:
                return step(0, (empty, changing))
            return jax.lax.fori_loop(0, steps, step, (empty, changing))

        whole = partial(jax.ShapeDtypeStruct, sharding=device.replicated)
        variables = {name: whole(x.shape, x.dtype) for name, x in program.variables.items()}
        shardings = {name: x.sharding for name, x in layouts.items()}, device.replicated
        lowered = jax.jit(run_steps, donate_argnums=0, out_shardings=shardings).lower(
            *self._split(variables), self.feeder.feed_layout(), whole((), "int32")
        )
        return compiled(lowered, device.mesh, device.precision)

    def _split(self, variables: dict[str, Any]) -> tuple[Tensors, Tensors]:
        """The variables that the program updates, and those that it only reads."""
        updated = self.program.updated
        return (
            {name: variables[name] for name in updated},
            {name: variables[name] for name in self.program.variables if name not in updated},
        )

    @_as_memory_error()
    def _run(self, tables: Arrays, order: Array, arguments: Arrays) -> dict[str, Array]:
        feeder, parts = self.feeder, []
        running: deque[tuple[Tensors, int]] = deque()
        for first in range(0, math.ceil(len(order) / self.batch), feeder.capacity):
            rows = order[first * self.batch :][: feeder.capacity * self.batch]
            own = {name: x[first:][: feeder.capacity] for name, x in arguments.items()}
            feeds = feeder.feed(tables, self.device.held, rows, own)
            outputs = self.device.in_turn(partial(self._start, feeds, len(rows)))
            running.append((outputs, len(rows)))
            # A dispatch returns at once, so the next rows travel while these are worked on.
            if len(running) > _DISPATCHES_AHEAD:
                parts.append(feeder.fetch(*running.popleft()))
        parts += [feeder.fetch(*dispatch) for dispatch in running]
        return {
            name: np.concatenate([part[name] for part in parts]) for name in self.program.outputs
        }

    def _start(self, feeds: Feed, rows: int) -> Tensors:
        variables, steps = self.device.variables, np.int32(math.ceil(rows / self.batch))
        outputs, updated = self._dispatch(*self._split(variables), feeds, steps)
        variables.update(updated)
        return dict(outputs)
