"""Convolution, dense layers, pooling, and the small layers that go between them."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, TypeAlias

from convolt import graph
from convolt.errors import choice, flag, fraction, invalid, number, pair, whole
from convolt.graph import BATCH, GraphError, Value, Window, format_shape
from convolt.graph.window import Padding, Pair
from convolt.nn import initializers
from convolt.nn.activations import ActivationLike, activate, checked_activation, is_rectifier
from convolt.nn.initializers import INITIALIZERS, Initializer
from convolt.nn.registry import optional
from convolt.nn.tracing import Layer, Scope

Size: TypeAlias = int | Pair
PaddingLike: TypeAlias = str | Size | tuple[Pair, Pair]

MAX_WINDOW = 2**16

_checked_init = optional(partial(choice, options=INITIALIZERS))


class _Weighted(Layer):
    """What convolutions and dense layers share."""

    bias: bool
    activation: ActivationLike
    init: str | None

    def initializer(self, scope: Scope, groups: int = 1) -> Initializer:
        """The one asked for, or else one that suits the activation which the output will meet."""
        if self.init == "identity":
            return partial(initializers.identity, groups=groups)
        if self.init:
            return INITIALIZERS[self.init]
        later = next((x for x in scope.following if not isinstance(x, Pooling | Dropout)), None)
        activation = self.activation or (later.function if isinstance(later, Activation) else None)
        return initializers.he if is_rectifier(activation) else initializers.lecun

    def finish(self, product: Value, scope: Scope) -> Value:
        if self.bias:
            product = product + scope.weight("bias", product.shape[-1:])
        return activate(self.activation, product)


@dataclass(frozen=True)
class Conv(_Weighted):
    """Convolution. Sizes, strides and dilations are an integer, or (height, width).

    Args:
        filters: how many channels it gives.
        size: that of each filter's window.
        stride: how far the window moves at a time.
        padding: "same" keeps the picture's size at stride 1, "valid" adds nothing, and an integer
            adds so many zeros on each side. ((top, bottom), (left, right)) gives each its own.
        dilation: the distance between the pixels that a window reads.
        groups: each filter sees only its group's channels. One for each channel is depthwise.
        bias: whether each filter adds a number of its own.
        activation: such as "relu".
        init: "he", "lecun", "glorot", "small", "zeros" or "identity". By default, one that suits
            the activation which follows.
    """

    filters: int
    size: Size
    _: KW_ONLY
    stride: Size = 1
    padding: PaddingLike = "same"
    dilation: Size = 1
    groups: int = 1
    bias: bool = True
    activation: ActivationLike = None
    init: str | None = None

    def __post_init__(self) -> None:
        self.check(
            filters=whole,
            size=checked_size,
            stride=checked_size,
            padding=_padding,
            dilation=checked_size,
        )
        self.check(groups=whole, bias=flag, activation=checked_activation, init=_checked_init)
        if self.filters % self.groups:
            what = f"{type(self).__name__}: groups"
            raise invalid(what, self.groups, f"a divisor of its {self.filters} filters")

    def forward(self, x: Value, scope: Scope) -> Value:
        window = self.window(picture_size(x))
        shape = (*window.size, self.group_inputs(x), self.filters)
        kernel = scope.weight("kernel", shape, self.initializer(scope, self.groups))
        return self.finish(graph.conv(x, kernel, window, self.groups), scope)

    def window(self, picture: Pair) -> Window:
        return _window(picture, self.size, self.stride, self.padding, self.dilation)

    def group_inputs(self, x: Value) -> int:
        if x.shape[-1] % self.groups:
            raise GraphError(f"groups={self.groups} does not divide {x.shape[-1]} input channels")
        return x.shape[-1] // self.groups


@dataclass(frozen=True)
class Dense(_Weighted):
    """Every input to every output.

    Args:
        units: how many numbers it gives.
        flatten: whether it takes each sample whole. If not, it takes each pixel or token alone.
        bias, activation, init: as in `Conv`.
    """

    units: int
    _: KW_ONLY
    flatten: bool = True
    bias: bool = True
    activation: ActivationLike = None
    init: str | None = None

    def __post_init__(self) -> None:
        self.check(units=whole, bias=flag, activation=checked_activation, init=_checked_init)
        self.check(flatten=flag)

    def forward(self, x: Value, scope: Scope) -> Value:
        x = flatten(x) if self.flatten else x
        kernel = scope.weight("kernel", (x.shape[-1], self.units), self.initializer(scope))
        return self.finish(graph.matmul(x, kernel), scope)


@dataclass(frozen=True)
class NoHead(Layer):
    """Ends a network that gives features. It passes them on, until `with_head` replaces it."""

    def forward(self, x: Value, scope: Scope) -> Value:
        return x


@dataclass(frozen=True)
class Pooling(Layer):
    """What the sliding pools share.

    Args:
        size: that of the window: an integer, or (height, width).
        stride: how far the window moves at a time. By default, its size.
        padding: "valid", "same" or a number of pixels, as in `Conv`.
    """

    size: Size
    _: KW_ONLY
    stride: Size | None = None
    padding: PaddingLike = "valid"

    def __post_init__(self) -> None:
        self.check(size=checked_size, stride=optional(checked_size), padding=_padding)

    def window(self, x: Value) -> Window:
        return _window(picture_size(x), self.size, self.stride or self.size, self.padding)


@dataclass(frozen=True)
class MaxPool(Pooling):
    """Each channel's largest value in each window."""

    def forward(self, x: Value, scope: Scope) -> Value:
        return graph.max_pool(x, self.window(x))


@dataclass(frozen=True)
class AvgPool(Pooling):
    """`"same"` leaves padding out of the average; a number of pixels counts them as zeros."""

    def forward(self, x: Value, scope: Scope) -> Value:
        return graph.average_pool(x, self.window(x), count_padding=self.padding != "same")


@dataclass(frozen=True)
class GlobalMaxPool(Layer):
    """Each channel's largest value in the whole picture."""

    def forward(self, x: Value, scope: Scope) -> Value:
        return flatten(graph.max_pool(x, Window(picture_size(x))))


@dataclass(frozen=True)
class GlobalAvgPool(Layer):
    """Each channel's mean over the whole picture."""

    def forward(self, x: Value, scope: Scope) -> Value:
        picture_size(x)
        return graph.reduce_mean(x, (1, 2))


@dataclass(frozen=True)
class Flatten(Layer):
    """Each sample as one row, in the order height, width, channels."""

    def forward(self, x: Value, scope: Scope) -> Value:
        return flatten(x)


@dataclass(frozen=True)
class Activation(Layer):
    """An activation as a layer of its own. `Activation(name="relu")` also names the function."""

    function: ActivationLike = None

    def __post_init__(self) -> None:
        if self.function is None:
            object.__setattr__(self, "function", self.name or "")
            object.__setattr__(self, "name", None)
        self.check(function=checked_activation)

    def forward(self, x: Value, scope: Scope) -> Value:
        return activate(self.function, x)


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, zeroes this share of the values and scales up the rest."""

    rate: float = 0.5

    def __post_init__(self) -> None:
        self.check(rate=fraction)

    def forward(self, x: Value, scope: Scope) -> Value:
        if not (scope.training and self.rate):
            return x
        return x * graph.where(scope.uniform(x.shape[1:]) < self.rate, 0, 1 / (1 - self.rate))


@dataclass(frozen=True)
class Scale(Layer):
    """Multiplies by a fixed number."""

    factor: float

    def __post_init__(self) -> None:
        self.check(factor=number)

    def forward(self, x: Value, scope: Scope) -> Value:
        return x * self.factor


def flatten(x: Value) -> Value:
    return graph.reshape(x, (BATCH, x.size))


def checked_size(what: str, value: Any, minimum: int = 1) -> Size:
    height, width = pair(what, value, minimum)
    if max(height, width) > MAX_WINDOW:
        raise invalid(what, value, f"at most {MAX_WINDOW}")
    return height if height == width else (height, width)


def _padding(what: str, value: Any) -> PaddingLike:
    if isinstance(value, str):
        return choice(what, value, ("same", "valid"))
    match value:
        case [[_, _] as down, [_, _] as across]:
            return both(checked_size(what, down, 0)), both(checked_size(what, across, 0))
    return checked_size(what, value, minimum=0)


def picture_size(x: Value) -> Pair:
    if x.ndim != 4:
        raise GraphError(f"it takes pictures (N, H, W, C), not {format_shape(x.shape)}")
    return x.shape[1], x.shape[2]


def both(value: Size) -> Pair:
    return value if isinstance(value, tuple) else (value, value)


def _window(picture: Pair, size: Size, stride: Size, padding: Any, dilation: Size = 1) -> Window:
    rule: Padding = padding if padding in ("same", "valid") else both(padding)
    return Window.over(picture, both(size), both(stride), both(dilation), rule)
