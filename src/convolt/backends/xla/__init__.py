"""The graph on JAX, for GPUs: `lowering` says what a step is, `device` runs many at a time."""

try:
    from convolt.backends.xla.device import XlaDevice
except ModuleNotFoundError as error:
    raise ImportError(
        f'this device needs JAX ({error}): pip install "convolt[gpu]" for an NVIDIA GPU, '
        'or "convolt[xla]" for the processor'
    ) from error

__all__ = ["XlaDevice"]
