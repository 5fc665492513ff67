import dataclasses
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convolt.data.pixels import UNDECIDED, PixelFormat

X = np.random.default_rng(0).integers(0, 256, (12, 6, 6, 1), np.uint8)
DARK = np.concatenate([X[:6] // 20, X[6:]])


def unit(samples):
    """What the graph makes of conformed samples."""
    assert samples.flags.c_contiguous
    assert samples.dtype in (np.uint8, np.uint16, np.float32)
    return samples / (np.iinfo(samples.dtype).max if samples.dtype.kind == "u" else 1)


def deep(pixels, white):
    return np.rint(pixels * (white / 255)).astype(np.uint16)


TRAINING = [
    X,
    X // 86,
    DARK,
    deep(X, 4095),
    deep(DARK, 65535),
    X.astype(np.uint16),
    (X // 86).astype(np.int64),
    (X // 32).astype(np.float64),
    (DARK // 12).astype(np.float32),
    X.astype(np.float32),
    deep(X, 4095).astype(np.int32),
    X > 100,
    X / 255,
    X / 3.3,
    X.astype(np.int16) - 100,
    (X - 128.0) / 64,
    X.reshape(12, -1).astype(np.int64),
]


@pytest.mark.parametrize("dataset", [False, True])
@pytest.mark.parametrize("x", TRAINING)
def test_any_rows_of_the_training_data_are_scaled_as_in_training(x, dataset):
    pixels = PixelFormat.of(x, dataset=dataset)
    learned = pixels.conform(x)
    assert PixelFormat(**json.loads(json.dumps(dataclasses.asdict(pixels)))) == pixels
    for row in range(len(x)):
        for given in (x, learned):
            assert_allclose(unit(pixels.conform(given[row : row + 1]))[0], unit(learned)[row], 1e-6)
    assert len(pixels.conform(x[:0])) == 0


@pytest.mark.parametrize("x", [X // 86, X // 32, X])
@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.float64])
def test_a_data_set_of_whole_numbers_is_one_of_pixels(x, dtype):
    pixels = PixelFormat.of(x.astype(dtype), dataset=True)
    for given in (x, x.astype(dtype)):
        assert_array_equal(pixels.conform(given), x, strict=True)
    assert_allclose(unit(pixels.conform(x / 255)), x / 255, 1e-6)


def test_zeros_and_ones_are_read_as_the_training_data_suggests():
    ones = np.float32(X > 100)
    assert unit(PixelFormat.of(np.float32(X), dataset=True).conform(ones)).max() == 1
    assert unit(PixelFormat.of(np.float32(X // 32), dataset=True).conform(ones)).max() == 1 / 255


def test_fit_takes_floats_as_they_are():
    for x in (np.float32(X), np.float32(X // 32)):
        assert PixelFormat.of(x).conform(x) is x


@pytest.mark.parametrize("top", [7, 255])
@pytest.mark.parametrize(("learned", "given"), [(np.uint8, np.int64), (np.int64, np.uint8)])
def test_features_mean_the_same_in_any_integer_type(learned, given, top):
    rows = X.reshape(12, -1) & top
    pixels = PixelFormat.of(rows.astype(learned))
    assert_array_equal(pixels.conform(rows.astype(given)), pixels.conform(rows.astype(learned)))


@pytest.mark.parametrize("x", [X, deep(X, 4095), np.float32(X / 255)])
def test_ready_samples_are_not_copied(x):
    assert PixelFormat.of(x).conform(x) is x
    assert UNDECIDED.conform(x) is x


@pytest.mark.parametrize("pictures", [X, DARK, X // 5])
@pytest.mark.parametrize("trained", [None, 1023, 4095, 16383, 65535])
@pytest.mark.parametrize("white", [255, 1023, 4095, 16383, 65535])
def test_another_depth_is_right_or_refused(pictures, trained, white):
    x = deep(pictures, trained) if trained else pictures
    pixels, copies = PixelFormat.of(x, trained), deep(pictures, white)
    expected = unit(pixels.conform(x))
    close = {"atol": pixels.unit_white / 255}
    told = pixels.conform(copies, white)
    assert_allclose(unit(told), expected, **close)
    assert_allclose(unit(pixels.conform(told[:1])), expected[:1], **close)
    assert_allclose(unit(pixels.conform(pictures)), expected, **close)
    if trained and white != trained and pixels.dimmest / 3 <= copies.max() / trained <= 1:
        return  # They could be of the training data's own depth, and must be taken as that.
    try:
        found = unit(pixels.conform(copies))
    except ValueError as error:
        assert "--white" in str(error)
        assert white not in (trained, 65535)
    else:
        assert_allclose(found, expected, **close)


def test_twelve_bits_suit_ordinary_pictures_unless_training_had_dark_ones():
    assert_allclose(unit(PixelFormat().conform(deep(X, 4095))), X / 255, atol=1e-3)
    with pytest.raises(ValueError, match="--white"):
        PixelFormat.of(DARK).conform(deep(X, 4095))


def test_a_dark_picture_has_the_scale_of_its_call():
    x = deep(DARK, 65000)
    assert_allclose(unit(PixelFormat().conform(x)), x / 65535, 1e-6)


def test_copies_in_fewer_bits_are_not_taken_for_dark_pictures():
    x = DARK.copy()
    x[-2:, 0, 0] = 255
    with pytest.raises(ValueError, match="--white"):
        PixelFormat.of(deep(x, 65000)).conform(deep(x, 4095))


def test_a_hot_pixel_is_not_another_depth():
    x = deep(X, 4095).repeat(8, axis=1)
    pixels = PixelFormat.of(x)
    x[0, 0, 0] = 65535
    assert_allclose(unit(pixels.conform(x[:1])), x[:1] / 65535, 1e-6)


@pytest.mark.parametrize(
    ("learned", "given", "message"),
    [
        (X, np.float32(X), "divide by 255"),
        (X / 255, np.float64(X), "divide by 255"),
        (np.float32(X), X, "much larger floats"),
        (X, X.astype(np.int64), "may or may not be pixels"),
        (X, np.where(np.arange(12).reshape(-1, 1, 1, 1) == 7, np.float32("nan"), X), "sample 7"),
        (X, X * 1e300, "sample 0"),
    ],
)
def test_another_scale_is_refused(learned, given, message):
    with pytest.raises(ValueError, match=message):
        PixelFormat.of(learned).conform(given)


@pytest.mark.parametrize(
    "field", [{"kind": "grey"}, {"white": 4095}, {"any_type": 1}, {"dimmest": -1}, {"mean": None}]
)
def test_a_wrong_field_is_named(field):
    with pytest.raises(ValueError, match=f"PixelFormat: {next(iter(field))}"):
        PixelFormat(**field)
