"""An imported network while it is written: layers with their weights, called on one another."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from convolt import nn
from convolt.graph import BATCH, Array, Shape
from convolt.nn.arithmetic import Affine
from convolt.nn.arranging import Pad, Reshape
from convolt.nn.folded import ScaledConv, unfolded
from convolt.nn.symbols import Symbol, _ancestors, between
from convolt.nn.tracing import fresh_name

_PRODUCTS = nn.Conv, nn.Dense
_NORMS = nn.BatchNorm, nn.GroupNorm, nn.LayerNorm


class Step(Symbol):
    """One use of a layer. A step that no output comes to need is simply dropped."""

    sources: list[Step]
    layer: Any

    def __init__(self, layer: nn.Layer, *sources: Step, **weights: Array) -> None:
        super().__init__(layer(sources).shape, layer, list(sources))
        self.weights = weights
        self.title: str | None = None
        """The name of the layer in the network that was exported, where the file shows it."""
        learns = bool(weights) and not getattr(layer, "fixed", False)
        self.learned: bool = learns or any(x.learned for x in sources)
        """Whether it comes after a weight. Constants before the first one prepare the input."""

    @property
    def sizes(self) -> Shape:
        return self.shape[1:]

    @property
    def unshaped(self) -> Step:
        return self.sources[0] if isinstance(self.layer, Reshape | nn.Flatten) else self

    def reshaped(self, sizes: Shape) -> Step:
        if fitting := [x for x in (self, self.unshaped) if x.sizes == sizes]:
            return fitting[0]
        return self.unshaped.moved(Reshape(sizes) if len(sizes) > 1 else nn.Flatten())

    def moved(self, layer: nn.Layer) -> Step:
        """After a layer that moves values. All who need the same move share it."""
        if layer not in self._moves:
            self._moves[layer] = Step(layer, self)
        return self._moves[layer]

    @cached_property
    def _moves(self) -> dict[nn.Layer, Step]:
        return {}


class Start(Step, nn.Input):
    def __init__(self, sizes: Shape) -> None:
        Symbol.__init__(self, (BATCH, *sizes), None)
        self.name, self.weights, self.title, self.learned = None, {}, "", False


def affine(x: Step, scale: Any = 1.0, offset: Any = 0.0, *, fixed: bool = False) -> Step:
    """`x * scale + offset`. Plain numbers merge with those before, and vanish if they cancel."""
    terms = {"scale": _trimmed(scale), "offset": _trimmed(offset)}
    if weights := {name: term for name, term in terms.items() if term.ndim}:
        settings: dict[str, Any] = {name: x.shape or float(x) for name, x in terms.items()}
        return Step(Affine(**settings, fixed=fixed or not x.learned), x, **weights)
    source, first_scale, first_offset = numbers_of(x)
    scale, offset = float(terms["scale"]), float(terms["offset"])
    scale, offset = first_scale * scale, first_offset * scale + offset
    if is_close(scale, 1) and not offset:
        return source
    return Step(Affine(scale=scale, offset=offset), source)


def numbers_of(x: Step) -> tuple[Step, float, float]:
    """The step as `source * scale + offset`, with plain numbers."""
    plain = isinstance(x.layer, Affine) and not x.weights
    return (x.sources[0], *_terms(x)) if plain else (x, 1.0, 0.0)


def is_close(a: float, b: float) -> bool:
    """Whether two numbers differ by no more than their rounding to float32."""
    return abs(a - b) <= 2e-7 * abs(b)


def _trimmed(term: Any) -> Array:
    """Without the leading axes of length 1, which broadcasting adds again."""
    array = np.asarray(term)
    return array.reshape(tuple(itertools.dropwhile(lambda size: size == 1, array.shape)))


def finish(
    inputs: Mapping[str, Start], outputs: Mapping[str, Step]
) -> tuple[nn.Architecture, dict[str, Array]]:
    """The architecture and its weights, with small steps merged into the layers beside them."""
    steps: Any = _ancestors(list(outputs.values()))
    users = Counter([*outputs.values(), *(source for x in steps for source in x.sources)])
    for step in steps:
        if len(step.sources) == 1 and users[step.sources[0]] == 1:
            _absorb_source(step)
    steps = _ancestors(list(outputs.values()))
    _unfold(steps)
    taken, weights = set[str](), dict[str, Array]()
    for step in (x for x in steps if x.weights):
        name = step.title
        if not name or name in taken:
            kind = "conv" if isinstance(step.layer, nn.Conv) else type(step.layer).__name__.lower()
            name = fresh_name(f"{name}_" if name else kind, taken)
        taken.add(name)
        step.layer = replace(step.layer, name=name)
        weights |= {f"{name}.{key}": array for key, array in step.weights.items()}
    return between({name: x for name, x in inputs.items() if users[x]}, outputs), weights


def _unfold(steps: Sequence[Step]) -> None:
    """Any convolution with a bias may hold a batch norm, but for heads: no product follows them."""
    inner: set[Step] = set()
    for step in reversed(steps):
        if step in inner or isinstance(step.layer, (*_PRODUCTS, nn.NoHead)):
            inner.update(step.sources)
        if step in inner and type(step.layer) is nn.Conv and step.layer.bias:
            step.layer = ScaledConv(**vars(step.layer))
            step.weights = step.weights | unfolded(step.weights["kernel"])


def _absorb_source(step: Step) -> None:
    """Make the step do its source's work too, if one layer can do both."""
    source = step.sources[0]
    first, second, weights = source.layer, step.layer, source.weights
    if getattr(first, "activation", None):
        return
    if isinstance(second, nn.Activation) and hasattr(first, "activation"):
        layer = replace(first, activation=second.function)
    elif type(second) is nn.Conv and (padding := _padding_of(first, second)):
        layer, weights = replace(second, padding=padding), step.weights
    elif not isinstance(second, Affine) or source.shape != step.shape:
        return
    elif isinstance(first, Affine) and source.learned == step.learned:
        if weights and step.weights and first.fixed != second.fixed:
            return
        scale, offset = _terms(step)
        fixed, (first_scale, first_offset) = first.fixed or second.fixed, _terms(source)
        both = affine(
            source.sources[0], first_scale * scale, first_offset * scale + offset, fixed=fixed
        )
        if both.sources != source.sources:
            return
        layer, weights = both.layer, both.weights
    elif second.fixed or any(np.ndim(term) > 1 for term in _terms(step)):
        return
    elif isinstance(first, _PRODUCTS) and second.scale == 1:
        bias = weights.get("bias", np.zeros(step.shape[-1])) + _terms(step)[1]
        layer, weights = replace(first, bias=True), weights | {"bias": bias}
    elif isinstance(first, _NORMS):
        scale, offset = _terms(step)
        own = {"scale": weights["scale"] * scale, "offset": weights["offset"] * scale + offset}
        layer, weights = first, weights | own
    else:
        return
    step.layer, step.weights, step.sources = layer, weights, source.sources
    step.title = source.title or step.title


def _terms(step: Step) -> tuple[Any, Any]:
    own = vars(step.layer) | step.weights
    return own["scale"], own["offset"]


def _padding_of(first: object, conv: Any) -> Any:
    """The convolution's padding with that of a layer before it, if that only adds black borders."""
    if not isinstance(first, Pad) or first.value or any(first.padding[2]):
        return None
    own = np.array(conv.padding)
    total = first.padding[:2] + own.reshape(own.shape + (1,) * (2 - own.ndim))
    return tuple(map(tuple, total.tolist()))
