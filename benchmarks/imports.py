"""Imports other libraries' architectures through ONNX, checks them, and times them against peers.

agreement  the largest difference from ONNX Runtime, as a share of its largest output
inference  `model(x)` in float32 and mixed, against ONNX Runtime and OpenVINO in float32
training   a step of AdamW against PyTorch's, both with batch norms on their stored statistics

Files and finished rows are kept in FOLDER, so the same command goes on where it was stopped.
Exporting needs timm, torchvision, onnxscript, keras, tensorflow and tf2onnx.
"""

from __future__ import annotations

import argparse
import json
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
from benchmarks.architectures import SIDE, Foreign
from benchmarks.tables import Row, machine, publish
from convolt.machine import available_cores

_PRECISIONS = "float32", "mixed"
_SETS = {
    "thirty": architectures.THIRTY,
    "swapped": architectures.SWAPPED,
    "fresh": architectures.FRESH,
}
_STEPS = 2
_SPINNING_SECONDS = 0.25


def agreement(network: Foreign, path: Path, options: argparse.Namespace) -> Row:
    x, model = _pictures(2), convolt.load(path, threads=options.threads, task="regression")
    session = _onnx_runtime(path, options)
    wanted = session.run(None, _feed(network, session, x))[0]
    wanted = (
        np.moveaxis(wanted, 1, -1) if wanted.ndim == 4 and network.library != "keras" else wanted
    )
    error = abs(model(x) - wanted).max() / abs(wanted).max()
    return {"layers": len(model.layers), "error": f"{error:.1e}"}


def inference(network: Foreign, path: Path, options: argparse.Namespace) -> Row:
    import openvino

    x, model = _pictures(options.batch), convolt.load(path)
    session, fixed = _onnx_runtime(path, options), openvino.Core().read_model(path)
    feed = _feed(network, session, x)
    fixed.reshape([*next(iter(feed.values())).shape])
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": options.threads}
    request = openvino.compile_model(fixed, "CPU", settings).create_infer_request()
    peers = {
        "onnxruntime": lambda: session.run(None, feed),
        "openvino": lambda: request.infer(feed, share_inputs=True),
    }
    return _compared(model, lambda own: own(x), peers, options)


def training(network: Foreign, path: Path, options: argparse.Namespace) -> Row:
    import torch

    x, model = _pictures(options.batch * _STEPS), convolt.load(path)
    y = np.zeros((len(x), *model.output_shape[:-1]), int)
    if norms := [
        node.name for node in model.architecture.nodes if type(node.layer) is convolt.BatchNorm
    ]:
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
    own = {
        name: model.to("cpu", threads=options.threads, precision=name)
        for name in options.precisions
    }
    actions = {name: lambda one=one: work(one) for name, one in own.items()} | dict(peers)
    clock = time.process_time if options.threads == 1 else time.perf_counter
    seconds: dict[str, list[float]] = {name: [] for name in actions}
    for _ in range(options.turns + 1):  # The first turn compiles.
        for name, action in actions.items():
            time.sleep(_SPINNING_SECONDS)
            start, calls = clock(), 0
            while not calls or clock() - start < options.seconds:
                action()
                calls += 1
            seconds[name].append((clock() - start) / calls / steps)
    times = {name: 1000 * statistics.median(each[1:]) for name, each in seconds.items()}
    ratios = {f"{name} ratio": min(times[peer] for peer in peers) / times[name] for name in own}
    return {f"{name} ms": each for name, each in times.items()} | ratios


def _pictures(count: int) -> Any:
    return np.random.default_rng(0).random((count, SIDE, SIDE, 3), np.float32)


def _feed(network: Foreign, session: Any, x: Any) -> dict[str, Any]:
    pictures = x if network.library == "keras" else np.moveaxis(x, -1, 1).copy()
    return {session.get_inputs()[0].name: pictures}


def _onnx_runtime(path: Path, options: argparse.Namespace) -> Any:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    return onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])


def _rows(options: argparse.Namespace, done: dict[str, Row]) -> Iterator[Row]:
    """Each network gets a new process, which gives back all its memory and threads."""
    for network in _SETS[options.set]:
        name, path = str(network), options.folder / f"{network}.onnx"
        wanted = not options.only or network.name in options.only
        if name not in done and wanted and (options.task, network.library) != ("training", "keras"):
            with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
                if not path.exists():
                    pool.submit(architectures.export, network, path).result()
                row = pool.submit(_TASKS[options.task], network, path, options).result()
            done[name] = {"network": name, **row}
        if name in done:
            yield done[name]


_TASKS = {"agreement": agreement, "inference": inference, "training": training}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("task", choices=_TASKS)
    add("folder", type=Path, metavar="FOLDER")
    add("--set", choices=_SETS, default="thirty")
    add("--only", nargs="+", metavar="NAME", help="just these networks")
    add("--precisions", nargs="+", choices=_PRECISIONS, default=_PRECISIONS)
    add("--batch", type=int, default=8)
    add("--threads", type=int, default=available_cores())
    add("--turns", type=int, default=3, help="the median of this many is printed")
    add("--seconds", type=float, default=0.3, help="the least length of a turn")
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    settings = options.task, options.set, f"{options.threads}x{options.batch}", *options.precisions
    results = options.folder / f"{'-'.join(settings)}.json"
    earlier = json.loads(results.read_text())["rows"] if results.exists() else []
    done = {row["network"]: row for row in earlier}
    publish(
        {"task": options.task, **machine(), "threads": options.threads},
        _rows(options, done),
        results,
    )
    for column in (x for x in next(iter(done.values()), ()) if x.endswith("ratio")):
        ratios = [row[column] for row in done.values()]
        print(f"\n{column}: median {statistics.median(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
