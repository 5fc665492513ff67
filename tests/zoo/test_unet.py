import pytest

from convolt import build, nn


@pytest.mark.parametrize("shape", [(16, 16, 1), (33, 47, 5)])
def test_each_pixel_gets_scores_whatever_the_size(shape):
    assert build("unet", shape, 3).output_shape == (*shape[:2], 3)


def test_an_encoder_is_cut_at_the_depth_and_keeps_its_weights():
    normalization = nn.Normalization(0.5, 0.2)
    encoder = build("resnet18", (40, 40, 3), seed=3, normalization=normalization)
    model = build("unet", (40, 40, 3), 2, encoder=encoder, depth=3)
    kept = model.weights.keys() & encoder.weights.keys()
    assert {name[:6] for name in kept if name.startswith("layer")} == {"layer1", "layer2"}
    assert all((model.weights[name] == encoder.weights[name]).all() for name in kept)
    assert model.normalization == normalization


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 5}, "shrinks pictures of 16×16 4 times"),
        ({"depth": 10**6}, "depth must be at most"),
        ({"weights": "resnet.safetensors"}, "name one"),
        ({"encoder": "resnet"}, "Did you mean"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        build("unet", (16, 16, 1), 2, **options)
