import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from convolt import Model, nn, pretrained
from convolt.zoo.channels import adapted, normalization_for
from convolt.zoo.weights import read_weights

SHAPES = {
    "layer1_0.downsample_0.kernel": (2, 3, 4, 5),
    "layer1_0.se.dense1.kernel": (4, 2),
    "bn1.variance": (5,),
    "fc.kernel": (3, 2),
}
STORED = {
    name: np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    for name, shape in {
        "layer1.0.downsample.0.weight": (5, 4, 2, 3),
        "layer1.0.se.conv_reduce.weight": (2, 4, 1, 1),
        "bn1.running_var": (5,),
        "bn1.num_batches_tracked": (1,),
        "fc.weight": (2, 3),
    }.items()
}


def test_timms_names_and_layouts_are_translated(tmp_path):
    save_file(STORED, tmp_path / "model.safetensors")
    kernel, squeeze, variance, dense = read_weights(tmp_path, SHAPES, "tiny").values()
    assert kernel.shape == (2, 3, 4, 5)
    assert kernel[1, 2, 3, 0] == STORED["layer1.0.downsample.0.weight"][0, 3, 1, 2]
    assert squeeze.tolist() == [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert variance.tolist() == [0, 1, 2, 3, 4]
    assert dense.tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({"fc.weight": STORED["fc.weight"]}, "lacks 'bn1.running_var'"),
        (STORED | {"fc.bias": np.zeros(2)}, "no place for its 'fc.bias'"),
        (STORED | {"fc.weight": np.zeros((3, 2))}, r"'fc.weight' has shape \(3, 2\), not \(2, 3\)"),
    ],
)
def test_the_weights_of_another_network_are_refused(stored, message, tmp_path):
    save_file(stored, tmp_path / "other.safetensors")
    with pytest.raises(ValueError, match=f"other.safetensors .* of tiny: .*{message}"):
        read_weights(tmp_path / "other.safetensors", SHAPES, "tiny")


def test_a_missing_or_foreign_file_is_named(tmp_path):
    path = tmp_path / "weights.pth"
    with pytest.raises(FileNotFoundError, match=r"weights\.pth"):
        pretrained("resnet18", path)
    path.write_bytes(b"PK" * 100)
    with pytest.raises(ValueError, match=r"weights\.pth is not a safetensors file"):
        pretrained("resnet18", path)


def test_offline_with_an_empty_cache_names_the_ways_on(tmp_path):
    with socket.socket() as deaf:  # Bound but not listening, so it refuses every connection.
        deaf.bind(("127.0.0.1", 0))
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
            "no_proxy": "127.0.0.1",
        }
        command = [sys.executable, "-c", "import convolt; convolt.pretrained('resnet18')"]
        result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert "ConnectionError: the weights timm/resnet18.a1_in1k are not cached" in result.stderr
    assert "train from scratch" in result.stderr
    assert "Retrying" not in result.stderr


def published(name, shape):
    try:
        return pretrained(name, input_shape=shape)
    except ConnectionError as error:
        pytest.skip(f"the weights are out of reach: {error}")


def pattern(shape):
    rows, columns, channels = np.indices(shape)
    return (rows * columns // 8 + rows * channels * 3).astype(np.uint8)[None]


def test_mobilenet_gives_timms_logits():
    model = published("mobilenetv3_large_100", (64, 64, 3))
    # From timm, in float64.
    expected = [-0.8508, -0.1723, -1.4411, -1.5349, 0.7546]
    np.testing.assert_allclose(model(pattern(model.input_shape))[0, ::200], expected, atol=1e-3)
    assert (len(set(model.classes)), model.classes[1]) == (1000, "goldfish")
    assert model.notes["pretrained"]["licence"] == "Apache-2.0"


def test_convnext_gives_timms_logits():
    model = published("convnext_tiny", (64, 64, 3))
    expected = [-0.8396, -1.5417, -0.8889, 1.8646, -0.5153]
    np.testing.assert_allclose(model(pattern(model.input_shape))[0, ::200], expected, atol=1e-3)


def test_dinov2_gives_the_originals_features_and_takes_a_head(tmp_path):
    model = published("dinov2_small", (56, 84, 3))
    picture = pattern(model.input_shape)
    # From the transformers library, in float64.
    expected = [-0.2782, 3.5868, 1.4521, 2.6463, 3.5936]
    np.testing.assert_allclose(model.embed(picture)[0, ::80], expected, atol=1e-3)
    assert model.output_shape == (384,)
    classifier = model.with_head(["cat", "dog"])
    assert (classifier.task.name, classifier.output_shape) == ("classification", (2,))
    with pytest.raises(ValueError, match="multiples of 14"):
        pretrained("dinov2_small", input_shape=(64, 64, 3))


@pytest.mark.parametrize(
    ("channels", "colours"),
    [
        (1, lambda x: x[..., [0, 0, 0]]),
        (2, lambda x: np.stack([x[..., 0], x[..., 1], x.mean(-1)], -1)),
        (4, lambda x: np.stack([x[..., ::3].mean(-1), x[..., 1], x[..., 2]], -1)),
        (6, lambda x: (x[..., :3] + x[..., 3:]) / 2),
    ],
)
@pytest.mark.parametrize("bias", [False, True])
def test_other_channels_are_seen_as_colours(channels, colours, bias):
    layers = [nn.Conv(4, 3, padding="valid", bias=bias), nn.BatchNorm()]
    colour, other = (
        Model(layers, (5, 5, n), loss="mse", normalization=normalization_for(n))
        for n in (3, channels)
    )
    other.set_weights(adapted(dict(colour.weights), "conv1.kernel", channels))
    x = np.random.default_rng(0).random((2, 5, 5, channels), np.float32)
    np.testing.assert_allclose(other(x), colour(colours(x)), atol=1e-5)
