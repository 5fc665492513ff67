"""Keras, on the backend that `KERAS_BACKEND` names."""

from __future__ import annotations

from functools import reduce
from typing import Any

import keras
from keras import layers

from benchmarks.cases import Array, Case
from benchmarks.peers import ADAMW_RATE, SGD_RATE, Library, Settings
from benchmarks.peers.translation import Translation
from convolt import nn
from convolt.graph import Window
from convolt.nn.tracing import TracedLayer


class KerasTranslation(Translation):
    """For timing only: the work is the same, but a pool's numeric padding is zeros."""

    def sequence(self, modules: list[Any]) -> Any:
        return lambda x: reduce(lambda x, module: module(x), modules, x)

    def merge(self, how: str, paths: list[Any]) -> Any:
        merging = layers.Add() if how == "add" else layers.Concatenate()
        return lambda x: merging([path(x) for path in paths])

    def squeeze_excite(self, traced: TracedLayer, gate: Any) -> Any:
        return lambda x: x * layers.Reshape((1, 1, -1))(gate(layers.GlobalAveragePooling2D()(x)))

    def activation(self, name: Any) -> Any:
        return layers.Activation(name)

    def sliding(self, traced: TracedLayer, window: Window) -> Any:
        layer, picture = traced.layer, traced.input.shape[1:3]
        same = window == Window.over(picture, window.size, window.stride, window.dilation, "same")
        geometry = (window.size, window.stride, "same" if same else "valid")
        if isinstance(layer, nn.Conv):
            options = {"dilation_rate": window.dilation, "use_bias": layer.bias}
            if layer.groups == layer.filters == traced.input.shape[-1]:
                module = layers.DepthwiseConv2D(*geometry, **options)
            else:
                module = layers.Conv2D(layer.filters, *geometry, groups=layer.groups, **options)
        else:
            kind = layers.MaxPooling2D if isinstance(layer, nn.MaxPool) else layers.AveragePooling2D
            module = kind(*geometry)
        if same or window.padding == ((0, 0), (0, 0)):
            return module
        return self.sequence([layers.ZeroPadding2D(window.padding), module])

    def plain(self, traced: TracedLayer) -> Any:
        match layer := traced.layer:
            case nn.Dense():
                dense = layers.Dense(layer.units, use_bias=layer.bias)
                return self.sequence([layers.Flatten(), dense])
            case nn.BatchNorm():
                return layers.BatchNormalization(momentum=layer.momentum, epsilon=layer.eps)
            case nn.GlobalMaxPool():
                return layers.GlobalMaxPooling2D()
            case nn.GlobalAvgPool():
                return layers.GlobalAveragePooling2D()
            case nn.Dropout():
                return layers.Dropout(layer.rate)
        raise ValueError(f"{layer} has no translation")


class Keras(Library):
    def __init__(self, case: Case, settings: Settings, variant: str) -> None:
        super().__init__(case, settings, variant)
        x = keras.Input(case.input_shape, dtype="uint8" if settings.pixels else "float32")
        scaled = layers.Rescaling(1 / 255)(x) if settings.pixels else x
        self.model = keras.Model(
            x, KerasTranslation(case.layers, case.input_shape).network()(scaled)
        )
        # A new optimizer would make Keras compile again, so it keeps this one from fit to fit.
        optimizers = keras.optimizers
        self.model.compile(
            optimizers.SGD(SGD_RATE) if settings.plain_sgd else optimizers.AdamW(ADAMW_RATE),
            keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            steps_per_execution=32,
        )

    def fit(self, x: Array, y: Array, epochs: int) -> None:
        self.model.fit(x, y, batch_size=self.case.batch, epochs=epochs, verbose=0)
