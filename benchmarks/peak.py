"""The multiply-add peak of one core, and how near to it direct convolution comes.

python -m benchmarks.peak
"""

import os
import tempfile
from unittest import mock

import numpy as np

from convolt import graph, machine
from convolt.backends import open_device
from convolt.backends.cpu import cost
from convolt.backends.cpu.peak import multiply_add_peak
from convolt.backends.cpu.target import default_target

LAYERS = [(32, 32, 32), (16, 64, 64), (8, 128, 128), (16, 128, 256), (8, 256, 512)]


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
        peak = multiply_add_peak(default_target()) / 1e9
        one, many = (direct_convolution(side, inputs, outputs, n) for n in (1, cores))
        print(
            f"| {side}×{side}, {inputs}→{outputs} | {peak:.0f} | {one:.0f} | {one / peak:.0%} "
            f"| {many:.0f} | {many / one:.2f}× |"
        )
