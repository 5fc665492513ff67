"""Chooses a kernel for each primitive that is not pointwise, a reduction or a view."""

from __future__ import annotations

from convolt import graph
from convolt.backends.cpu import cost
from convolt.backends.cpu.kernels import moves
from convolt.backends.cpu.lowering.direct import DirectLowering
from convolt.backends.cpu.lowering.layout import Filters
from convolt.backends.cpu.lowering.pooling import PoolLowering
from convolt.backends.cpu.lowering.stacks import stack_product
from convolt.backends.cpu.lowering.winograd import WinogradLowering
from convolt.backends.cpu.rewrite.trim import trim
from convolt.backends.cpu.target import Target
from convolt.graph import Program, Shape, Value
from convolt.graph.leaves import NamedLeaf, Rows, Variable
from convolt.graph.pooling import Pool, PoolGradient
from convolt.graph.products import Conv, ConvInputGradient, ConvKernelGradient, ConvOp, MatMul
from convolt.graph.resampling import Resample
from convolt.graph.shapes import Gather, Reduce, Transpose


class TableAddress(NamedLeaf):
    """Stands for a whole table of data, whose number of rows the graph does not know."""


def lower(program: Program, batch: int, target: Target) -> Program:
    program = trim(program)
    return program.rewritten(_Lowering(program, batch, target).replace)


class _Lowering:
    def __init__(self, program: Program, batch: int, target: Target) -> None:
        self.batch, self.target = batch, target
        self.fixed, self.users = program.invariants, program.users
        self.new = {x: x for x in program.nodes if isinstance(x.op, Variable)}
        self.pooling = PoolLowering(program)
        self.input_gradients = {
            (node.inputs[0], node.op): node
            for node in program.nodes
            if isinstance(node.op, ConvInputGradient)
        }

    def replace(self, node: Value, inputs: tuple[Value, ...]) -> Value | list[Value]:
        made = self.new[node] if node in self.new else self._lowered(node, inputs)
        self.new[node] = made if isinstance(made, Value) else made[-1]
        return made

    def _lowered(self, node: Value, inputs: tuple[Value, ...]) -> Value | list[Value]:
        direct = DirectLowering(self.target, self.batch, self.fixed.issuperset(node.inputs[1:]))
        results = ((node.shape, node.dtype),)
        match node.op, inputs:
            case Rows(dtype=dtype, name=name), _:
                return moves.TakeRows(results)(TableAddress((), dtype, name)(), graph.row_numbers())
            case Gather(axis), (x, _):
                return moves.TakeAlong(results, axis, x.shape[axis])(*inputs)
            case Reduce(function, axes), (x,) if self._reduces_by_lines(x, axes):
                return node.op(Reduce(function, (2,), keepdims=True)(x))
            case Resample() as op, (x,):
                taps = graph.constant(op.indices, "int32"), graph.constant(op.weights)
                return moves.ResampleKernel(results, op.axis, x.shape[op.axis], op.taps)(x, *taps)
            case MatMul() as op, (_, b) if b.ndim > 2:
                return stack_product(op, inputs, range(b.ndim), self.batch, self.target)
            case Transpose(axes), _ if axes[-1:] == (len(axes) - 1,):
                # A product of stacks that nothing else reads writes its result in the new order.
                (x,) = node.inputs
                if isinstance(x.op, MatMul) and x.inputs[1].ndim > 2 and self.users[x] == 1:
                    operands = [self.new[operand] for operand in x.inputs]
                    return stack_product(x.op, operands, axes, self.batch, self.target)
            case Transpose(axes), (x,) if order := cost.forms.shuffle_order(x, axes, self.target):
                return moves.Shuffle(results, order)(x)
            case MatMul() as op, (a, b):
                return direct.matmul(op, a, b, node.shape)
            case Conv() as op, (x, kernel):
                if winograd := self._winograd(op, x, node.shape, direct.fixed_weights):
                    return winograd.convolve("conv", x, Filters.of(kernel, op.groups))
                return direct.conv(x, kernel, op, node.shape)
            case ConvInputGradient() as op, (upstream, kernel):
                if winograd := self._winograd(op, upstream, node.shape, direct.fixed_weights):
                    filters = Filters.of(kernel, op.groups, backward=True)
                    return winograd.convolve("input gradient", upstream, filters)
                return direct.input_gradient(upstream, kernel, op, node.shape)
            case ConvKernelGradient() as op, (x, upstream):
                if winograd := self._winograd(op, upstream, x.shape, fixed=False):
                    return self._gradients(winograd, node, x, upstream)
                return direct.kernel_gradient(x, upstream, op, node.shape)
            case Pool() as op, (x,):
                return self.pooling.forward(op, node.inputs[0], x)[::-1]
            case PoolGradient() as op, (x, upstream):
                return self.pooling.gradient(op, node.inputs[0], x, upstream)
        return node.with_inputs(inputs)

    def _reduces_by_lines(self, x: Value, axes: tuple[int, ...]) -> bool:
        of_pictures = x.batched and {1, 2} <= set(axes)
        return of_pictures and cost.sharing.reduces_by_lines(x.shape, self.batch)

    def _gradients(self, way: WinogradLowering, node: Value, *inputs: Value) -> list[Value]:
        """The same convolution's input gradient comes along: both need `upstream` transformed."""
        x, upstream = inputs
        op = ConvInputGradient(way.work.window, way.work.groups, x.shape)
        twin = self.input_gradients.get((node.inputs[1], op))
        kernel = None if twin is None or twin in self.new else self.new.get(twin.inputs[1])
        weights = None if kernel is None else Filters.of(kernel, op.groups, backward=True)
        made, backward = way.gradients(x, upstream, weights)
        if twin is not None and backward is not None:
            self.new[twin] = backward
        return made

    def _winograd(
        self, op: ConvOp, source: Value, result: Shape, fixed: bool
    ) -> WinogradLowering | None:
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
            groups=op.groups,
        )
        tiling = work.tiling()
        return WinogradLowering(work, tiling) if tiling else None
