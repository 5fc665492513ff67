"""Layers, activations, losses, optimizers and schedules. Each only builds graph."""

from convolt.nn.activations import ACTIVATIONS, activate, register_activation
from convolt.nn.architecture import Architecture
from convolt.nn.batch_norm import BatchNorm
from convolt.nn.blocks import Block, Concat, Residual, SqueezeExcite
from convolt.nn.inputs import Normalization, unit_pixels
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
    Scale,
)
from convolt.nn.losses import (
    BinaryCrossEntropy,
    ClassLoss,
    CrossEntropy,
    Hinge,
    Loss,
    MeanSquaredError,
    as_loss,
    log_softmax,
    softmax,
)
from convolt.nn.merging import Add, Concatenate, Multiply
from convolt.nn.optimizer import STATE_PREFIX, Optimizer, Step
from convolt.nn.optimizers import SGD, AdaDelta, AdaGrad, Adam, AdamW, Muon, RMSProp, as_optimizer
from convolt.nn.registry import describe, restore
from convolt.nn.schedules import Constant, Cosine, LinearDecay, OneCycle, Schedule, StepDecay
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
    "AvgPool",
    "BatchNorm",
    "BinaryCrossEntropy",
    "Block",
    "ClassLoss",
    "Concat",
    "Concatenate",
    "Constant",
    "Conv",
    "Cosine",
    "CrossEntropy",
    "Dense",
    "Dropout",
    "Flatten",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "Hinge",
    "Input",
    "Layer",
    "LinearDecay",
    "Loss",
    "MaxPool",
    "MeanSquaredError",
    "Merge",
    "Multiply",
    "Muon",
    "Normalization",
    "OneCycle",
    "Optimizer",
    "RMSProp",
    "Residual",
    "Scale",
    "Schedule",
    "Scope",
    "SqueezeExcite",
    "Step",
    "StepDecay",
    "Trace",
    "TracedLayer",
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
