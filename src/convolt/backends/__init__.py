"""Backends turn a graph into something that runs: machine code, XLA, or an ONNX file."""

from convolt.backends.device import Device, Executable, KernelTime

__all__ = ["DEVICES", "Device", "Executable", "KernelTime", "open_device"]

DEVICES = ("cpu", "gpu", "xla")


def open_device(name: str, threads: int | None = None, precision: str = "float32") -> Device:
    """An empty device. `threads` is for the CPU backend; a lower `precision` is for the others."""
    if name not in DEVICES:
        raise ValueError(f"device must be one of {', '.join(DEVICES)}, not {name!r}")
    if name == "cpu":
        from convolt.backends.cpu import CpuDevice

        if precision != "float32":
            raise ValueError(f'device "cpu" computes in float32, not {precision!r}')
        return CpuDevice(threads)
    from convolt.backends.xla import XlaDevice

    return XlaDevice(require_gpu=name == "gpu", precision=precision)
