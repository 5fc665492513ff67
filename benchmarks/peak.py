"""The multiply-add peak of one core, and how near to it direct convolution comes.

python -m benchmarks.peak
"""

import ctypes
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from unittest import mock

import numpy as np

from convolt import graph, machine
from convolt.backends import open_device
from convolt.backends.cpu import cost
from convolt.backends.cpu.codegen import native
from convolt.backends.cpu.codegen.emitter import Emitter, module_texts
from convolt.backends.cpu.codegen.registers import Pointer
from convolt.backends.cpu.target import default_target

CHAINS, ROUNDS = 12, 2_000_000
LAYERS = [(32, 32, 32), (16, 64, 64), (8, 128, 128), (16, 128, 256), (8, 256, 512)]


def shortest(work: Callable[[], object], repeats: int = 20) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def multiply_add_peak() -> float:
    """GFLOP/s of independent chains of multiply-adds that never touch memory."""
    target = default_target()
    e = Emitter(target, ["ptr"])
    memory = Pointer(e.parameters[0])
    places = [memory + chain * target.lanes for chain in range(CHAINS)]
    factor = memory.load(target.lanes)
    sums = [e.local(place.load(target.lanes)) for place in places]
    with e.loop(ROUNDS):
        for chain in sums:
            chain.set(factor.multiply_add(factor, chain.get()))
    for place, chain in zip(places, sums, strict=True):
        place.store(chain.get())
    library = native.Library([native.assemble(*module_texts([("peak", e)]), target)], target)
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("peak"))
    numbers = np.zeros(CHAINS * target.lanes, np.float32)
    seconds = shortest(partial(function, numbers.ctypes.data))
    return 2 * CHAINS * ROUNDS * target.lanes / seconds / 1e9


def direct_convolution(side: int, inputs: int, outputs: int, threads: int) -> float:
    """GFLOP/s of a 3×3 kernel, with the choice of Winograd's algorithm taken away."""
    batch, picture, random = 32, (side, side), np.random.default_rng(0)
    window = graph.Window.over(picture, (3, 3), (1, 1), (1, 1), "same")
    kernel = graph.variable("kernel", (3, 3, inputs, outputs))
    result = graph.conv(graph.rows("x", (*picture, inputs)), kernel, window)
    device = open_device("cpu", threads)
    device.write("kernel", random.standard_normal(kernel.shape, np.float32))
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, CONVOLT_CACHE=cache),
        mock.patch.object(cost.winograd.Convolution, "tiling", return_value=None),
    ):
        executable = device.compile(graph.Program({"y": graph.reduce_sum(result, (1, 2))}), batch)
    tables = {"x": random.standard_normal((batch, *picture, inputs), np.float32)}
    runs = (executable.profile(tables, np.arange(4 * batch) % batch) for _ in range(10))
    return max(k.flops / k.seconds / 1e9 for run in runs for k in run if k.kernel == "conv")


if __name__ == "__main__":
    cores = machine.available_cores()
    print(f"| result, channels | peak | one core | share | {cores} cores | speed-up |")
    print("| --- " * 6 + "|")
    for side, inputs, outputs in LAYERS:
        peak = multiply_add_peak()
        one, many = (direct_convolution(side, inputs, outputs, n) for n in (1, cores))
        print(
            f"| {side}×{side}, {inputs}→{outputs} | {peak:.0f} | {one:.0f} | {one / peak:.0%} "
            f"| {many:.0f} | {many / one:.2f}× |"
        )
