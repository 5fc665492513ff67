"""The specification: every primitive in plain float64 NumPy. Each backend is held to this."""

import numpy as np

from convolt.backends import Device, Executable
from convolt.graph import leaves, pointwise, pooling, products, resampling, shapes

NEAR_TIE = 3e-6
EXTREMES = pointwise.Pointwise("maximum"), pointwise.Pointwise("minimum")
POINTWISE = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "maximum": lambda a, b: np.where(a < b, b, a),
    "minimum": lambda a, b: np.where(a > b, b, a),
    "negate": np.negative,
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "where": np.where,
    "xor": np.bitwise_xor,
    "shift_right": lambda a, b: a.astype(np.uint32) >> (b.astype(np.uint32) % 32),
}


def padded(x, window, fill=0.0):
    return np.pad(x, ((0, 0), *window.padding, (0, 0)), constant_values=fill)


def unpadded(x, window):
    (top, bottom), (left, right) = window.padding
    return x[:, top : x.shape[1] - bottom, left : x.shape[2] - right]


def taps(x, window):
    """For each place (i, j) in the window, a view of the padded pixels that it meets."""
    height, width = (x.shape[axis + 1] - window.span(axis) + 1 for axis in (0, 1))
    for i, j in np.ndindex(window.size):
        top, left = i * window.dilation[0], j * window.dilation[1]
        rows = slice(top, top + height, window.stride[0])
        columns = slice(left, left + width, window.stride[1])
        yield (i, j), x[:, rows, columns]


def grouped(x, groups):
    return x.reshape(*x.shape[:-1], groups, -1)


def ungrouped(x):
    return x.reshape(*x.shape[:-2], -1)


def einsum(formula, a, b, groups):
    """Letters: n picture, h row, w column, g group, i input channel, o output channel."""
    return ungrouped(np.einsum(formula, grouped(a, groups), grouped(b, groups), optimize=True))


def conv(x, kernel, window, groups):
    return sum(
        einsum("nhwgi,igo->nhwgo", pixels, kernel[place], groups)
        for place, pixels in taps(padded(x, window), window)
    )


def conv_input_gradient(upstream, kernel, window, groups, shape):
    gradient = padded(np.zeros((len(upstream), *shape[1:])), window)
    for place, pixels in taps(gradient, window):
        pixels += einsum("nhwgo,igo->nhwgi", upstream, kernel[place], groups)
    return unpadded(gradient, window)


def conv_kernel_gradient(x, upstream, window, groups):
    gradient = np.zeros((*window.size, x.shape[3] // groups, upstream.shape[3]))
    for place, pixels in taps(padded(x, window), window):
        gradient[place] = einsum("nhwgi,nhwgo->igo", pixels, upstream, groups)
    return gradient


def windows(x, window, fill):
    return np.stack([pixels for _, pixels in taps(padded(x, window, fill), window)])


def pool(x, function, window):
    if function == "max":
        return windows(x, window, -np.inf).max(axis=0)
    return windows(x, window, 0.0).sum(axis=0)


def unpool(x, upstream, window, contest=None):
    """Each window's gradient goes to the tap with the first maximum in `contest`, or to all."""
    winners = None if contest is None else contest.argmax(axis=0)
    gradient = padded(np.zeros(x.shape), window)
    for number, (_, pixels) in enumerate(taps(gradient, window)):
        pixels += upstream if winners is None else np.where(winners == number, upstream, 0)
    return unpadded(gradient, window)


def pool_gradient(x, upstream, function, window):
    return unpool(x, upstream, window, windows(x, window, -np.inf) if function == "max" else None)


def gather(x, indices, axis):
    picked = [np.take(row, own, axis - 1, mode="clip") for row, own in zip(x, indices, strict=True)]
    return np.stack(picked)


def primitive(op, inputs, count):
    """The result of one operation, in a batch of `count` samples."""
    match op:
        case pointwise.Pointwise(function):
            return POINTWISE[function](*inputs)
        case pointwise.Cast():
            return inputs[0]
        case shapes.Reshape(shape):
            return inputs[0].reshape(shape)
        case shapes.Transpose(axes):
            return inputs[0].transpose(axes)
        case shapes.Broadcast(shape):
            return np.broadcast_to(inputs[0], [count if size < 0 else size for size in shape])
        case shapes.Slice(axis, start, stop):
            return inputs[0].take(range(start, stop), axis)
        case shapes.Concat(axis):
            return np.concatenate(inputs, axis)
        case shapes.Gather(axis):
            return gather(*inputs, axis)
        case resampling.Resample(axis):
            lines = np.moveaxis(inputs[0], axis, -1)
            return np.moveaxis((lines[..., op.indices] * op.weights).sum(-1), -1, axis)
        case shapes.Reduce(function, axes, keepdims):
            return getattr(np, function)(inputs[0], axes, keepdims=keepdims)
        case products.MatMul(transpose_a, transpose_b):
            a, b = inputs
            return (a.swapaxes(-1, -2) if transpose_a else a) @ (
                b.swapaxes(-1, -2) if transpose_b else b
            )
        case products.Conv(window, groups):
            return conv(*inputs, window, groups)
        case products.ConvInputGradient(window, groups, shape):
            return conv_input_gradient(*inputs, window, groups, shape)
        case products.ConvKernelGradient(window, groups):
            return conv_kernel_gradient(*inputs, window, groups)
        case pooling.Pool(function, window):
            return pool(*inputs, function, window)
        case pooling.PoolGradient(function, window):
            return pool_gradient(*inputs, function, window)
    raise NotImplementedError(op)


def near(gap, x, share=NEAR_TIE):
    """Where rounding of `x` could close a gap. Exact ties are decided by rule."""
    return (gap != 0) & (abs(gap) < share * abs(x[np.isfinite(x)]).max(initial=0))


def decided(node, values, count, tip_ties):
    """A node's value. With `tip_ties`, every near-tie in it goes the other way."""
    inputs = [values[x] for x in node.inputs]
    match node.op:
        case pointwise.Pointwise("less" | "less_equal" | "equal") if inputs[0].dtype == float:
            # The gradient of maximum(a, b) compares the result with b, which hides a near miss.
            a, b = (
                values[x.inputs[0] if x.op in EXTREMES and x.inputs[1] is other else x]
                for x, other in (node.inputs, node.inputs[::-1])
            )
            # A gap of float64's own noise has a sign that differs between runs: it is a tie.
            both, at_a_tie = np.append(a, b), primitive(node.op, [0, 0], count)
            result = np.where(near(a - b, both, 1e-14), at_a_tie, primitive(node.op, inputs, count))
            return result ^ near(a - b, both) if tip_ties else result
        case pooling.PoolGradient("max", window) if tip_ties:
            seen = windows(inputs[0], window, -np.inf)
            runners_up = near(seen - seen.max(axis=0), seen)
            return unpool(inputs[0], inputs[1], window, np.where(runners_up, np.inf, seen))
    return primitive(node.op, inputs, count)


def step(program, variables, tables, rows, arguments, tip_ties=False):
    """The value of every node in one step."""
    values = {}
    for node in program.nodes:
        match node.op:
            case leaves.Constant():
                result = node.op.array
            case leaves.Variable(name=name):
                result = variables[name]
            case leaves.Argument(name=name):
                result = arguments[name]
            case leaves.Rows(name=name):
                result = tables[name][rows]
            case leaves.RowNumbers():
                result = rows
            case leaves.BatchSize():
                result = len(rows)
            case _:
                with np.errstate(all="ignore"):
                    result = decided(node, values, len(rows), tip_ties)
        values[node] = np.asarray(result).astype(float if node.dtype == "float32" else node.dtype)
    return values


class ReferenceDevice(Device):
    """With `tip_ties`, it shows how much the results depend on decisions that rounding can tip."""

    def __init__(self, tip_ties=False):
        self.variables, self.tip_ties = {}, tip_ties

    def write(self, name, array):
        self.variables[name] = np.array(array)

    def read(self, name):
        return self.variables[name].copy()

    def remove(self, name):
        del self.variables[name]

    def compile(self, program, batch):
        return ReferenceExecutable(program.simplified(), batch, self.variables, self.tip_ties)


class ReferenceExecutable(Executable):
    def __init__(self, program, batch, variables, tip_ties):
        super().__init__(program, batch)
        self.variables, self.tip_ties = variables, tip_ties

    def _run(self, tables, order, arguments):
        outputs = {name: [] for name in self.program.outputs}
        for number, start in enumerate(range(0, len(order), self.batch)):
            own = {name: column[number] for name, column in arguments.items()}
            rows = order[start : start + self.batch]
            values = step(self.program, self.variables, tables, rows, own, self.tip_ties)
            for name, node in self.program.outputs.items():
                outputs[name].append(values[node] if node.batched else values[node][None])
            self.variables.update({name: values[x] for name, x in self.program.updated.items()})
        return {name: np.concatenate(parts) for name, parts in outputs.items()}
