"""Training over MPI: one one-thread rank against two, and an estimate for 64 machines.

python -m benchmarks.ranks
"""

import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np

import convolt
from convolt.training.parallel import world

BATCHES = {"convnet": 128, "vgg": 128, "resnet9": 128, "resnet18": 32}
SECONDS = 3
MACHINES = 64
# Bytes a second, and seconds for one message.
NETWORKS = {"10 Gbit/s": (1.25e9, 50e-6), "100 Gbit/s": (12.5e9, 5e-6)}


def step_seconds(name, threads):
    model, batch = convolt.build(name, threads=threads), BATCHES[name]

    def timed(steps):
        rng = np.random.default_rng(0)
        x = rng.integers(0, 256, (steps * batch, *model.input_shape), np.uint8)
        began = time.perf_counter()
        model.fit(x, np.arange(len(x)) % 10, batch_size=batch, optimizer=convolt.AdamW())
        return world().broadcast(time.perf_counter() - began) / steps

    timed(1)
    return timed(max(2, round(SECONDS / timed(2))))


def launched(name, ranks):
    mpiexec = Path(sysconfig.get_path("scripts"), "mpiexec")
    command = [mpiexec, "-n", str(ranks), sys.executable, "-m", "benchmarks.ranks", name]
    return float(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def estimated_speedup(step, size, bandwidth, latency):
    """Each machine keeps its batch. Recursive halving and doubling moves the buffer about twice."""
    exchange = 2 * size * (1 - 1 / MACHINES) / bandwidth + 2 * np.log2(MACHINES) * latency
    return MACHINES * step / (step + exchange)


def main():
    headings = ["network, batch", "one rank", "two ranks", "ratio", "all cores", "buffer"]
    headings += [f"{MACHINES} machines at {name} (estimate)" for name in NETWORKS]
    print("|", " | ".join(headings), "|\n" + "| --- " * len(headings) + "|")
    for name, batch in BATCHES.items():
        one, two, step = launched(name, 1), launched(name, 2), step_seconds(name, None)
        size = sum(array.nbytes for array in convolt.build(name).weights.values())
        cells = [f"`{name}`, {batch}", f"{one * 1e3:.1f} ms", f"{two * 1e3:.1f} ms"]
        cells += [f"{one / two:.2f}×", f"{step * 1e3:.1f} ms", f"{size / 1e6:.2f} MB"]
        cells += [f"{estimated_speedup(step, size, *link):.0f}×" for link in NETWORKS.values()]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    elif (seconds := step_seconds(sys.argv[1], threads=1)) and world().first:
        print(seconds)
