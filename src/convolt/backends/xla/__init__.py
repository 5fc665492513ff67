"""The graph on JAX, for GPUs: `lowering` makes one step, and `loop` runs many in a dispatch."""

try:
    from convolt.backends.xla.device import XlaDevice
except ModuleNotFoundError as error:
    raise ImportError(
        f'this device needs JAX ({error}): pip install "convolt[gpu]" for an NVIDIA GPU, '
        'or "convolt[xla]" for the processor'
    ) from error

__all__ = ["XlaDevice"]
