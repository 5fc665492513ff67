"""The libraries that are timed. Each has a module here, with a subclass of `Library`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from benchmarks.cases import Array, Case

ADAMW_RATE, SGD_RATE = 1e-3, 1e-2


@dataclass(frozen=True)
class Settings:
    """What every library in a comparison is held to."""

    threads: int
    device: str = "cpu"
    precision: str = "float32"
    avx2: bool = False
    pixels: bool = False
    """Whether the pictures are `uint8` rather than float32."""
    plain_sgd: bool = False


class Library:
    """One network in one library. Every call returns only when its work is done."""

    def __init__(self, case: Case, settings: Settings, variant: str) -> None:
        self.case, self.settings, self.variant = case, settings, variant

    def fit(self, x: Array, y: Array, epochs: int) -> None:
        """Train on shuffled batches."""
        raise NotImplementedError

    def predictor(self, x: Array) -> Callable[[], Array]:
        """A function that gives the outputs for these pictures."""
        raise NotImplementedError


@dataclass(frozen=True)
class Peer:
    """A way to use a library. It names the class, which only its own process imports."""

    library: str
    variant: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)
    precision: str | None = None
    """Given if it has one of its own, whatever the settings say."""


# Without these, glibc gives large blocks back after each step, and page faults halve the speed.
_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": "4000000000",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_TOP_PAD_": "268435456",
}
_BY_PYTORCH = "exported by PyTorch"
PEERS = {
    "convolt": Peer("convolt:Convolt"),
    "convolt-mixed": Peer("convolt:Convolt", precision="mixed"),
    "pytorch": Peer("pytorch:PyTorch", "", _ALLOCATOR),
    "torch.compile": Peer("pytorch:PyTorch", "compile", _ALLOCATOR),
    "pytorch-bfloat16": Peer("pytorch:PyTorch", "", _ALLOCATOR, "bfloat16"),
    "keras-tensorflow": Peer("keras:Keras", "", _ALLOCATOR | {"KERAS_BACKEND": "tensorflow"}),
    "keras-jax": Peer("keras:Keras", "", _ALLOCATOR | {"KERAS_BACKEND": "jax"}),
    "onnxruntime": Peer("runtimes:OnnxRuntime", "", _ALLOCATOR),
    "onnxruntime-torch": Peer("runtimes:OnnxRuntime", _BY_PYTORCH, _ALLOCATOR),
    "onnxruntime-int8": Peer("runtimes:OnnxRuntime", _BY_PYTORCH, _ALLOCATOR, "int8"),
    "openvino": Peer("runtimes:OpenVino", "", _ALLOCATOR),
    "openvino-torch": Peer("runtimes:OpenVino", _BY_PYTORCH, _ALLOCATOR),
    "openvino-bfloat16": Peer("runtimes:OpenVino", _BY_PYTORCH, _ALLOCATOR, "bfloat16"),
    "openvino-int8": Peer("runtimes:OpenVino", _BY_PYTORCH, _ALLOCATOR, "int8"),
}
