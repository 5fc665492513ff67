"""Networks that give features, and the one model that several of them make with a head."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convolt import nn
from convolt.data import Part, PixelFormat, pixel_statistics
from convolt.graph import Array, Shape
from convolt.model import Model
from convolt.model.contents import Contents, new_state
from convolt.model.description import Description
from convolt.model.experience import Experience
from convolt.model.preprocessing import Preprocessing
from convolt.nn.architecture import Node
from convolt.nn.summaries import Resize, StatisticsPool, TokenMap
from convolt.recipes.options import Options
from convolt.recipes.ridge import Block, Head
from convolt.tasks import Task, task_for
from convolt.zoo import pretrained

_MAP_SIZES, _TOKEN_DEPTHS = 3, 4
_LAST_TOKENS = 6, 2, 2, 1
"""The first weights of a transformer's last statistics. It was trained for its class token."""
_FAINTEST_CONTRAST = 0.05


def load_pretrained(name: str, shape: Shape, options: Options) -> Model:
    try:
        return pretrained(name, options.weights, input_shape=shape, **options.placement)
    except ConnectionError as error:
        hint = f"The options for these are --arch {name} with --weights FILE, and --scratch."
        raise ConnectionError(f"{error} {hint}") from error


def normalization_for(base: Model, train: Part, pixels: PixelFormat, own: bool) -> Any:
    """What shows these pixels to a network as it saw its own. With `own`, odd ones get theirs."""
    factor = pixels.unit_white / (base.pixels or PixelFormat()).unit_white
    if own:
        # Floats, and pixels in a narrow band such as a thermal camera's, are unlike ImageNet's.
        mean, std = pixel_statistics(train.pictures)
        if train.pictures.dtype == np.float32 or max(std) < _FAINTEST_CONTRAST * factor:
            return nn.Normalization(mean, std)
    if factor == 1:
        return base.normalization
    usual = base.normalization or nn.Normalization()
    return nn.Normalization(*(np.multiply(x, factor).tolist() for x in (usual.mean, usual.std)))


def patch_side(layers: Sequence[nn.Layer]) -> int | None:
    """What a transformer needs the sides of its pictures to be a multiple of."""
    return next((layer.size for layer in layers if isinstance(layer, nn.Patches)), None)


def pooled(network: Model, shape: Shape) -> Model:
    """Statistics of the network's maps at several depths, for pictures of this shape."""
    architecture, (x,) = network.architecture, network.architecture.inputs
    maps = architecture.structure.activations
    shapes = {node.name: maps[node.name].shape[1:] for node in architecture.nodes}
    added: list[Node] = []
    if side := patch_side(network.layers):
        names = [name for name, own in shapes.items() if len(own) == 2]
        taps = [names[len(names) * n // _TOKEN_DEPTHS] for n in range(1, _TOKEN_DEPTHS)]
        taps.append(names[-1])
    else:
        taps = list({own[:2]: name for name, own in shapes.items() if len(own) == 3}.values())
        taps = taps[-_MAP_SIZES:]
    ends = []
    for depth, tap in reversed(list(enumerate(taps or [x.reference], 1))):
        source = tap
        if side:
            tokens, source = f"tokens{depth}", f"map{depth}"
            ends.append(f"class_token{depth}")
            added += [
                _node(tokens, nn.LayerNorm(eps=1e-6), tap),
                _node(ends[-1], nn.ClassToken(), tokens),
                _node(source, TokenMap((x.shape[0] // side, x.shape[1] // side)), tokens),
            ]
        ends.append(f"statistics{depth}")
        added.append(_node(ends[-1], StatisticsPool(), source))
    used = architecture.nodes[: list(shapes).index(taps[-1]) + 1] if taps else ()
    nodes = [*used, *added, *[_node("features", nn.Concatenate(), *ends)] * (len(ends) > 1)]
    if shape != x.shape:
        resize = _node("resize", Resize((x.shape[0], x.shape[1])), x.reference)
        nodes = [resize, *(_renamed(node, "", {x.reference: resize.name}) for node in nodes)]
    architecture = nn.Architecture(
        (replace(x, shape=shape),), (*nodes,), (("output", nodes[-1].name),)
    )
    task = task_for(architecture.structure.output.shape[1:], "mse")
    reading = Preprocessing.of(architecture).with_setting("pixels", network.pixels)
    state = new_state(architecture, network.state.seed, **network.state.engine.options)
    own, known = architecture.structure, network.architecture.structure
    names = [
        name
        for name in (*own.weights, *own.counters)
        if name in known.weights or name in known.counters
    ]
    state.engine.write(network.state.engine.read(names))
    description = Description(architecture, (task,))
    return Model.of(Contents(description, reading, state, Experience(), dict(network.notes)))


def blocks_of(trunk: Model) -> list[Block]:
    """The kinds of feature that lie side by side in its output."""
    architecture = trunk.architecture
    nodes, maps = {x.name: x for x in architecture.nodes}, architecture.structure.activations

    def within(name: str) -> list[Block]:
        layer, width = nodes[name].layer, maps[name].size
        if isinstance(layer, StatisticsPool):
            return [Block(width // sum(layer.KINDS) * count) for count in layer.KINDS]
        if not isinstance(layer, nn.Concatenate):
            return [Block(width)]
        found = [block for source in nodes[name].sources for block in within(source)]
        if isinstance(nodes[nodes[name].sources[0]].layer, nn.ClassToken):
            for place, weight in enumerate(_LAST_TOKENS):
                found[place] = found[place]._replace(weight=weight)
        return found

    return within(architecture.outputs[0][1])


def has_pooled_features(model: Model) -> bool:
    return any(isinstance(layer, StatisticsPool) for layer in model.layers)


def headless(model: Model) -> tuple[Model, Head]:
    """A model that ends in a plain `Dense`, in two."""
    name = model.architecture.head.name
    own = model.state.engine.read([f"{name}.kernel", f"{name}.bias"])
    return model.slice(0, name), Head(own[f"{name}.kernel"], own[f"{name}.bias"])


def joined(trunks: Mapping[str, Model], head: Head, task: Task, options: Options) -> Model:
    """The trunks side by side on one input, under one head. Their keys begin their names."""
    first, nodes, ends = next(iter(trunks.values())), [], []
    arrays: dict[str, Array] = {}
    (x,) = first.architecture.inputs
    for prefix, trunk in trunks.items():
        own = trunk.architecture
        nodes += [_renamed(node, prefix, {x.reference: x.reference}) for node in own.nodes]
        ends.append(prefix + own.outputs[0][1])
        kept = trunk.state.engine.read([*own.structure.weights, *own.structure.counters])
        arrays |= {prefix + name: array for name, array in kept.items()}
    if len(ends) > 1:
        nodes.append(_node("features", nn.Concatenate(), *ends))
    nodes.append(_node("head", nn.Dense(task.size, init="zeros"), nodes[-1].name))
    architecture = nn.Architecture((x,), tuple(nodes), (("output", "head"),))
    state = new_state(architecture, options.seed, **options.placement)
    state.engine.write(arrays)
    description = Description(architecture, (task,))
    model = Model.of(Contents(description, first.preprocessing, state, Experience(), {}))
    model.set_weights({"head.kernel": head.kernel, "head.bias": head.bias})
    return model


def _node(name: str, layer: nn.Layer, *sources: str) -> Node:
    return Node(name, layer, sources, name)


def _renamed(node: Node, prefix: str, others: Mapping[str, str]) -> Node:
    sources = tuple(others.get(source, prefix + source) for source in node.sources)
    return Node(prefix + node.name, node.layer, sources, prefix + node.owner)
