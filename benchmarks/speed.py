"""Times Convolt and its peers on this processor, in turns, and prints a Markdown table.

training   a step of a `fit` of about a second, with a new AdamW
inference  `model(x)`, at batches of 1 and 16
startup    from a new network to the end of its first step, with cold and warm caches
sgd        three epochs of MNIST, one picture a step, compiling included
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.cases import CASES, Array, Case
from benchmarks.contest import compare, contestant
from benchmarks.peers import PEERS, Settings
from benchmarks.tables import Row, machine, publish, timings
from convolt.data import load_dataset
from convolt.machine import available_cores

_DEFAULT_PEERS = {
    "training": ["convolt-mixed", "pytorch"],
    "inference": [
        "convolt-mixed",
        "onnxruntime",
        "onnxruntime-torch",
        "openvino",
        "openvino-torch",
    ],
    "startup": ["pytorch"],
    "sgd": ["pytorch"],
}
_RUNTIMES = [name for name, peer in PEERS.items() if peer.library.startswith("runtimes")]
_TRAINERS = [name for name in list(PEERS)[1:] if name not in _RUNTIMES]


def steps(options: argparse.Namespace, settings: Settings) -> Iterator[Row]:
    """The "% of peak" counts the direct algorithm's work, so Winograd can take it past 100."""
    training = options.task == "training"
    cases = [CASES[name] for name in options.networks]
    if not training:  # Cases that differ only in their batch would be timed twice.
        cases = [case for case in cases if not case.name.startswith("batch-")]
    peers = ["convolt", *options.peers]
    rivals = [peer for peer in options.peers if not PEERS[peer].precision]
    peak = _peak(settings) * settings.threads
    for usual in cases:
        for batch in options.batches or ([usual.batch] if training else [1, 16]):
            case = replace(usual, batch=batch)
            results = compare(peers, case, settings, options.task, options.turns, options.seconds)
            gigaflops = case.flops(training) / results["convolt"].milliseconds / 1e6
            yield {
                "network": case.name,
                "input": "×".join(map(str, case.input_shape)),
                "batch": batch,
                **timings(results, rivals),
                "% of peak": 100 * gigaflops / peak,
                **{f"{peer} MB": results[peer].peak_bytes / 1e6 for peer in peers[:2]},
            }


def startup(options: argparse.Namespace, settings: Settings) -> Iterator[Row]:
    for case in (CASES[name] for name in options.networks):
        x, y = case.data(case.batch, settings.pixels)
        row: Row = {"network": case.name, "import convolt s": _import_seconds()}
        yield row | _first_fits(options.peers, case, settings, x, y, epochs=1)


def sgd(options: argparse.Namespace, settings: Settings) -> Iterator[Row]:
    case, settings = replace(CASES["minimal"], batch=1), replace(settings, plain_sgd=True)
    part = load_dataset(options.mnist, validation=0).train
    x, y = part.pictures[: options.pictures].copy(), part.labels[: options.pictures].astype(int)
    row = _first_fits(options.peers, case, replace(settings, pixels=True), x, y, epochs=3)
    ratios = {f"ratio to {x}": row[f"{x} s"] / row["convolt cold s"] for x in options.peers}
    yield {"pictures": len(x), **row, **ratios}


def _first_fits(
    peers: list[str], case: Case, settings: Settings, x: Array, y: Array, epochs: int
) -> Row:
    """Each in a new process. Convolt goes twice, to fill an empty cache and then to use it."""
    runs = {"convolt cold": "convolt", "convolt warm": "convolt"} | {peer: peer for peer in peers}
    row = {}
    with tempfile.TemporaryDirectory() as cache:
        for name, peer in runs.items():
            with contestant(peer, case, settings, CONVOLT_CACHE=cache) as fresh:
                row[f"{name} s"] = fresh.call("first_fit", x, y, epochs)
    return row


def _import_seconds() -> float:
    code = "import time; t = time.perf_counter(); import convolt; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def _peak(settings: Settings) -> float:
    with contestant("convolt", CASES["minimal"], settings) as fresh:
        return fresh.call("multiply_add_peak")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("task", nargs="?", choices=_DEFAULT_PEERS, default="training")
    add(
        "--networks",
        nargs="+",
        choices=CASES,
        default=list(CASES),
        metavar="NAME",
        help="%(choices)s",
    )
    add("--peers", nargs="*", choices=[*list(PEERS)[1:], "all"], metavar="NAME", help="%(choices)s")
    add("--batches", nargs="+", type=int, metavar="N", help="instead of the usual batch sizes")
    add("--threads", type=int, default=available_cores())
    add("--avx2", action="store_true", help="hold Convolt, PyTorch and OpenVINO to AVX2")
    add("--uint8", action="store_true", help="pictures as pixels, not as float32")
    add("--turns", type=int, default=3, help="the median of this many is printed")
    add("--seconds", type=float, default=1.0, help="the length of a turn")
    add("--mnist", default="mnist", help="sgd: a folder of IDX files, if not the download")
    add("--pictures", type=int, help="sgd: train on only this many")
    add("--json", type=Path, metavar="FILE", help="also write the table here")
    options = parser.parse_args()
    if options.peers == ["all"]:
        options.peers = ["convolt-mixed", *_RUNTIMES] if options.task == "inference" else _TRAINERS
    elif options.peers is None:
        options.peers = _DEFAULT_PEERS[options.task]

    settings = Settings(options.threads, avx2=options.avx2, pixels=options.uint8)
    table = {"startup": startup, "sgd": sgd}.get(options.task, steps)
    heading = {"task": options.task, **machine(), **asdict(settings)}
    publish(heading, table(options, settings), options.json)


if __name__ == "__main__":
    main()
