"""Layers, activations, losses, optimizers and schedules. Each only builds graph."""

from convolt.nn import arithmetic, arranging, folded  # noqa: F401  (model files may name their layers)
from convolt.nn.activations import ACTIVATIONS, activate, register_activation
from convolt.nn.architecture import Architecture
from convolt.nn.attention import Attention, ClassToken, LayerScale, Patches
from convolt.nn.batch_norm import BatchNorm
from convolt.nn.blocks import Block, Concat, Residual, SqueezeExcite
from convolt.nn.inputs import Normalization, UnknownNormalization, unit_pixels
from convolt.nn.layers import (
    Activation,
    AvgPool,
    Conv,
    Dense,
    Dropout,
    Flatten,
    GlobalAvgPool,
    GlobalMaxPool,
    MaxPool,
    NoHead,
    Scale,
)
from convolt.nn.loss_names import as_loss
from convolt.nn.losses import (
    BinaryCrossEntropy,
    ClassLoss,
    CrossEntropy,
    Hinge,
    Loss,
    MeanSquaredError,
    log_softmax,
    softmax,
)
from convolt.nn.merging import Add, Concatenate, Multiply
from convolt.nn.normalization import GroupNorm, LayerNorm
from convolt.nn.optimizer import STATE_PREFIX, Optimizer, Step
from convolt.nn.optimizers import SGD, AdaDelta, AdaGrad, Adam, AdamW, Muon, RMSProp, as_optimizer
from convolt.nn.pixel_losses import Dice, PixelCrossEntropy, PixelLoss
from convolt.nn.registry import describe, restore
from convolt.nn.schedules import Constant, Cosine, LinearDecay, OneCycle, Schedule, StepDecay
from convolt.nn.summaries import Resize, StatisticsPool
from convolt.nn.symbols import Input
from convolt.nn.tracing import (
    SETTLED,
    Layer,
    Merge,
    Scope,
    Trace,
    TracedLayer,
    Weight,
    checked_layers,
    is_within,
    trace,
)
from convolt.nn.upsampling import ConvTranspose, Upsample

__all__ = [
    "ACTIVATIONS",
    "SETTLED",
    "SGD",
    "STATE_PREFIX",
    "Activation",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Add",
    "Architecture",
    "Attention",
    "AvgPool",
    "BatchNorm",
    "BinaryCrossEntropy",
    "Block",
    "ClassLoss",
    "ClassToken",
    "Concat",
    "Concatenate",
    "Constant",
    "Conv",
    "ConvTranspose",
    "Cosine",
    "CrossEntropy",
    "Dense",
    "Dice",
    "Dropout",
    "Flatten",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "Hinge",
    "Input",
    "Layer",
    "LayerNorm",
    "LayerScale",
    "LinearDecay",
    "Loss",
    "MaxPool",
    "MeanSquaredError",
    "Merge",
    "Multiply",
    "Muon",
    "NoHead",
    "Normalization",
    "OneCycle",
    "Optimizer",
    "Patches",
    "PixelCrossEntropy",
    "PixelLoss",
    "RMSProp",
    "Residual",
    "Resize",
    "Scale",
    "Schedule",
    "Scope",
    "SqueezeExcite",
    "StatisticsPool",
    "Step",
    "StepDecay",
    "Trace",
    "TracedLayer",
    "UnknownNormalization",
    "Upsample",
    "Weight",
    "activate",
    "as_loss",
    "as_optimizer",
    "checked_layers",
    "describe",
    "is_within",
    "log_softmax",
    "register_activation",
    "restore",
    "softmax",
    "trace",
    "unit_pixels",
]
