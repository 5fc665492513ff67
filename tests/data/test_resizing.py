import dataclasses
import json

import numpy as np
import pytest
from PIL import Image

from convolt.data import ResizeRule, read_image, stacked

RULES = [ResizeRule(), ResizeRule("pad"), ResizeRule("crop", "bicubic", 0.875)]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("shape", [(10, 14, 1), (12, 9, 3)])
def test_a_path_an_image_and_an_array_agree(save, noise, rule, shape):
    exif = Image.Exif()
    exif[0x0112] = 6
    for path in (
        save("turned.jpg", noise(200, 300, 3), exif=exif),
        save("grey.png", noise(20, 30)),
        save("clear.png", noise(20, 30, 4)),
        save("deep.tif", noise(20, 30, top=4095)),
    ):
        expected = rule.apply(path, shape)
        assert expected.shape == shape
        assert np.array_equal(rule.apply(read_image(path), shape), expected)
        assert np.array_equal(rule.apply(expected, shape), expected)
        with Image.open(path) as image:
            size = image.size
            assert np.array_equal(rule.apply(image, shape), expected)
            assert image.size == size


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("shape", [(10, 14, 1), (12, 9, 3), (7, 11, 3), (9, 9, 1), (5, 5, 3)])
@pytest.mark.parametrize("own", [(7, 11), (30, 5, 1), (12, 40, 3), (7, 7, 3), (9, 9), (20, 9, 4)])
def test_a_batch_gives_the_pixels_of_its_pictures_alone(noise, rule, shape, own):
    batches = [noise(3, *own)]
    if own[-1] != 4:
        batches += [np.stack([noise(*own, top=4095), noise(*own, top=65535)]), noise(3, *own) / 9]
    for batch in batches:
        singles = map(Image.fromarray, batch) if batch.dtype == np.uint8 and own[-1] != 1 else batch
        alone = np.stack([rule.apply(picture, shape) for picture in singles])
        np.testing.assert_array_equal(rule.apply_to_batch(batch, shape), alone, strict=True)


def test_batches_of_any_proportions_are_exactly_pillows(noise):
    sizes = np.random.default_rng(0).integers(1, [50, 50, 4, 4], (60, 4))
    for height, width, rows, columns in [*sizes.tolist(), *sizes[:, [0, 0, 1, 1]].tolist()]:
        batch = noise(30, height, width)
        alone = [Image.fromarray(x).resize((columns, rows), Image.BILINEAR) for x in batch]
        assert np.array_equal(ResizeRule().apply_to_batch(batch, (rows, columns, 1))[..., 0], alone)


def test_the_default_is_pillows_bilinear_stretch(noise):
    pixels = noise(20, 50, 3)
    expected = Image.fromarray(pixels).resize((9, 7), Image.Resampling.BILINEAR)
    assert np.array_equal(ResizeRule().apply(pixels, (7, 9, 3)), expected)


def test_pad_keeps_proportions_between_black_bars():
    result = ResizeRule("pad").apply(np.full((10, 20), 9, np.uint8), (4, 4, 1))
    assert result[..., 0].tolist() == [[0] * 4, [9] * 4, [9] * 4, [0] * 4]
    assert ResizeRule("pad").boxes((10, 20), (4, 4)) == ((0, 0, 20, 10), (0, 1, 4, 3))


def test_crop_keeps_the_centre():
    pixels = np.arange(8, dtype=np.uint8).reshape(2, 4)
    assert ResizeRule("crop").apply(pixels, (2, 2, 1))[..., 0].tolist() == [[1, 2], [5, 6]]
    assert ResizeRule("crop", keep=0.5).boxes((40, 80), (4, 4))[0] == (30, 10, 50, 30)


def test_deep_values_keep_their_precision_through_resizing():
    result = ResizeRule().apply(np.full((9, 9), 1001, ">u2"), (4, 4, 3))
    assert result.dtype == np.uint16
    assert (result == 1001).all()


def test_mixed_depths_stack_on_one_scale():
    assert stacked([np.uint8([255, 1]), np.uint16([7, 9])]).tolist() == [[65535, 257], [7, 9]]
    with pytest.raises(TypeError, match="scales differ"):
        stacked([np.uint8([1]), np.float32([100])])


def test_floats_and_many_channels_are_taken_as_they_are():
    result = ResizeRule().apply(np.ones((8, 8, 5)) * np.arange(-2, 3), (4, 4, 5))
    np.testing.assert_allclose(result, np.ones((4, 4, 5)) * np.arange(-2, 3), atol=1e-6)
    with pytest.raises(ValueError, match="5 channels, and the model takes 3"):
        ResizeRule().apply(result, (4, 4, 3))


def test_draft_changes_a_large_jpeg_only_a_little(save, noise):
    path = save("a.jpg", Image.fromarray(noise(30, 40, 3)).resize((1280, 960)))
    full, draft = (ResizeRule().apply(path, (32, 32, 3), draft=draft) for draft in (False, True))
    assert 0 < np.abs(full.astype(int) - draft).mean() < 1


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_survives_json(rule):
    assert ResizeRule(**json.loads(json.dumps(dataclasses.asdict(rule)))) == rule


@pytest.mark.parametrize(("name", "value"), [("mode", "fit"), ("interpolation", []), ("keep", 0)])
def test_a_wrong_setting_is_named(name, value):
    with pytest.raises(ValueError, match=f"ResizeRule: {name}"):
        ResizeRule(**{name: value})
