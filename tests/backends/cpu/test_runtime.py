"""Threads, floating-point flags and memory."""

import os
import re
import time

import numpy as np
import psutil
import pytest

from convolt import AdamW, BatchNorm, Conv, Dense, Dropout, MaxPool, Model, graph, machine
from convolt.backends import open_device

import toy


@pytest.mark.parametrize("batch", [2, 24])
def test_any_number_of_threads_gives_the_same_bits(batch):
    random = np.random.default_rng(0)
    x, y = random.random((50, 32, 32, 3), np.float32), random.integers(4, size=50)
    layers = [Conv(32, 3), BatchNorm(activation="relu"), Conv(48, 3, activation="silu"), MaxPool(2)]
    layers += [Conv(48, 3, groups=48), Conv(64, 3, stride=2), Dropout(0.3), Dense(80), Dense(4)]
    results = []
    for threads in (1, 2, 7):
        model = Model(layers, x.shape[1:], threads=threads)
        model.fit(x, y, batch_size=batch, optimizer=AdamW(clip_norm=1), progress=False)
        results.append({**model.weights, "outputs": model(x)})
    assert all(toy.same_weights(results[0], other) for other in results[1:])


def test_idle_threads_sleep():
    model = Model([Dense(512), Dense(3)], (2048,), threads=3)
    model(np.ones((64, 2048), np.float32))
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.1


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_the_default_thread_count_honours_affinity(python):
    code = """
        import os
        from convolt.backends import open_device
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(open_device("cpu").threads)
    """
    assert python(code) == "1"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_threads_of_its_own(python):
    code = """
        import os, numpy as np, convolt
        model = convolt.Model([convolt.Dense(512), convolt.Dense(3)], (2048,), threads=2)
        x = np.ones((64, 2048), np.float32)
        expected = model(x)
        if not os.fork():
            os._exit(7 if np.array_equal(model(x), expected) else 1)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python(code) == "7"


def test_denormals_are_flushed_inside_and_the_callers_flags_come_back():
    executable = open_device("cpu").compile(graph.Program({"y": graph.rows("x", [4]) * 1e-10}), 1)
    x = np.full((1, 4), 1e-30, np.float32)
    assert not executable.run({"x": x}, np.arange(1))["y"].any()
    assert (x * np.float32(1e-10)).view(np.int32).all()


def test_a_batch_that_cannot_fit_is_refused_with_one_that_can(monkeypatch):
    monkeypatch.setattr(machine, "available_memory", lambda: 30 * 10**6)
    x = graph.rows("x", (64, 64, 32))
    program = graph.Program({"y": graph.reduce_sum(abs(x - graph.reduce_mean(x, 0)), (1, 2))})
    with pytest.raises(MemoryError, match=r"batch of 100000 needs 5\d\.\d GB") as refusal:
        open_device("cpu", 1).compile(program, 100_000)
    fitting = int(re.search(r"batch_size=(\d+) fits", str(refusal.value))[1])
    assert open_device("cpu", 1).compile(program, fitting).batch >= 16


def resident_megabytes():
    return psutil.Process().memory_info().rss / 1e6


def test_memory_stays_flat_over_many_steps():
    model, (x, y) = toy.linear(), toy.stripes(5000)
    model.fit(x, y, epochs=2, batch_size=1, progress=False)
    before = resident_megabytes()
    model.fit(x, y, epochs=20, batch_size=1, progress=False)
    assert resident_megabytes() - before < 5


def test_memory_stays_flat_over_many_models(python):
    code = """
        import numpy as np, psutil, convolt
        x, y = np.zeros((32, 28, 28, 1), np.uint8), np.arange(32) % 10
        for count in range(220):
            convolt.build("convnet", (28, 28, 1), 10).fit(x, y, progress=False)
            if count in (19, 219):
                print(psutil.Process().memory_info().rss / 1e6)
    """
    before, after = map(float, python(code).split())
    assert after - before < 25


def test_rows_past_two_to_the_31_elements(tmp_path):
    table = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(2**22 + 9, 1024))
    table[-1], table[2**21 + 1] = 3, 5
    total = graph.reduce_sum(graph.cast(graph.rows("x", [1024], "uint8"), "float32"), 1)
    executable = open_device("cpu").compile(graph.Program({"sum": total}), 2)
    found = executable.run({"x": table}, np.array([len(table) - 1, 2**21 + 1]))
    assert found["sum"].tolist() == [3 * 1024, 5 * 1024]


@pytest.mark.skipif("CONVOLT_HUGE" not in os.environ, reason="needs 10 GB: set CONVOLT_HUGE=1")
def test_activations_past_two_to_the_31_elements():
    count, filters = 2100, 1024
    x = (
        np.ones((count, 32, 32, 1), np.float32)
        * np.arange(count, dtype=np.float32)[:, None, None, None]
    )
    kernel = graph.constant(np.ones((1, 1, 1, filters)))
    wide = graph.conv(graph.rows("x", x.shape[1:]), kernel, graph.Window((1, 1)))
    program = graph.Program({"y": graph.reduce_max(wide - graph.reduce_max(wide), (1, 2, 3))})
    found = open_device("cpu").compile(program, count).run({"x": x}, np.arange(count))
    np.testing.assert_array_equal(found["y"], np.arange(count) - (count - 1))
