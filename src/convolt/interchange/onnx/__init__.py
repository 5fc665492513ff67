"""ONNX, out and in.

Out, `lowering` translates a graph into the nodes that `builder` collects. In, `importing` turns the
nodes that `reading` finds into layers, by the table in `operators`.
"""

try:
    from convolt.interchange.onnx import embedding
    from convolt.interchange.onnx.importing import import_graph
    from convolt.interchange.onnx.lowering import to_proto
    from convolt.interchange.onnx.reading import File
except ModuleNotFoundError as error:
    raise ImportError(f"ONNX files need the onnx extra ({error}): pip install onnx") from error

__all__ = ["File", "embedding", "import_graph", "to_proto"]
