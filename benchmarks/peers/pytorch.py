"""PyTorch at its best: channels last, fused AdamW, no data loader, and timm's own networks."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from benchmarks.cases import Array, Case
from benchmarks.peers import ADAMW_RATE, SGD_RATE, Library, Settings
from benchmarks.peers.torch_layers import TorchTranslation
from benchmarks.peers.torch_unet import UNet
from convolt.zoo import PRETRAINED


def network(case: Case) -> torch.nn.Module:
    if case.name in PRETRAINED:
        import timm

        if case.name == "dinov2_small":
            return timm.create_model("vit_small_patch14_dinov2", img_size=224, num_classes=10)
        return timm.create_model(case.name)
    if case.name == "unet":
        return UNet(classes=2)
    return TorchTranslation(case.layers, case.input_shape).module


class PyTorch(Library):
    def __init__(self, case: Case, settings: Settings, variant: str) -> None:
        super().__init__(case, settings, variant)
        torch.set_num_threads(settings.threads)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = settings.precision == "tf32"
        torch.backends.cuda.matmul.allow_tf32 = settings.precision == "tf32"
        self.device = "cuda" if settings.device == "gpu" else "cpu"
        self.bfloat16 = settings.precision == "bfloat16"
        # Channels last is faster everywhere but on a GPU without its tensor cores.
        plain = self.device == "cuda" and settings.precision == "float32"
        self.layout = torch.contiguous_format if plain else torch.channels_last
        self.module = network(case).to(self.device, memory_format=self.layout)
        self.loss = self._loss
        if variant == "compile":
            cuda_graphs = "reduce-overhead" if self.device == "cuda" else None
            self.loss = torch.compile(self._loss, mode=cuda_graphs)

    def _outputs(self, x: Tensor) -> Tensor:
        x = x.movedim(-1, 1).contiguous(memory_format=self.layout)
        with torch.autocast(self.device, torch.bfloat16, enabled=self.bfloat16):
            return self.module(x if x.is_floating_point() else x / 255).float()

    def _loss(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(self._outputs(x), y)

    def fit(self, x: Array, y: Array, epochs: int) -> None:
        pictures, labels = (torch.from_numpy(array).to(self.device) for array in (x, y))
        if self.settings.plain_sgd:
            optimizer = torch.optim.SGD(self.module.parameters(), SGD_RATE, fused=True)
        else:
            optimizer = torch.optim.AdamW(self.module.parameters(), ADAMW_RATE, fused=True)
        for _ in range(epochs):
            for rows in torch.randperm(len(x), device=self.device).split(self.case.batch):
                optimizer.zero_grad()
                loss = self.loss(pictures.index_select(0, rows), labels[rows])
                loss.backward()
                optimizer.step()
        loss.item()  # Waits for the GPU.

    def predictor(self, x: Array) -> Callable[[], Array]:
        self.module.eval()
        return torch.inference_mode()(lambda: self._outputs(torch.from_numpy(x)).numpy())
