"""For `benchmarks.agreement`: the layers and losses of transformers and U-Nets, one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from convolt import Model, nn

SHAPE = 7, 10, 12
_CLASS_WEIGHTS = np.linspace(0.5, 2, SHAPE[2])


def _transposed(x: Tensor, kernel: Tensor, bias: Tensor, **settings: object) -> Tensor:
    return functional.conv_transpose2d(x, kernel.permute(3, 2, 0, 1), bias, **settings)


def _layer_norm(x: Tensor, *weights: Tensor) -> Tensor:
    return functional.layer_norm(x.movedim(1, -1), SHAPE[2:], *weights).movedim(-1, 1)


def _attention(x: Tensor, *weights: Tensor) -> Tensor:
    kernels, biases = [kernel.T for kernel in weights[::2]], weights[1::2]
    module = torch.nn.MultiheadAttention(SHAPE[2], 3, batch_first=True)
    names = "in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias"
    values = torch.cat(kernels[:3]), torch.cat(biases[:3]), kernels[3], biases[3]
    parameters, tokens = dict(zip(names, values, strict=True)), x.flatten(2).mT
    return torch.func.functional_call(module, parameters, (tokens,) * 3)[0].mT.reshape(x.shape)


TWINS: list[tuple[nn.Layer, Callable[..., Tensor]]] = [
    (nn.ConvTranspose(5, 2, stride=2), partial(_transposed, stride=2)),
    (nn.ConvTranspose(5, 4, stride=2), partial(_transposed, stride=2, padding=1)),
    (
        nn.ConvTranspose(6, 3, stride=3, padding=1, output_padding=2, dilation=2, groups=3),
        partial(_transposed, stride=3, padding=1, output_padding=2, dilation=2, groups=3),
    ),
    *(
        (nn.Upsample((2, 3), mode), partial(functional.interpolate, scale_factor=(2, 3), mode=mode))
        for mode in ("nearest", "bilinear", "bicubic")
    ),
    (nn.GroupNorm(3), lambda x, *weights: functional.group_norm(x, 3, *weights)),
    (nn.LayerNorm(), _layer_norm),
    (nn.Attention(3), _attention),
]
"""Each layer, and its function of pictures with channels first and of its weights."""


def comparisons(seed: int, device: str) -> Iterator[tuple[str, dict, dict[str, Tensor]]]:
    """For each layer: Convolt's outputs, pixel loss and gradients, and then PyTorch's."""
    random = np.random.default_rng(seed)
    loss = nn.PixelCrossEntropy(label_smoothing=0.1, class_weights=_CLASS_WEIGHTS)
    for layer, twin in TWINS:
        layers = [nn.LayerScale(), layer, nn.Conv(SHAPE[2], 1, bias=False)]
        model = Model(layers, SHAPE, loss=loss, device=device)
        model.set_weights({k: w + random.normal(0, 0.2, w.shape) for k, w in model.weights.items()})
        x = random.normal(size=(5, *SHAPE)).astype(np.float32)
        masks = random.choice([*range(SHAPE[2]), 255], (5, *model.output_shape[:2]))
        value, gradients = model.gradients(x, masks.astype(np.uint8))

        weights = {k: torch.tensor(w).double().requires_grad_() for k, w in model.weights.items()}
        scale, *own, head = weights.values()
        outputs = twin((torch.tensor(x) * scale).movedim(-1, 1), *own).movedim(1, -1) @ head[0, 0]
        expected = functional.cross_entropy(
            outputs.movedim(-1, 1),
            torch.tensor(masks),
            torch.tensor(_CLASS_WEIGHTS),
            ignore_index=255,
            label_smoothing=0.1,
        )
        expected.backward()
        yield (
            str(layer),
            {"outputs": model(x), "loss": value, **gradients},
            {"outputs": outputs, "loss": expected, **{k: w.grad for k, w in weights.items()}},
        )
