"""How far each precision's gradients lie from float64, beside PyTorch's, on real photos.

    python -m benchmarks.precision FOLDER

The error is the length of the difference over that of the true gradient: for all weights
together, and for the kernel where it is largest.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import convolt
from benchmarks.cases import CASES, Array, Case
from benchmarks.peers.torch_layers import TorchTranslation, to_convolt
from benchmarks.tables import Row, machine, publish
from convolt.zoo import PRETRAINED

NETWORKS = ["vgg", "resnet9", "resnet18", "resnet50", "mobilenetv3_large_100", "efficientnet_b0"]
BATCH = 16


def by_pytorch(
    case: Case, weights: dict[str, Array], x: Array, y: Array, dtype: torch.dtype
) -> dict[str, Array]:
    twin, stored = (
        TorchTranslation(case.layers, case.input_shape),
        torch.promote_types(dtype, torch.float32),
    )
    twin.module.to(stored)
    twin.load(weights)
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        scores = twin.module(torch.tensor(x, dtype=stored).movedim(-1, 1))
    torch.nn.functional.cross_entropy(scores.to(stored), torch.tensor(y)).backward()
    trained = {name: x for name, x in twin.weights.items() if x.grad is not None}
    return {name: to_convolt(x.grad).numpy() for name, x in trained.items()}


def errors(found: dict[str, Array], true: dict[str, Array]) -> str:
    squares = {name: [np.sum((found[name] - x) ** 2), np.sum(x**2)] for name, x in true.items()}
    whole = np.sqrt(np.divide(*np.sum(list(squares.values()), axis=0)))
    worst = max(np.sqrt(a / b) for name, (a, b) in squares.items() if b and name.endswith("kernel"))
    return f"{whole:.1e}, {worst:.1e}"


def table(photos: list[Path], networks: list[str]) -> Iterator[Row]:
    for name in networks:
        case = CASES[name]
        # Dropout would draw other numbers in each library.
        layers = [x for x in case.layers if not isinstance(x, convolt.Dropout)]
        case = Case(name, layers, case.input_shape, BATCH)
        weights = dict((convolt.pretrained(name) if name in PRETRAINED else case.model()).weights)
        sized = [Image.open(x).convert("RGB").resize(case.input_shape[:2]) for x in photos]
        x, y = (np.float32(sized) / 255 - 0.45) / 0.226, np.arange(BATCH) % 10
        true = by_pytorch(case, weights, x, y, torch.float64)
        row: Row = {"network": name}
        for precision, dtype in ("mixed", torch.bfloat16), ("float32", torch.float32):
            model = case.model(precision=precision)
            model.set_weights(weights)
            row[precision] = errors(model.gradients(x, y)[1], true)
            row[f"PyTorch {str(dtype)[6:]}"] = errors(by_pytorch(case, weights, x, y, dtype), true)
        yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="with JPEG files at any depth")
    parser.add_argument("--networks", nargs="+", choices=CASES, default=NETWORKS)
    options = parser.parse_args()
    paths = sorted(options.folder.rglob("*.jpg"))
    publish(machine(), table(paths[:: len(paths) // BATCH][:BATCH], options.networks), None)
