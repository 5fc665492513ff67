import math

import pytest

from convolt import build, graph, nn, pretrained
from convolt.zoo import ARCHITECTURES

# The ImageNet networks' counts are those of timm's.
PARAMETERS = {
    "minimal": 15_898,
    "convnet": 34_826,
    "vgg": 307_946,
    "resnet9": 6_573_130,
    "resnet18": 11_689_512,
    "resnet34": 21_797_672,
    "resnet50": 25_557_032,
    "mobilenetv3_large_100": 5_483_032,
    "efficientnet_b0": 5_288_548,
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_parameter_counts(name):
    usual = ARCHITECTURES[name]
    trace = nn.trace(usual.layers(usual.classes), graph.rows("x", usual.input_shape))
    sizes = [math.prod(w.value.shape) for w in trace.weights.values() if w.trainable]
    assert sum(sizes) == PARAMETERS[name]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_any_shape_and_number_of_classes(name):
    assert build(name, (33, 47, 2), 7).output_shape == (7,)


def test_classes_can_be_given_as_labels():
    assert list(build("minimal", (8, 8, 1), ["cat", "dog"]).classes) == ["cat", "dog"]


def test_a_misspelt_name_suggests_the_nearest():
    with pytest.raises(ValueError, match="Did you mean 'convnet'"):
        build("covnet", (28, 28, 1), 10)
    with pytest.raises(ValueError, match="Did you mean 'efficientnet_b0'"):
        pretrained("efficientnet")
