"""The graph as an ONNX file: `lowering` translates it into the nodes that `builder` collects."""

try:
    from convolt.interchange.onnx.lowering import export
except ModuleNotFoundError as error:
    raise ImportError(f"exporting needs the onnx extra ({error}): pip install onnx") from error

__all__ = ["export"]
