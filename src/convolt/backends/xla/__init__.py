"""The graph on JAX, for GPUs: `lowering` makes one step, and `loop` runs many in a dispatch."""

try:
    from convolt.backends.xla.device import XlaDevice
except ModuleNotFoundError as error:
    raise ImportError(
        f'this device needs JAX ({error}): pip install "jax[cuda12]", which is the gpu extra, '
        "for an NVIDIA GPU, or plain jax for the processor"
    ) from error

__all__ = ["XlaDevice"]
