"""Backends turn a graph into something that runs: machine code, XLA, or an ONNX file."""

from convolt.backends.device import Device, Executable, KernelTime

__all__ = ["DEVICES", "Device", "Executable", "KernelTime", "open_device"]

DEVICES = ("cpu", "gpu", "xla")


def open_device(name: str, threads: int | None = None, precision: str = "float32") -> Device:
    """An empty device. `threads` is for the CPU backend."""
    if name not in DEVICES:
        raise ValueError(f"device must be one of {', '.join(DEVICES)}, not {name!r}")
    if name == "cpu":
        from convolt.backends.cpu import CpuDevice

        return CpuDevice(threads, precision)
    from convolt.backends.xla import XlaDevice

    return XlaDevice(require_gpu=name == "gpu", precision=precision)
