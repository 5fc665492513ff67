"""Seeded random graphs of the public operations, held to the reference in value and gradient.

Each move takes any two earlier values, so values are shared, and shapes change along the way.
Moves keep numbers near 1, so that one tolerance serves all. CONVOLT_GRAPHS sets the count.
"""

import math
import os

import cases
import numpy as np
import pytest
from agreement import assert_close, evaluate, evaluate_strictly, with_gradients
from cases import pair, pick

from convolt import graph, nn
from convolt.backends import open_device
from convolt.backends.cpu.target import host_targets
from convolt.graph import BATCH, GraphError, Window
from convolt.graph.value import ancestors

from reference import ReferenceDevice

GRAPHS = int(os.environ.get("CONVOLT_GRAPHS", 40))
ACTIVATIONS = ["relu", "tanh", "sigmoid", "silu", "gelu", "hard_swish"]


def some_axes(random, x):
    return [axis for axis in range(x.ndim) if random.random() < 0.4]


def any_axis(random, x):
    return pick(random, range(x.batched, x.ndim) or [x.ndim])


def weights(random, source, shape):
    """Numbers of any shape that depend on a variable, and so take a gradient."""
    noise = random.normal(size=shape) / math.sqrt(math.prod(shape[:-1]))
    return graph.constant(noise) * (1 + graph.reduce_mean(source) / 4)


def arithmetic(random, a, b, variable):
    try:
        a + b
    except GraphError:  # Give `b` the shape of `a`, or one that broadcasts to it.
        b = graph.reshape(b, a.shape) if a.size == b.size else reduction(random, a, b, variable)
    return pick(
        random,
        [
            lambda: a - b / 2,
            lambda: a * b / (1 + b * b),
            lambda: graph.maximum(a, b * 0.7 + 0.1),
            lambda: graph.where(a > b * 0.6 - 0.2, a, -b),
            lambda: a * (graph.minimum(b, 0.3) != 0.3) + b / 3,
        ],
    )()


def function_of_one(random, a, b, variable):
    return pick(
        random,
        [
            lambda: nn.activate(pick(random, ACTIVATIONS), a + 0.1),
            lambda: graph.log(1 + a**2) + graph.sqrt(abs(a - 0.2) + 1),
            lambda: a + weights(random, variable, a.shape[a.batched :][-1:]),
            lambda: a * graph.stop_gradient(graph.exp(-a * a)),
        ],
    )()


def reduction(random, a, b, variable):
    reduce = pick(random, [graph.reduce_mean, graph.reduce_mean, graph.reduce_max])
    return reduce(a, some_axes(random, a), keepdims=random.random() < 0.8)


def reshaping(random, a, b, variable):
    sizes, left = [], a.size
    for _ in range(pick(random, [0, 1, 2, 2, 2])):
        sizes.append(pick(random, [n for n in range(1, 13) if left % n == 0]))
        left //= sizes[-1]
    return graph.reshape(a, (*a.shape[: a.batched], *sizes, left))


def transposition(random, a, b, variable):
    order = random.permutation(range(a.batched, a.ndim)).tolist()
    return graph.transpose(a, [*range(a.batched), *order])


def broadcasting(random, a, b, variable):
    shape = [pick(random, [2, 3, 4]) if size == 1 else size for size in a.shape]
    return graph.broadcast(a, shape if a.batched else (BATCH, *shape))


def narrowing(random, a, b, variable):
    axis = any_axis(random, a)
    size = a.shape[axis] if axis < a.ndim else 1
    start = int(random.integers(size))
    return graph.narrow(a, axis, start, int(random.integers(start, size)) + 1)


def joining(random, a, b, variable):
    return graph.concat([a, pick(random, [b, -a, a])], any_axis(random, a))


def pooling(random, a, b, variable):
    size = pick(random, [(2, 2), (2, 2), (3, 3), (4, 4), pair(random, 1, 4)])
    stride = pick(random, [size, size, size, pair(random, 1, 2)])
    padding = pick(random, ["valid", "valid", "same"])
    window = Window.over((*a.shape, 1, 1, 1)[1:3], size, stride, (1, 1), padding)
    if random.random() < 0.5:
        return graph.max_pool(a, window)
    return graph.average_pool(a, window, count_padding=random.random() < 0.5)


def product(random, a, b, variable):
    filters = pick(random, [1, 4, 17])
    if a.ndim != 4:
        return graph.matmul(a, weights(random, variable, (*a.shape[a.batched :][-1:], filters)))
    size = pair(random, 1, 3)
    window = Window.over(a.shape[1:3], size, pick(random, [(1, 1), (2, 2)]), (1, 1), "same")
    return graph.conv(a, weights(random, variable, (*size, a.shape[3], filters)), window)


def stack_product(random, a, b, variable):
    if a.ndim < 3:
        return a
    flip = random.random() < 0.5
    other = b if b.shape == a.shape else graph.exp(-a * a)
    return graph.matmul(a, other, transpose_a=flip, transpose_b=not flip) / a.shape[-1 - flip]


def resampling(random, a, b, variable):
    axis, shape = any_axis(random, a), pair(random, 1, 4)
    indices = random.integers((*a.shape, 1)[axis], size=shape)
    return graph.resample(a, axis, indices, random.normal(size=shape) / 2)


MOVES = [
    *[arithmetic] * 4,
    *[function_of_one, reduction, reshaping, pooling] * 2,
    *[pooling, transposition, broadcasting, narrowing, joining, product],
    *[stack_product, resampling],
]


def random_graph(random):
    shape = BATCH, pick(random, [4, 6, 12]), pick(random, [4, 8, 12]), pick(random, [1, 3, 4, 20])

    def function(x, y, variable):
        values = [variable, y, x, x * variable + y]
        count = random.integers(8, 22)
        while len(values) < count:
            a, b = pick(random, [values[-1], pick(random, values)]), pick(random, values)
            try:
                value = pick(random, MOVES)(random, a, b, variable)
            except GraphError:  # The move does not suit these shapes.
                continue
            values += [value] * (value.size < 10_000)
        # Every value that nothing uses yet goes into the result.
        used = {source for node in ancestors(values) for source in node.inputs}
        ends = [v for v in values if v not in used] or [x]
        ends = [graph.broadcast(v, (BATCH, *v.shape[v.batched :])) for v in ends]
        return graph.concat([graph.reshape(v, (BATCH, v.size)) for v in ends])

    return function, [shape, (BATCH, *(pick(random, [n, n, 1]) for n in shape[1:])), shape[3:]]


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_a_random_graph_matches_the_reference(seed):
    random = np.random.default_rng(seed)
    batch = pick(random, [1, 3, 8, 13])
    program, arrays = with_gradients(*random_graph(random), seed, batch + seed % batch)
    device = open_device("cpu")
    device.target = cases.varied(pick(random, list(host_targets().values())), seed)
    expected, tipped = (evaluate(ReferenceDevice(tip), program, arrays, batch) for tip in (0, 1))
    actual = evaluate_strictly(device, program, arrays, batch)
    assert_close(actual, expected, tipped=tipped, least_scale=1)
