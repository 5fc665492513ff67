"""Every tiling that the cost model may choose, whether or not it would."""

import itertools
from functools import cache

import cases
import numpy as np
import pytest
from agreement import check

from convolt.backends import open_device
from convolt.backends.cpu import code_cache, cost
from convolt.backends.cpu.kernels import transforms
from convolt.backends.cpu.target import default_target
from convolt.backends.winograd import MOST_POINTS, transposed
from convolt.graph import Window


def tilings(window, backward=False, channels=8):
    work = cost.winograd.Convolution(
        window, (99, 99), (channels, 8), 1, default_target(), False, backward
    )
    return work._tilings()


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(("taps", "stride"), [(2, 1), (3, 1), (7, 1), (3, 2), (4, 2), (5, 3)])
def test_the_matrices_give_the_convolution(taps, stride, backward):
    random = np.random.default_rng(0)
    windows = [Window((taps, 1), (stride, 1), padding=((n, 0), (0, 0))) for n in range(taps)]
    sides = [tiling.down for window in windows for tiling in tilings(window, backward)]
    assert len(sides) > taps
    for side in sides:
        source, kernel, output = map(np.array, side.matrices)
        x, w = random.normal(size=source.shape[1]), random.normal(size=taps)
        spaced = np.zeros(100)
        spaced[side.before % side.spacing :: side.spacing][: len(x)] = x
        expected = np.correlate(spaced, w)[:: side.stride][: side.step]
        np.testing.assert_allclose(output @ ((kernel @ w) * (source @ x)), expected, atol=1e-9)
        assert len(source) == side.points


class Filters(np.ndarray):
    """Stands in for a register: how much of each input it holds."""

    def multiply_add(self, factor, addend):
        return self * factor + addend


def test_the_shortened_arithmetic_applies_every_matrix():
    windows = [
        Window((taps, 1), (stride, 1), padding=((before, 0), (0, 0)))
        for taps in range(1, MOST_POINTS + 1)
        for stride, before in itertools.product(range(1, taps + 1), range(taps))
    ]
    sides = {t.down for w in windows for backward in (False, True) for t in tilings(w, backward)}
    for source, kernel, output in {side.matrices for side in sides}:
        for matrix in (source, kernel, output, transposed(output), transposed(kernel)[::-1]):
            inputs = list(np.eye(len(matrix[0])).view(Filters))
            np.testing.assert_allclose(transforms._apply(matrix, inputs), matrix, atol=1e-12)


@pytest.mark.parametrize("channels", [64, 256])
@pytest.mark.parametrize("taps", [2, 3, 4, 5, 7])
def test_no_tiling_loses_float32s_precision(taps, channels):
    random = np.random.default_rng(0)
    for down, across in tilings(Window((taps, taps)), channels=channels):
        x = random.normal(size=(8, channels, down.points, across.points)).clip(0)
        w = random.normal(size=(channels, taps, taps))
        results = []
        for dtype in (np.float32, np.float64):
            a, b = ([np.array(m, dtype) for m in side.matrices] for side in (down, across))
            planes = (a[0] @ x.astype(dtype) @ b[0].T) * (a[1] @ w.astype(dtype) @ b[1].T)
            results.append(a[2] @ planes.sum(axis=1) @ b[2].T)
        assert np.abs(results[0] - results[1]).max() < 5e-5 * np.abs(results[1]).max()


@pytest.mark.parametrize("seed", range(cases.SEEDS * 4))
def test_a_random_tiling_is_right(seed, monkeypatch):
    random = np.random.default_rng(seed)
    size = cases.pair(random, 2, 5)
    stride = tuple(
        min(step, taps - 1) for step, taps in zip(cases.pair(random, 1, 3), size, strict=True)
    )
    dilation = tuple(1 if step > 1 else cases.pick(random, [1, 1, 2]) for step in stride)
    window, picture = cases.window_and_picture(random, size, stride, dilation, min(size) - 1)
    monkeypatch.setattr(code_cache, "cached", lambda key, build: build())
    any_tiling = cache(lambda work: cases.pick(random, work._tilings()))
    monkeypatch.setattr(cost.winograd.Convolution, "tiling", any_tiling)
    monkeypatch.setattr(cost.winograd.Convolution, "tap_splits", lambda x: None)
    monkeypatch.setattr(cost.winograd.Convolution, "fuses", lambda x, tiling: seed % 2)
    monkeypatch.setattr(cost.core, "outgrows_caches", lambda size, target: seed % 3 == 0)
    groups = 1 + seed // 2 % 3
    monkeypatch.setattr(cost.forms, "skips_padding", lambda *_: False)
    monkeypatch.setattr(cost.forms, "merged_groups", lambda *_: 1)
    case = cases.convolution(window, picture, cases.pick(random, [16, 17]), 24, groups)
    check(open_device("cpu"), *case, batch=cases.pick(random, [2, 8]), count=9, seed=seed)
