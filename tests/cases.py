"""Seeded random uses of the primitives. Each gives a function of graph values, and their shapes."""

import os
from dataclasses import replace

import numpy as np

from convolt import graph
from convolt.graph import BATCH, Window

SEEDS = int(os.environ.get("CONVOLT_TEST_SEEDS", 6))
CHANNELS = [1, 3, 8, 17, 33]


def varied(target, number):
    """With a tiny cache, small cases take the paths of large ones."""
    cache_bytes = [target.cache_bytes, 2**13, 2**16][number % 3]
    return replace(target, cache_bytes=cache_bytes, cores=[1, 2, 6, 16, 64][number % 5])


def pick(random, options):
    return options[random.integers(len(options))]


def pair(random, low, high):
    return tuple(random.integers(low, high + 1, 2).tolist())


def window_and_picture(random, size, stride, dilation, most_padding):
    spans = [Window(size, stride, dilation).span(axis) for axis in (0, 1)]
    picture = tuple(span + extra for span, extra in zip(spans, pair(random, 0, 9), strict=True))
    padding = pick(random, ["same", "valid", pair(random, 0, most_padding)])
    return Window.over(picture, size, stride, dilation, padding), picture


def convolution(window, picture, inputs, outputs, groups=1):
    shapes = (BATCH, *picture, inputs * groups), (*window.size, inputs, outputs * groups)
    return lambda x, kernel: graph.conv(x, kernel, window, groups), *shapes


def conv(random):
    size, stride = pair(random, 1, 5), pair(random, 1, 3)
    window, picture = window_and_picture(random, size, stride, pair(random, 1, 2), 3)
    channels = pick(random, CHANNELS), pick(random, CHANNELS)
    return convolution(window, picture, *channels, groups=pick(random, [1, 1, 2, 3]))


def depthwise(random):
    size, stride = (
        pick(random, [(3, 3), (5, 5), pair(random, 1, 7)]),
        pick(random, [(1, 1), (2, 2)]),
    )
    window, picture = window_and_picture(random, size, stride, pick(random, [(1, 1), (2, 1)]), 2)
    return convolution(window, picture, 1, pick(random, [1, 1, 2]), pick(random, [3, 17, 33, 72]))


def winograd(random):
    """Shapes on which the CPU backend takes Winograd's algorithm."""
    size = pick(random, [(3, 3), (3, 3), (5, 5), (2, 4), (1, 3), (7, 7), (6, 3)])
    picture = pick(random, [pair(random, 13, 16), pair(random, 30, 45)])
    plain = (1, 1), (1, 1)
    stride, dilation = pick(
        random, [plain, plain, ((2, 2), (1, 1)), ((1, 2), (1, 1)), ((1, 1), (2, 2))]
    )
    window = Window.over(picture, size, stride, dilation, pick(random, ["same", "valid"]))
    return convolution(window, picture, pick(random, [33, 48]), pick(random, [32, 40, 70]))


def pool(random):
    size = pick(random, [(2, 2), (3, 3), pair(random, 1, 5), (17, 16)])
    stride = pick(random, [size, pair(random, 1, 3)])
    window, picture = window_and_picture(random, size, stride, (1, 1), min(size) - 1)
    function = pick(
        random,
        [
            lambda x: graph.max_pool(x, window),
            lambda x: graph.max_pool(graph.maximum(x, 0) + x * 0, window),
            lambda x: graph.max_pool(abs(x - graph.reduce_mean(x, (1, 2), keepdims=True)), window),
            lambda x: graph.average_pool(x, window, count_padding=False),
            lambda x: graph.average_pool(x, window, count_padding=True),
        ],
    )
    return function, (BATCH, *picture, pick(random, CHANNELS))


def matmul(random):
    rows, depth, columns = (pick(random, [*CHANNELS, 70, 1500]) for _ in range(3))
    flip_a, flip_b = pick(random, [False, False, True]), pick(random, [False, True])
    a = (depth, rows) if flip_a else (pick(random, [BATCH, BATCH, rows]), depth)
    b = (columns, depth) if flip_b else (depth, columns)
    return lambda a, b: graph.matmul(a, b, transpose_a=flip_a, transpose_b=flip_b), a, b


def stacks(random):
    """Products of stacks, whose operands are views of every kind and may broadcast."""
    stack = (pick(random, [BATCH, BATCH, 2]), *pick(random, [(), (3,), (2, 1)]))
    rows, depth, columns = (pick(random, [*CHANNELS, 70]) for _ in range(3))
    flips = {name: pick(random, [False, True]) for name in ("transpose_a", "transpose_b")}
    first = int(stack[0] == BATCH)

    def operand(matrix, flip):
        own = pick(random, [stack, stack, stack, (), (*stack[:1], *[1] * len(stack[1:]))])
        shape = (*own, *matrix[:: -1 if flip else 1])
        kept = int(shape[0] == BATCH)
        order = [*range(kept), *random.permutation(range(kept, len(shape))).tolist()]
        moved = tuple(shape[axis] for axis in order)
        joined = pick(random, [moved, (*moved[:kept], int(np.prod(moved[kept:])))])

        def view(x):
            x = graph.reshape(graph.narrow(x, -1, 1, joined[-1] + 1), moved)
            return graph.transpose(x, np.argsort(order))

        return view, (*joined[:-1], joined[-1] + 2)

    (left, a), (right, b) = map(operand, [(rows, depth), (depth, columns)], flips.values())

    def function(a, b):
        product = graph.matmul(left(a), right(b), **flips)
        *inner, last = range(first, product.ndim)
        return graph.transpose(product, [*range(first), *inner[::-1], last]) + 1

    return function, a, b


def resampling(random):
    size, channels = pair(random, 1, 12), pick(random, CHANNELS)
    new = pick(random, [pair(random, 1, 20), (2 * size[0], 3 * size[1])])
    method, picks = (
        pick(random, ["nearest", "bilinear", "bicubic"]),
        random.integers(channels, size=5),
    )

    def function(x):
        return graph.resample(graph.resize(x, new, method), -1, picks)

    return function, (BATCH, *size, channels)


def random_shape(random):
    sizes = [pick(random, [1, 2, 5, 9]) for _ in range(random.integers(3))]
    return (*pick(random, [(BATCH,), (BATCH,), ()]), *sizes, pick(random, [*CHANNELS, 300]))


def pointwise(random):
    shape = random_shape(random)
    other = tuple(pick(random, [size, size, 1]) for size in shape)[
        random.integers(len(shape) + 1) :
    ]

    def function(a, b):
        smooth = graph.exp(a * b / 4) - graph.log(a * a + 1) + graph.sqrt(abs(b) + 1) / (2 + b**2)
        steps = graph.floor(a * 4) + (a <= b) + graph.cast(graph.cast(b * 8, "int32"), "float32")
        return graph.where(a > b, smooth, graph.minimum(-a, b)) + graph.maximum(a, b) * steps

    return function, shape, other


def reduction(random):
    shape = random_shape(random)
    axes = [axis for axis in range(len(shape)) if random.random() < 0.5]
    reduce = pick(random, [graph.reduce_sum, graph.reduce_max, graph.reduce_mean])
    keepdims = pick(random, [False, True])
    return lambda x: reduce(x * x, axes, keepdims=keepdims), shape


def rearrangement(random):
    shape = random_shape(random)
    first = int(shape[0] == BATCH)
    order = [*range(first), *random.permutation(range(first, len(shape))).tolist()]
    axis = int(random.integers(first, len(shape)))

    def function(a, b):
        joined = graph.concat([a, graph.exp(b), a], axis)
        part = graph.narrow(joined, axis, 1, joined.shape[axis] - 1)
        moved = graph.transpose(part * 2, order)
        return graph.reshape(moved, (*shape[:first], moved.size)) + 1

    return function, shape, shape


def tangle(random):
    """Values used many times over, across sums over the batch: hard on fusion and on stages."""
    side, channels = pick(random, [2, 4, 12]), pick(random, [1, 3, 20])
    window = Window.over((side, side), (3, 3), (1, 1), (1, 1), "same")
    whole = (BATCH, side, side, channels)

    def pooled(a):
        small = graph.max_pool(a + graph.exp(a / 4), Window((2, 2), (2, 2)))
        return graph.concat([graph.concat([small, -small], 1)] * 2, 2)

    def axes():
        return [axis for axis in range(4) if random.random() < 0.5]

    moves = [
        lambda a, b, kernel, over: a * b / (1 + b * b),
        lambda a, b, kernel, over: a - b / 2,
        lambda a, b, kernel, over: 1 / (1 + graph.exp(a)),
        lambda a, b, kernel, over: a - graph.reduce_mean(b, over, keepdims=True) / 2,
        lambda a, b, kernel, over: (
            a / graph.sqrt(1 + graph.reduce_mean(a * a, over, keepdims=True))
        ),
        lambda a, b, kernel, over: a * graph.narrow(graph.reduce_mean(kernel, (0, 1)), 0, 0, 1),
        lambda a, b, kernel, over: graph.conv(a, kernel / (3 * channels**0.5), window),
        lambda a, b, kernel, over: graph.transpose(a, (0, 2, 1, 3)) + graph.narrow(b, 1, 0, 1) / 2,
        lambda a, b, kernel, over: graph.reshape(graph.reshape(a, (BATCH, a.size)) + 1, whole),
        lambda a, b, kernel, over: graph.average_pool(a, window, count_padding=False),
        lambda a, b, kernel, over: pooled(a) / 2,
    ]
    plan = [(pick(random, moves), *random.integers(n, size=2), axes()) for n in range(1, 13)]

    def function(x, kernel):
        values = [x]
        for move, a, b, over in plan:
            values.append(move(values[max(a, b)], values[min(a, b)], kernel, over))
        return sum(values[-4:])

    return function, whole, (3, 3, channels, channels)


KINDS = [conv, depthwise, winograd, pool, matmul, pointwise, reduction, rearrangement, tangle]
KINDS += [stacks, resampling]


def draw(kind, seed):
    """A case, the planned batch, and a count of rows that leaves a shorter last batch or none."""
    random = np.random.default_rng([KINDS.index(kind), seed])
    batch = pick(random, [1, 3, 9, 16])
    return kind(random), batch, batch + int(random.integers(batch))
