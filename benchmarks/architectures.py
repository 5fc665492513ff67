"""Other libraries' architectures as ONNX files, with random weights that keep signals in range."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SIDE = 224


class Foreign(NamedTuple):
    library: str
    name: str
    exporter: str
    """"dynamo" or "torchscript" for PyTorch; "keras"."""
    opset: int = 18

    def __str__(self) -> str:
        return f"{self.name}-{self.exporter}"


THIRTY = [
    Foreign("timm", "resnet18", "dynamo"),
    Foreign("timm", "mobilenetv3_large_100", "torchscript", 11),
    Foreign("timm", "tf_efficientnet_b0", "torchscript", 13),
    Foreign("timm", "convnext_atto", "dynamo", 20),
    Foreign("timm", "convnextv2_atto", "torchscript", 13),
    Foreign("timm", "regnety_004", "dynamo"),
    Foreign("timm", "ghostnet_100", "dynamo"),
    Foreign("timm", "mixnet_s", "torchscript", 17),
    Foreign("timm", "resnest14d", "torchscript", 12),
    Foreign("timm", "res2net50_48w_2s", "torchscript", 17),
    Foreign("timm", "repvgg_a0", "dynamo"),
    Foreign("timm", "cs3darknet_m", "torchscript", 17),
    Foreign("timm", "resnet50_gn", "torchscript", 17),
    Foreign("timm", "eca_nfnet_l0", "torchscript", 17),
    Foreign("timm", "poolformer_s12", "dynamo"),
    Foreign("timm", "mobilevit_xxs", "torchscript", 17),
    Foreign("timm", "dla34", "dynamo"),
    Foreign("torchvision", "alexnet", "dynamo"),
    Foreign("torchvision", "squeezenet1_1", "torchscript", 11),
    Foreign("torchvision", "googlenet", "dynamo"),
    Foreign("torchvision", "densenet121", "torchscript", 17),
    Foreign("torchvision", "shufflenet_v2_x1_0", "torchscript", 17),
    Foreign("torchvision", "resnext50_32x4d", "torchscript", 17),
    Foreign("torchvision", "lraspp_mobilenet_v3_large", "dynamo"),
    Foreign("torchvision", "deeplabv3_mobilenet_v3_large", "torchscript", 11),
    Foreign("keras", "MobileNetV2", "keras"),
    Foreign("keras", "Xception", "keras"),
    Foreign("keras", "InceptionV3", "keras"),
    Foreign("keras", "NASNetMobile", "keras"),
    Foreign("keras", "ResNet50V2", "keras"),
]
FRESH = [  # These were first tried when the importer was finished.
    Foreign("timm", "skresnet18", "torchscript", 13),
    Foreign("timm", "lambda_resnet26t", "torchscript", 17),
    Foreign("timm", "dpn68", "torchscript", 11),
    Foreign("timm", "focalnet_tiny_srf", "dynamo"),
    Foreign("timm", "repvit_m0_9", "dynamo", 20),
    Foreign("timm", "gcresnext26ts", "torchscript", 17),
    Foreign("timm", "ese_vovnet19b_dw", "dynamo"),
    Foreign("timm", "levit_128s", "torchscript", 14),
    Foreign("torchvision", "swin_t", "torchscript", 17),
    Foreign("keras", "EfficientNetV2B0", "keras"),
]
SETS = {"thirty": THIRTY, "fresh": FRESH}


def torch_module(network: Foreign) -> Any:
    import timm
    import torch
    import torchvision

    torch.manual_seed(0)
    if network.library == "timm":
        module = timm.create_model(network.name)
    elif network.name in torchvision.models.list_models(torchvision.models.segmentation):
        module = torchvision.models.get_model(network.name, weights_backbone=None)
        module.register_forward_hook(lambda _, __, outputs: outputs["out"])
    else:
        plain = {"aux_logits": False, "init_weights": False} if network.name == "googlenet" else {}
        module = torchvision.models.get_model(network.name, **plain)
    with torch.no_grad():  # Many scales start at zero, which would hide whole branches.
        for name, weight in module.named_parameters():
            if weight.squeeze().ndim <= 1:
                weight.uniform_(*((-0.2, 0.2) if name.endswith("bias") else (0.3, 1)))
        for layer in module.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = None
        module.train()(torch.rand(4, 3, SIDE, SIDE))
    return module.eval()


def export(network: Foreign, path: Path) -> None:
    if network.library == "keras":
        _keras_model(network.name).export(str(path), format="onnx", verbose=False)
        return
    import torch

    if network.exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": ({0: "batch"},), "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": {"x": {0: "batch"}}}
    module, example = torch_module(network), (torch.rand(2, 3, SIDE, SIDE),)
    torch.onnx.export(
        module, example, path, input_names=["x"], opset_version=network.opset, **options
    )


def _keras_model(name: str) -> Any:
    import keras

    keras.utils.set_random_seed(0)
    # Else the exporter leaves unused inputs behind, which ONNX Runtime wants to be given.
    plain = {"include_preprocessing": False} if name.startswith("EfficientNetV2") else {}
    model = getattr(keras.applications, name)(weights=None, input_shape=(SIDE, SIDE, 3), **plain)
    rng = np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.beta.assign(rng.uniform(-0.2, 0.2, layer.beta.shape))
            if layer.scale:
                layer.gamma.assign(rng.uniform(0.3, 1, layer.gamma.shape))
    model(rng.random((4, SIDE, SIDE, 3), np.float32), training=True)
    return model
