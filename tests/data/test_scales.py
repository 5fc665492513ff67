"""One scale for each call, by every way in."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from convolt.data import ResizeRule, decoding, read_pictures, stacked, stream_pictures
from convolt.data.pixels import PixelFormat

SHAPE, RULE = (4, 4, 1), ResizeRule()
X = np.random.default_rng(0).integers(0, 256, (6, 8, 8), np.uint8)
DARK_FIRST = np.concatenate([X[:3] // 20, X[3:]])


def deep(pixels, white):
    return np.rint(pixels * (white / 255)).astype(np.uint16)


def unit(pictures, pixels):
    """What a model of this format makes of them, with white at 1."""
    pictures = pixels.conform(pictures)
    top = np.iinfo(pictures.dtype).max if pictures.dtype.kind == "u" else 1
    return pictures / top / pixels.unit_white


def assert_like(pictures, pixels, original):
    assert_allclose(unit(pictures, pixels), RULE.apply_to_batch(original, SHAPE) / 255, atol=0.006)


@pytest.fixture
def files(save):
    names = iter(range(1000))
    return lambda pictures: [str(save(f"{next(names)}.tif", one)) for one in pictures]


def load(pictures, pixels=None, white=None):
    return decoding.load_pictures(pictures, SHAPE, RULE, pixels, name="part", white=white)


def streamed(files, **options):
    return stacked([picture for _, picture in stream_pictures(files, SHAPE, RULE, **options)])


WAYS_IN = [
    lambda files, **options: load(files, **options).pictures,
    lambda files, **options: read_pictures(files, SHAPE, RULE, **options),
    lambda files, **options: np.concatenate(
        [*decoding.read_batches(files, SHAPE, RULE, **options)]
    ),
    streamed,
]


@pytest.mark.parametrize("read", WAYS_IN)
@pytest.mark.parametrize("trained", [X, deep(X, 4095)])
@pytest.mark.parametrize("held_bytes", [0, 70])
def test_dark_files_have_the_scale_of_their_call(files, read, trained, held_bytes, monkeypatch):
    monkeypatch.setattr(decoding, "_HELD_BYTES", held_bytes)
    pixels = load(files(trained)).pixels
    given = files([DARK_FIRST[0], *deep(DARK_FIRST[1:5], 65500), DARK_FIRST[5]])
    pictures = read(given, pixels=pixels)
    assert_like(pictures, pixels, DARK_FIRST)
    assert_like(pictures[1:2], pixels, DARK_FIRST[1:2])


@pytest.mark.parametrize("read", WAYS_IN)
def test_a_doubtful_scale_is_asked_for(files, read):
    given = files(deep(X, 16383))
    with pytest.raises(ValueError, match=r"--white.*16383 or 65535"):
        read(given, pixels=PixelFormat())
    assert_like(read(given, pixels=PixelFormat(), white=16383), PixelFormat(), X)


def test_a_scale_that_is_worked_out_is_told(files):
    given, findings = files(deep(X, 4095)), []
    assert_like(streamed(given, pixels=PixelFormat(), findings=findings), PixelFormat(), X)
    assert findings == load(given, PixelFormat()).findings
    assert "4,095" in str(*findings)
    with pytest.warns(UserWarning, match="4,095"):
        read_pictures(given, SHAPE, pixels=PixelFormat())


def test_a_stream_keeps_its_errors_in_place_while_it_looks_ahead(files, monkeypatch):
    monkeypatch.setattr(decoding, "_HELD_BYTES", 40)
    given = files(deep(X, 65535))
    given[1] = given[4] = "gone.png"
    results = stream_pictures(given, SHAPE, pixels=PixelFormat())
    assert [isinstance(one, OSError) for _, one in results] == [n in (1, 4) for n in range(6)]


@pytest.mark.parametrize("white", [1023, 4095, 65535])
@pytest.mark.parametrize("dtype", [np.uint16, np.int32])
def test_training_files_of_two_depths_share_a_scale(files, white, dtype):
    given = files([*X[:3], *deep(X[3:], white).astype(dtype)])
    pictures, _, pixels, _ = load(given)
    assert (pixels.kind, pixels.white) == ("deep", white)
    assert_like(pictures, pixels, X)
    assert_like(load(given, pixels).pictures, pixels, X)


def test_float_files_of_fractions_are_pictures(files):
    given = files(np.float32(X / 255))
    pictures, _, pixels, _ = load(given)
    assert_like(pictures, pixels, X)
    assert_like(load(files(X), pixels).pictures, pixels, X)
    twelve_bit = load(files(deep(X, 4095))).pixels
    assert_like(load(given, twelve_bit).pictures, twelve_bit, X)


@pytest.mark.parametrize("read", WAYS_IN)
def test_measurements_keep_their_values_and_mix_with_no_pixels(files, read):
    values = X[:, :4, :4].astype(np.int32) * 9 - 1000
    given = files([*values[:5], np.uint16(abs(values[5]))])
    pictures, _, pixels, _ = load(given)
    assert_array_equal(pictures[..., 0], np.float32([*values[:5], abs(values[5])]), strict=True)
    assert_array_equal(read(given, pixels=pixels), pictures)
    with pytest.raises(ValueError, match="these are pixels"):
        read(files(X), pixels=pixels)
    with pytest.raises(ValueError, match="hold measurements"):
        read(given, pixels=PixelFormat())
    with pytest.raises(ValueError, match="others 8-bit"):
        load(given + files(X))


def test_float_files_with_a_given_white_are_read_so_later(files):
    given = files(np.float32(X * 3.9))
    pictures, _, pixels, _ = load(given, white=995)
    assert_like(pictures, pixels, X)
    assert_like(load(given, pixels).pictures, pixels, X)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float64])
def test_arrays_of_whole_numbers_load_as_pixels(dtype):
    x = X[..., None].astype(dtype)
    for pixels in (None, PixelFormat()):
        assert_array_equal(load(x, pixels).pictures, RULE.apply_to_batch(X, SHAPE), strict=True)


def test_highlights_that_shrinking_dims_keep_their_scale(files):
    spots = np.zeros((4, 64, 64), np.uint16)
    spots[:, 9, 9] = 4000
    for given in (files(spots), spots[..., None]):
        pictures, _, pixels, _ = load(given)
        assert pixels.white == 4095
        assert pixels.conform(pictures) is pictures
        assert_array_equal(load(given, pixels).pictures, pictures)


def test_frames_passed_over_are_findings_from_the_cache_too(save, files):
    frames = list(map(Image.fromarray, X[:2]))
    given = [*files(X), str(save("a.gif", frames[0], save_all=True, append_images=frames[1:]))]
    findings = []
    streamed(given, findings=findings)
    assert load(given).findings == load(given).findings == findings
    assert [finding.items for finding in findings] == [given[-1:]]
