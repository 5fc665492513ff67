"""Times training on a GPU against PyTorch, eager and compiled, at the same precision."""

from __future__ import annotations

import argparse
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from benchmarks.cases import CASES
from benchmarks.contest import contestant, in_turns
from benchmarks.peers import Settings
from benchmarks.tables import Row, machine, publish, timings
from convolt.machine import available_cores

_RIVALS = ["pytorch", "torch.compile"]
_PRECISIONS = ["float32", "tf32", "bfloat16"]
_NETWORKS = ["convnet", "vgg", "resnet9", "resnet18"]


def rows(pairs: Sequence[tuple[str, str]], options: argparse.Namespace) -> Iterator[Row]:
    """A row for each network and precision. All compile at once, and are then timed in turns."""
    with ExitStack() as stack:
        contests = {}
        for name, precision in pairs:
            settings = Settings(available_cores(), options.device, precision, pixels=True)
            contests[name, precision] = {
                peer: stack.enter_context(contestant(peer, CASES[name], settings))
                for peer in ["convolt", *options.rivals]
            }
        everyone = [each for contest in contests.values() for each in contest.values()]
        with ThreadPoolExecutor(len(everyone)) as compiling:
            list(compiling.map(lambda each: each.call("training", 1), everyone))
        for (name, precision), contest in contests.items():
            results = in_turns(contest, "training", options.turns, options.seconds)
            row = {"network": name, "batch": CASES[name].batch, "precision": precision}
            yield row | timings(results, options.rivals)


def table(options: argparse.Namespace) -> Iterator[Row]:
    """A few networks at a time, since every process keeps its share of the GPU's memory."""
    for first in range(0, len(options.networks), options.together):
        names = options.networks[first : first + options.together]
        yield from rows(list(product(names, options.precisions)), options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--networks", nargs="+", choices=CASES, default=_NETWORKS, metavar="NAME")
    add("--precisions", nargs="+", choices=_PRECISIONS, default=_PRECISIONS)
    add("--rivals", nargs="*", choices=_RIVALS, default=_RIVALS)
    add("--together", type=int, default=1, metavar="N", help="how many networks compile at once")
    add("--device", choices=["gpu", "xla"], default="gpu", help="xla tries this out with no GPU")
    add("--turns", type=int, default=3, help="the median of this many is printed")
    add("--seconds", type=float, default=1.0, help="the length of a turn")
    add("--json", type=Path, metavar="FILE", help="also write the table here")
    options = parser.parse_args()
    heading = machine()
    if options.device == "gpu":
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        heading["GPU and driver"] = subprocess.check_output(query, text=True).strip()
    publish(heading, table(options), options.json)


if __name__ == "__main__":
    main()
