"""Imports other libraries' architectures through ONNX, checks them, and times them against peers.

agreement  the largest difference from ONNX Runtime, as a share of its largest output
inference  `model(x)` in float32 and mixed, against ONNX Runtime and OpenVINO in float32
training   a step of AdamW against PyTorch's, both with batch norms on their stored statistics

Files and finished rows are kept in FOLDER, so the same command goes on where it was stopped.
Exporting needs timm, torchvision, onnxscript, keras, tensorflow and tf2onnx.
"""

from __future__ import annotations

import argparse
import gc
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import convolt
from benchmarks import architectures
from benchmarks.architectures import SETS, SIDE, Foreign
from benchmarks.contest import ENVIRONMENT
from benchmarks.peers import PEERS, Settings
from benchmarks.peers.runtimes import OnnxRuntime, OpenVino
from benchmarks.tables import Row, machine, publish
from convolt.machine import available_cores

_PRECISIONS = "float32", "mixed"
_STEPS = 2
_SPINNING_SECONDS = 0.1
"""Idle threads spin for a while before they sleep, and would slow the next library."""


def agreement(network: Foreign, path: Path, options: argparse.Namespace) -> Row:
    x = _pictures(2)
    try:
        model = convolt.load(path, threads=options.threads, task="regression")
    except ValueError as error:
        return {"layers": 0, "error": str(error).rpartition(".onnx: ")[2]}
    wanted = _runtime(OnnxRuntime, network, path, x, options)()
    if wanted.ndim == 4 and network.library != "keras":
        wanted = np.moveaxis(wanted, 1, -1)
    error = abs(model(x) - wanted).max() / abs(wanted).max()
    return {"layers": len(model.layers), "error": f"{error:.0e}"}


def inference(network: Foreign, path: Path, options: argparse.Namespace) -> Row:
    x = _pictures(options.batch)
    kinds = {"onnxruntime": OnnxRuntime, "openvino": OpenVino}
    peers = {name: _runtime(kind, network, path, x, options) for name, kind in kinds.items()}
    return _compared(convolt.load(path), lambda own: own(x), peers, options)


def training(network: Foreign, path: Path, options: argparse.Namespace) -> Row:
    import torch

    x, model = _pictures(options.batch * _STEPS), convolt.load(path)
    y = np.zeros((len(x), *model.output_shape[:-1]), int)
    nodes = model.architecture.nodes
    if norms := [node.name for node in nodes if type(node.layer) is convolt.BatchNorm]:
        model.freeze(*norms)
    torch.set_num_threads(options.threads)
    module = architectures.torch_module(network).to(memory_format=torch.channels_last)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.requires_grad_(False)
    optimizer = torch.optim.AdamW(module.parameters(), 1e-6, fused=True)

    def pytorch() -> None:
        for rows in np.arange(len(x)).reshape(_STEPS, -1):
            optimizer.zero_grad()
            outputs = module(torch.from_numpy(x[rows]).movedim(-1, 1))
            torch.nn.functional.cross_entropy(outputs, torch.from_numpy(y[rows])).backward()
            optimizer.step()

    def fit(own: convolt.Model) -> None:
        own.fit(x, y, batch_size=options.batch, optimizer=convolt.AdamW(1e-6), progress=False)

    return _compared(model, fit, {"pytorch": pytorch}, options, _STEPS)


def _compared(
    model: convolt.Model,
    work: Callable[[convolt.Model], object],
    peers: Mapping[str, Callable[[], object]],
    options: argparse.Namespace,
    steps: int = 1,
) -> Row:
    """Median milliseconds, in turns. One thread is timed by processor time, which others spare."""
    own = {x: model.to("cpu", threads=options.threads, precision=x) for x in options.precisions}
    actions = {name: lambda one=one: work(one) for name, one in own.items()} | dict(peers)
    clock = time.process_time if options.threads == 1 else time.perf_counter
    for action in actions.values():  # The first call compiles.
        action()
    seconds: dict[str, list[float]] = {name: [] for name in actions}
    for _ in range(options.turns):
        for name, action in actions.items():
            time.sleep(_SPINNING_SECONDS)
            start, calls = clock(), 0
            while not calls or clock() - start < options.seconds:
                action()
                calls += 1
            seconds[name].append((clock() - start) / calls / steps)
    times = {name: 1000 * statistics.median(each) for name, each in seconds.items()}
    ratios = {f"{name} ratio": min(times[peer] for peer in peers) / times[name] for name in own}
    return {f"{name} ms": each for name, each in times.items()} | ratios


def _pictures(count: int) -> Any:
    return np.random.default_rng(0).random((count, SIDE, SIDE, 3), np.float32)


def _runtime(
    kind: Any, network: Foreign, path: Path, x: Any, options: argparse.Namespace
) -> Callable[[], Any]:
    pictures = x if network.library == "keras" else np.moveaxis(x, -1, 1).copy()
    return kind(None, Settings(options.threads), "").open(path, pictures)


_TASKS = {"agreement": agreement, "inference": inference, "training": training}


def _row(network: Foreign, options: argparse.Namespace) -> Row:
    gc.collect()
    path = options.folder / f"{network}.onnx"
    if not path.exists():
        architectures.export(network, path)
    return {"network": str(network), **_TASKS[options.task](network, path, options)}


def _rows(options: argparse.Namespace, done: dict[str, Row]) -> Iterator[Row]:
    """The work is done in a new process, since the allocator reads its settings at the start."""
    os.environ.update({**ENVIRONMENT, **PEERS["pytorch"].environment})
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for network in SETS[options.set]:
            wanted = not options.only or network.name in options.only
            # PyTorch 2.14.1 corrupts its heap in RepVGG's backward pass, with channels last.
            trains = network.library != "keras" and network.name != "repvgg_a0"
            has_peer = trains or options.task != "training"
            if str(network) not in done and wanted and has_peer:
                done[str(network)] = pool.submit(_row, network, options).result()
            if str(network) in done:
                yield done[str(network)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("task", choices=_TASKS)
    add("folder", type=Path, metavar="FOLDER")
    add("--set", choices=SETS, default="thirty")
    add("--only", nargs="+", metavar="NAME", help="just these networks")
    add("--precisions", nargs="+", choices=_PRECISIONS, default=_PRECISIONS)
    add("--batch", type=int, default=8)
    add("--threads", type=int, default=available_cores())
    add("--turns", type=int, default=3, help="the median of this many is printed")
    add("--seconds", type=float, default=0.25, help="the least length of a turn")
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    settings = options.task, options.set, f"{options.threads}x{options.batch}", *options.precisions
    results = options.folder / f"{'-'.join(settings)}.json"
    earlier = json.loads(results.read_text())["rows"] if results.exists() else []
    done = {row["network"]: row for row in earlier}
    heading = {"task": options.task, **machine(), "threads": options.threads}
    publish(heading, _rows(options, done), results)
    for column in (x for x in next(iter(done.values()), ()) if x.endswith("ratio")):
        ratios = [row[column] for row in done.values()]
        print(f"\n{column}: median {statistics.median(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
