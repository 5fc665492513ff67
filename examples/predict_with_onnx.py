"""From picture files to labels, with only an exported model, Pillow, NumPy and ONNX Runtime.

Usage, after `convolt export model.safetensors model.onnx`:

    python predict_with_onnx.py model.onnx photo.jpg ...
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def read(path, channels):
    """The picture upright and on white. 16-bit grey keeps its values, as floats."""
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):
        return Image.fromarray(np.asarray(image, np.float32))
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert(
        "L" if channels == 1 else "RGB"
    )


def resized(image, size, rule):
    """The picture at the model's (width, height), by the rule that it was trained with."""
    if image.size == size:
        return image
    interpolation = Image.Resampling[rule["interpolation"].upper()]
    own, wanted = np.array(image.size), np.array(size)
    if rule["mode"] == "crop":
        margin = (own - wanted * min(own / wanted) * rule["keep"]).clip(0) / 2
        return image.resize(size, interpolation, (*margin, *(own - margin)))
    if rule["mode"] == "pad":
        filled = (own / max(own / wanted)).round().clip(1).astype(int)
        canvas = Image.new(image.mode, size)
        canvas.paste(image.resize(tuple(filled), interpolation), tuple((wanted - filled) // 2))
        return canvas
    return image.resize(size, interpolation)


def scale(image, rule):
    """From the picture's values to the model's. Deep files must be like its training data."""
    return 1 / 65535 if image.mode == "F" else rule["white"] / 65535 / 255


def predict(session, path):
    """The model's answer, and its probability."""
    metadata = session.get_modelmeta().custom_metadata_map
    classes, rule = json.loads(metadata["classes"]), json.loads(metadata["resize"])
    (source,) = session.get_inputs()
    _, height, width, channels = source.shape
    image = read(path, channels)
    pixels = np.atleast_3d(np.asarray(resized(image, (width, height), rule), np.float32))
    pixels = pixels * scale(image, rule)
    x = np.broadcast_to(pixels, (1, height, width, channels))
    (probabilities,), *decided = session.run(None, {source.name: x})
    index = decided[0][0] if decided else probabilities.argmax()  # A threshold gives "class" too.
    return classes[index], probabilities[index]


if __name__ == "__main__":
    session = onnxruntime.InferenceSession(sys.argv[1])
    for path in sys.argv[2:]:
        label, probability = predict(session, path)
        print(f"{path}\t{label}\t{probability:.4f}")
