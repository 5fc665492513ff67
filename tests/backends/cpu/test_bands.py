"""Pictures that go through several kernels in bands of lines."""

from dataclasses import replace

import numpy as np
import pytest
from agreement import assert_close, with_and_without_guards

from convolt import Model
from convolt.backends import cpu
from convolt.backends.cpu import compiler
from convolt.backends.cpu.target import default_target
from convolt.nn import BatchNorm, Conv, Dense, GlobalAvgPool, MaxPool, Residual, SqueezeExcite

SHAPE = 101, 20, 8


def inverted(size, stride=1, dilation=1, *more):
    depthwise = Conv(48, size, stride=stride, dilation=dilation, groups=48, activation="silu")
    return [Conv(48, 1, activation="hard_swish"), depthwise, *more, Conv(8, 1)]


NETWORKS = {
    "residual": [Residual(inverted(3)), Residual(inverted(5))],
    "strided": [*inverted(3, 2), Conv(16, 1, stride=2)],
    "dilated": inverted(3, 1, 3),
    "gated": inverted(3, 1, 1, BatchNorm(), SqueezeExcite()),
    "pooled": [
        Conv(48, 1),
        MaxPool(3, stride=2, padding="same"),
        Conv(48, (1, 3), padding="valid"),
    ],
}


@pytest.fixture
def scheduled(monkeypatch):
    """Collects the programs that are compiled for a processor with a tiny cache."""
    programs, schedule = [], compiler.schedule
    target = replace(default_target(), cache_bytes=2**15, cores=3)
    monkeypatch.setattr(cpu, "default_target", lambda mixed: target)
    monkeypatch.setattr(cpu.code_cache, "cached", lambda key, build: build())
    monkeypatch.setattr(
        compiler, "schedule", lambda *given: programs.append(schedule(*given)) or programs[-1]
    )
    return programs


def bands(programs):
    return [x for p in programs for launch in p.launches for x in launch.calls if x.band]


@pytest.mark.parametrize("count", [1, 3, 9])
@pytest.mark.parametrize("name", NETWORKS)
def test_bands_change_no_result(name, count, scheduled, monkeypatch):
    x = np.random.default_rng(0).normal(size=(count, *SHAPE)).astype(np.float32)

    def run(guard):
        monkeypatch.setenv("CONVOLT_GUARD", "1" if guard else "")
        model = Model([*NETWORKS[name], GlobalAvgPool(), Dense(3)], SHAPE)
        gradients = model.gradients(x, np.arange(count) % 3)[1] if count > 3 else {}
        return {"outputs": model(x), **gradients}

    banded = with_and_without_guards(run)
    assert bands(scheduled)
    monkeypatch.setattr(compiler, "cut_into_bands", lambda program: None)
    assert_close(banded, run(False), 1e-4, least_scale=1e-3)


def test_the_expanded_picture_is_never_whole(scheduled):
    Model(inverted(3), SHAPE)(np.zeros((1, *SHAPE), np.float32))
    largest = max(x.bytes.at(1) for call in bands(scheduled) for x in call.buffers)
    assert largest < 101 * 20 * 48 * 4 / 4
    assert {call.band.part for call in bands(scheduled)} == {0, 1, 2}


def test_bands_give_the_same_bits_on_any_number_of_threads(scheduled):
    x = np.random.default_rng(0).normal(size=(1, *SHAPE)).astype(np.float32)
    one, *others = (Model(NETWORKS["residual"], SHAPE, threads=n)(x) for n in (1, 2, 5))
    assert bands(scheduled)
    assert all(np.array_equal(one, other) for other in others)
