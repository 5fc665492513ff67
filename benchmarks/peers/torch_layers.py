"""A model as the PyTorch modules that a careful user would write."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.peers.translation import Translation
from convolt import nn
from convolt.graph import Window
from convolt.nn.tracing import TracedLayer

_ACTIVATIONS = {
    "identity": torch.nn.Identity,
    "relu": torch.nn.ReLU,
    "relu6": torch.nn.ReLU6,
    "leaky_relu": torch.nn.LeakyReLU,
    "sigmoid": torch.nn.Sigmoid,
    "tanh": torch.nn.Tanh,
    "elu": torch.nn.ELU,
    "softplus": torch.nn.Softplus,
    "gelu": torch.nn.GELU,
    "silu": torch.nn.SiLU,
    "hard_swish": torch.nn.Hardswish,
    "hard_sigmoid": torch.nn.Hardsigmoid,
}


class Function(torch.nn.Module):
    """`function(x, *results)`, with the result of each path on `x`."""

    def __init__(self, function: Callable[..., Tensor], *paths: torch.nn.Module) -> None:
        super().__init__()
        self.function = function
        self.paths = torch.nn.ModuleList(paths)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, *[path(x) for path in self.paths])


def channels_last(x: Tensor) -> Tensor:
    return x.movedim(1, -1)


def _flatten(x: Tensor) -> Tensor:
    return channels_last(x).flatten(1)


class TorchTranslation(Translation):
    """`module` takes and gives channels first. `weights` has its tensors by Convolt's names."""

    def __init__(self, layers: Sequence[nn.Layer], input_shape: Sequence[int]) -> None:
        super().__init__(layers, input_shape)
        self._owners: dict[str, tuple[torch.nn.Module, str]] = {}
        self.module = self.network()

    @property
    def weights(self) -> dict[str, Tensor]:
        return {name: getattr(*owner) for name, owner in self._owners.items()}

    def load(self, weights: Any) -> None:
        with torch.no_grad():
            for name, tensor in self.weights.items():
                to_convolt(tensor).copy_(torch.tensor(weights[name]))

    def sequence(self, modules: list[Any]) -> Any:
        return torch.nn.Sequential(*modules)

    def merge(self, how: str, paths: list[Any]) -> Any:
        if how == "add":
            return Function(lambda x, body, shortcut: body + shortcut, *paths)
        return Function(lambda x, *branches: torch.cat(branches, 1), *paths)

    def squeeze_excite(self, traced: TracedLayer, gate: Any) -> Any:
        gates = self.sequence([Function(lambda x: x.mean((2, 3))), gate])
        return Function(lambda x, gates: x * gates[..., None, None], gates)

    def activation(self, name: Any) -> Any:
        return _ACTIVATIONS[name]()

    def sliding(self, traced: TracedLayer, window: Window) -> Any:
        layer = traced.layer
        (top, bottom), (left, right) = window.padding
        # PyTorch's layers pad both sides alike, and its pools by half a window at most.
        pool_can = 2 * top <= window.size[0] and 2 * left <= window.size[1]
        built_in = (top, left) == (bottom, right) and (isinstance(layer, nn.Conv) or pool_can)
        geometry = (window.size, window.stride, (top, left) if built_in else 0)
        if isinstance(layer, nn.Conv):
            channels = (traced.input.shape[-1], layer.filters)
            module = torch.nn.Conv2d(
                *channels, *geometry, window.dilation, layer.groups, layer.bias
            )
            self._own(traced, module, kernel="weight", bias="bias")
        elif isinstance(layer, nn.MaxPool):
            module = torch.nn.MaxPool2d(*geometry)
        else:
            module = torch.nn.AvgPool2d(*geometry)
        if not built_in:
            fill = -torch.inf if isinstance(layer, nn.MaxPool) else 0.0
            pad = torch.nn.ConstantPad2d((left, right, top, bottom), fill)
            module = self.sequence([pad, module])
        if isinstance(layer, nn.AvgPool) and layer.padding == "same":
            inside = self.sequence([Function(lambda x: torch.ones_like(x[:1, :1])), module])
            return Function(lambda x, average, inside: average / inside, module, inside)
        return module

    def plain(self, traced: TracedLayer) -> Any:
        match layer := traced.layer:
            case nn.Dense():
                module = torch.nn.Linear(traced.input.size, layer.units, layer.bias)
                self._own(traced, module, kernel="weight", bias="bias")
                return self.sequence([Function(_flatten), module])
            case nn.BatchNorm():
                kind = torch.nn.BatchNorm2d if traced.input.ndim == 4 else torch.nn.BatchNorm1d
                module = kind(traced.input.shape[-1], layer.eps, 1 - layer.momentum)
                self._own(traced, module, scale="weight", offset="bias")
                self._own(traced, module, mean="running_mean", variance="running_var")
                return module
            case nn.GlobalMaxPool():
                return self.sequence(
                    [torch.nn.MaxPool2d(traced.input.shape[1:3]), Function(_flatten)]
                )
            case nn.GlobalAvgPool():
                return self.sequence([torch.nn.AdaptiveAvgPool2d(1), Function(_flatten)])
            case nn.Flatten():
                return Function(_flatten)
            case nn.Dropout():
                return torch.nn.Dropout(layer.rate)
            case nn.Scale():
                return Function(partial(torch.mul, other=layer.factor))
        raise ValueError(f"{layer} has no translation")

    def _own(self, traced: TracedLayer, module: torch.nn.Module, **attributes: str) -> None:
        for name, attribute in attributes.items():
            if getattr(module, attribute) is not None:
                self._owners[f"{traced.name}.{name}"] = module, attribute


def to_convolt(tensor: Tensor) -> Tensor:
    """A view of a weight, or of its gradient, with the axes in Convolt's order."""
    return tensor.permute(2, 3, 1, 0) if tensor.ndim == 4 else tensor.t()
