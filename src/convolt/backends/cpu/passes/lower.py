"""Chooses a kernel for each primitive that is not pointwise, a reduction or a view."""

from __future__ import annotations

from dataclasses import dataclass

from convolt import graph
from convolt.backends.cpu import cost
from convolt.backends.cpu.kernels import moves
from convolt.backends.cpu.passes.direct import Direct
from convolt.backends.cpu.passes.invariants import invariants
from convolt.backends.cpu.passes.layout import Weights
from convolt.backends.cpu.passes.pooling import Pooling
from convolt.backends.cpu.passes.tiled import Tiled
from convolt.backends.cpu.target import Target
from convolt.graph import Program, Shape, Value
from convolt.graph.leaves import Leaf, Rows
from convolt.graph.pooling import Pool, PoolGradient
from convolt.graph.products import Conv, ConvInputGradient, ConvKernelGradient, MatMul
from convolt.graph.shapes import Gather, Reduce


@dataclass(frozen=True)
class Table(Leaf):
    """A whole table of data. Only its address is known to the graph."""

    name: str


def lower(program: Program, batch: int, target: Target) -> Program:
    return program.rewritten(_Lowering(program, batch, target).replace)


class _Lowering:
    def __init__(self, program: Program, batch: int, target: Target) -> None:
        self.batch, self.target = batch, target
        self.fixed = invariants(program)
        self.new: dict[Value, Value] = {}
        self.pooling = Pooling(program)
        self.input_gradients = {
            (node.inputs[0], node.op): node
            for node in program.nodes
            if isinstance(node.op, ConvInputGradient)
        }

    def replace(self, node: Value, inputs: tuple[Value, ...]) -> Value:
        if node not in self.new:
            self.new[node] = self._lowered(node, inputs)
        return self.new[node]

    def _lowered(self, node: Value, inputs: tuple[Value, ...]) -> Value:
        results = ((node.shape, node.dtype),)
        match node.op:
            case Rows(dtype=dtype, name=name):
                return moves.TakeRows(results)(Table((), dtype, name)(), graph.row_numbers())
            case Gather(axis):
                return moves.Gather(results, axis, inputs[0].shape[axis])(*inputs)
            case Reduce(function, axes, keepdims) if self._reduces_by_lines(inputs[0], axes):
                return Reduce(function, axes, keepdims)(Reduce(function, (2,), True)(*inputs))
            case MatMul() as op:
                return self._direct(node).matmul(op, inputs[0], inputs[1], node.shape)
            case Conv() as op:
                return self._conv(node, op, *inputs)
            case ConvInputGradient() as op:
                return self._input_gradient(node, op, *inputs)
            case ConvKernelGradient() as op:
                return self._kernel_gradient(node, op, *inputs)
            case Pool() as op:
                return self.pooling.forward(op, node.inputs[0], *inputs)[0]
            case PoolGradient() as op:
                return self.pooling.gradient(op, node.inputs[0], *inputs)
        return node.op(*inputs)

    def _direct(self, node: Value) -> Direct:
        return Direct(self.target, self.batch, node.inputs[1] in self.fixed)

    def _reduces_by_lines(self, x: Value, axes: tuple[int, ...]) -> bool:
        return (
            x.batched and {1, 2} <= set(axes) and cost.sharing.reduces_by_lines(x.shape, self.batch)
        )

    def _conv(self, node: Value, op: Conv, x: Value, kernel: Value) -> Value:
        fixed = node.inputs[1] in self.fixed
        if tiled := self._tiled(op, x, node.shape, fixed):
            return tiled.convolve("conv", x, Weights.of(kernel))
        return self._direct(node).conv(x, kernel, op.window, op.groups, node.shape)

    def _input_gradient(
        self, node: Value, op: ConvInputGradient, upstream: Value, kernel: Value
    ) -> Value:
        fixed = node.inputs[1] in self.fixed
        if tiled := self._tiled(op, upstream, node.shape, fixed):
            return tiled.convolve("input gradient", upstream, Weights.of(kernel, backward=True))
        return self._direct(node).input_gradient(upstream, kernel, op.window, op.groups, node.shape)

    def _kernel_gradient(
        self, node: Value, op: ConvKernelGradient, x: Value, upstream: Value
    ) -> Value:
        tiled = self._tiled(op, upstream, x.shape, fixed=False)
        if not tiled:
            return self._direct(node).kernel_gradient(x, upstream, op.window, op.groups, node.shape)
        twin = self.input_gradients.get((node.inputs[1], ConvInputGradient(op.window, 1, x.shape)))
        kernel = None if twin is None else self.new.get(twin.inputs[1])
        weights = None if kernel is None else Weights.of(kernel, backward=True)
        gradient, backward = tiled.gradients(x, upstream, weights)
        if twin is not None and backward is not None:
            self.new.setdefault(twin, backward)
        return gradient

    def _tiled(
        self,
        op: Conv | ConvInputGradient | ConvKernelGradient,
        source: Value,
        result: Shape,
        fixed: bool,
    ) -> Tiled | None:
        """Winograd's algorithm, where it applies and pays."""
        work = cost.winograd.Convolution(
            op.window,
            (result[1], result[2]),
            (source.shape[3], result[3]),
            self.batch,
            self.target,
            fixed,
            backward=not isinstance(op, Conv),
            sums=isinstance(op, ConvKernelGradient),
        )
        tiling = work.tiling() if op.groups == 1 else None
        return Tiled(work, tiling) if tiling else None
