"""Holds Convolt to PyTorch in float64: random networks, layers, and 20 steps of each optimizer.

    python -m benchmarks.agreement [--networks 40] [--seed 0] [--device cpu] [--pretrained PHOTO...]

An error is the largest difference in an array, relative to the array's largest value.
Muon is left out, because PyTorch computes its version in bfloat16.
`--pretrained` needs timm and transformers.
"""

from __future__ import annotations

import argparse
import random
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, optim
from torch.nn import functional

import convolt
from benchmarks.layer_agreement import comparisons
from benchmarks.peers.torch_layers import TorchTranslation, channels_last, to_convolt
from benchmarks.random_networks import CLASSES, random_layers
from convolt import Model, nn
from convolt.zoo import PRETRAINED

TOLERANCE = 1e-3
STEPS = 20

LOSSES: list[tuple[nn.Loss, Callable[[Tensor, Tensor], Tensor]]] = [
    (nn.CrossEntropy(), functional.cross_entropy),
    (nn.CrossEntropy(label_smoothing=0.1), partial(functional.cross_entropy, label_smoothing=0.1)),
    (nn.Hinge(), functional.multi_margin_loss),
    (nn.MeanSquaredError(), functional.mse_loss),
    (nn.BinaryCrossEntropy(), functional.binary_cross_entropy_with_logits),
]
OPTIMIZERS: list[tuple[type[nn.Optimizer], Any, dict[str, Any]]] = [
    (nn.SGD, optim.SGD, {"lr": 0.05}),
    (nn.SGD, optim.SGD, {"lr": 0.01, "momentum": 0.9, "weight_decay": 0.01}),
    (nn.SGD, optim.SGD, {"lr": 0.01, "momentum": 0.9, "nesterov": True}),
    (nn.Adam, optim.Adam, {"weight_decay": 0.01}),
    (nn.AdamW, optim.AdamW, {}),
    (nn.RMSProp, optim.RMSprop, {"lr": 0.001, "momentum": 0.5}),
    (nn.AdaGrad, optim.Adagrad, {}),
    (nn.AdaDelta, optim.Adadelta, {}),
]


def twin(model: Model) -> TorchTranslation:
    peer = TorchTranslation(model.layers, model.input_shape)
    peer.module.double()
    peer.load(model.weights)
    return peer


def peer_output(peer: TorchTranslation, x: Any, training: bool) -> Tensor:
    return channels_last(peer.module.train(training)(torch.tensor(x).double().movedim(-1, 1)))


def error(found: Mapping[str, Any], expected: Mapping[str, Tensor]) -> float:
    """Arrays that are all but zero, as a bias's gradient before a batch norm, get a floor."""
    arrays = {name: tensor.detach().numpy() for name, tensor in expected.items()}
    floor = 0.01 * max(abs(array).max() for array in arrays.values())
    errors = [abs(found[k] - x).max() / max(abs(x).max(), floor) for k, x in arrays.items()]
    return float(np.max(errors))


def network_errors(seed: int, device: str) -> Iterator[tuple[str, float]]:
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    shape = (rng.randint(7, 24), rng.randint(7, 24), rng.choice([1, 3, 17]))
    loss, peer_loss = rng.choice(LOSSES)
    model = Model(random_layers(rng, shape), shape, loss=loss, seed=seed, device=device)
    vectors = {name: weight for name, weight in model.weights.items() if weight.ndim == 1}
    model.set_weights({name: w + numbers.uniform(0, 0.3, w.shape) for name, w in vectors.items()})
    peer = twin(model)

    x = numbers.normal(size=(rng.choice([4, 9, 16]), *shape)).astype(np.float32)
    for mode, training in (("inference", False), ("training", True)):
        output = peer_output(peer, x, training)
        yield f"{mode} output", error({"": model(x, training=training)}, {"": output})
    labelled = isinstance(loss, nn.ClassLoss)
    y = numbers.integers(CLASSES, size=len(x)) if labelled else numbers.random((len(x), CLASSES))
    expected = peer_loss(output, torch.tensor(y))
    expected.backward()
    value, gradients = model.gradients(x, y)
    yield "loss", error({"": value}, {"": expected})
    parameters = {name: w for name, w in peer.weights.items() if w.requires_grad}
    yield (
        "gradients",
        error(gradients, {name: to_convolt(w.grad) for name, w in parameters.items()}),
    )


def optimizer_errors(seed: int, device: str) -> Iterator[tuple[str, float]]:
    """The error in how far the weights have moved, which is stricter than that in the weights."""
    numbers = np.random.default_rng(seed)
    x = numbers.normal(size=(16, 9, 9, 3)).astype(np.float32)
    y = numbers.integers(CLASSES, size=len(x))
    layers = [nn.Conv(6, 3, bias=False), nn.BatchNorm(activation="tanh"), nn.AvgPool(2)]
    for ours, theirs, settings in OPTIMIZERS:
        model = Model([*layers, nn.Dense(CLASSES)], x.shape[1:], seed=seed, device=device)
        start, peer = {name: np.array(w) for name, w in model.weights.items()}, twin(model)
        model.fit(x, y, epochs=STEPS, batch_size=len(x), optimizer=ours(**settings), progress=False)
        optimizer = theirs(peer.module.parameters(), **settings)
        for _ in range(STEPS):
            optimizer.zero_grad()
            functional.cross_entropy(peer_output(peer, x, True), torch.tensor(y)).backward()
            optimizer.step()
        moved = {
            name: to_convolt(weight) - torch.tensor(start[name])
            for name, weight in peer.weights.items()
            if weight.requires_grad
        }
        yield str(ours(**settings)), error({k: model.weights[k] - start[k] for k in moved}, moved)


def pretrained_errors(photos: list[str], device: str) -> Iterator[tuple[str, float]]:
    import timm
    from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
    from transformers import AutoModel

    for name, release in PRETRAINED.items():
        model = convolt.pretrained(name, device=device)
        pixels = model.inputs(photos)
        x = torch.tensor((pixels / 255 - IMAGENET_DEFAULT_MEAN) / IMAGENET_DEFAULT_STD)
        if not release.repository.startswith("timm/"):
            peer = AutoModel.from_pretrained(release.repository, use_kernels=False)
            expected = peer.double().eval()(x.movedim(-1, 1)).pooler_output
        else:
            peer = timm.create_model(release.repository.removeprefix("timm/"), pretrained=True)
            expected = peer.double().eval()(x.movedim(-1, 1))
        yield name, error({"": model(pixels)}, {"": expected})


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare Convolt with PyTorch in float64.")
    parser.add_argument("--networks", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--pretrained", nargs="+", metavar="PHOTO", help="also the published weights"
    )
    options = parser.parse_args()

    errors = []

    def report(title: str, results: Iterator[tuple[str, float]], separator: str) -> None:
        found = dict(results)
        errors.extend(found.values())
        print(title, *(f"{name} {value:.1e}" for name, value in found.items()), sep=separator)

    for seed in range(options.seed, options.seed + options.networks):
        report(f"network {seed}", network_errors(seed, options.device), "   ")
    pairs = comparisons(options.seed, options.device)
    report("layers", ((name, error(*results)) for name, *results in pairs), "\n  ")
    report(f"after {STEPS} steps", optimizer_errors(options.seed, options.device), "\n  ")
    if options.pretrained:
        report("logits", pretrained_errors(options.pretrained, options.device), "\n  ")
    worst = np.max(errors)
    print(f"largest error {worst:.1e}; the tolerance is {TOLERANCE:.0e}")
    raise SystemExit(0 if worst <= TOLERANCE else 1)


if __name__ == "__main__":
    main()
