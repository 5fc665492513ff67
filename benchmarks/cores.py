"""How a training step scales with the number of threads, beside PyTorch's.

python -m benchmarks.cores [--networks vgg resnet18] [--threads 1 2 4 8 16]
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from benchmarks.cases import CASES
from benchmarks.contest import compare
from benchmarks.peers import Settings
from benchmarks.tables import Row, machine, publish, timings
from convolt.machine import available_cores


def rows(networks: list[str], counts: list[int]) -> Iterator[Row]:
    for name in networks:
        for threads in counts:
            peers = ["convolt", "pytorch"]
            results = compare(peers, CASES[name], Settings(threads), "training", 3, 0.5)
            yield {"network": name, "threads": threads, **timings(results, peers[1:])}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=CASES, default=["convnet", "vgg"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, available_cores()])
    options = parser.parse_args()
    publish(machine(), rows(options.networks, options.threads), None)
