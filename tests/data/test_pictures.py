import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from convolt.data import PictureError, read_image
from convolt.data.pictures import opened, upright_size

# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "webp", "ppm"])
def test_lossless_formats_give_their_pixels(save, noise, suffix):
    pixels = noise(5, 7, 3)
    assert np.array_equal(read_image(save(f"a.{suffix}", pixels, lossless=True)), pixels)


@pytest.mark.parametrize(
    ("suffix", "mode"), [("jpg", "RGB"), ("jpg", "CMYK"), ("tif", "CMYK"), ("gif", "P")]
)
def test_colour_modes_give_rgb(save, suffix, mode):
    image = Image.new("RGB", (16, 16), (204, 51, 102)).convert(mode)
    np.testing.assert_allclose(read_image(save(f"a.{suffix}", image))[8, 8], (204, 51, 102), atol=2)


def test_grey_is_repeated(save, noise):
    grey = noise(5, 7)
    assert np.array_equal(read_image(save("a.png", grey)), np.dstack([grey] * 3))


def test_heic_is_read_whatever_its_name(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(Image.new("RGB", (64, 32), (204, 51, 102))).save(tmp_path / "a.jpg")
    pixels = read_image(tmp_path / "a.jpg")
    assert pixels.shape == (32, 64, 3)
    np.testing.assert_allclose(pixels[8, 8], (204, 51, 102), atol=4)


def test_heic_without_its_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    (tmp_path / "a.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(50))
    with pytest.raises(PictureError, match=r"a\.HEIC.*pip install pillow-heif"):
        read_image(tmp_path / "a.HEIC")


@pytest.mark.parametrize(
    ("pixels", "options", "expected"),
    [
        ([[[0, 0, 0, 0], [0, 0, 0, 128], [9, 9, 9, 255]]], {}, [255, 127, 9]),
        ([[[0, 0], [0, 128], [9, 255]]], {}, [255, 127, 9]),
        ([[3, 0, 9]], {"transparency": 3}, [255, 0, 9]),
    ],
)
def test_transparency_lies_on_white(save, pixels, options, expected):
    path = save("a.png", np.array(pixels, np.uint8), **options)
    assert read_image(path)[0, :, 1].tolist() == expected


def test_a_transparent_palette_entry_is_white(save):
    image = Image.frombytes("P", (2, 1), bytes([0, 1]))
    image.putpalette([1, 2, 3, 4, 5, 6])
    assert read_image(save("a.gif", image, transparency=0)).tolist() == [[[255] * 3, [4, 5, 6]]]


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_upright(save, noise, suffix, orientation):
    upright, exif = noise(4, 6, 3), Image.Exif()
    exif[0x0112] = orientation
    path = save(f"a.{suffix}", STORED[orientation](upright).copy(), exif=exif, lossless=True)
    assert np.array_equal(read_image(path), upright)
    with opened(path) as image:
        assert upright_size(image) == (4, 6)


def test_damaged_exif_loses_no_picture(save, noise):
    pixels = noise(4, 6, 3)
    assert np.array_equal(read_image(save("a.png", pixels, exif=b"Exif\0\0nonsense")), pixels)


@pytest.mark.parametrize(
    ("suffix", "dtype"),
    [("png", "<u2"), ("tif", "<u2"), ("tif", ">u2"), ("tif", "i4"), ("tif", "f4")],
)
def test_deep_grey_stays_unscaled(save, noise, suffix, dtype):
    values = noise(5, 7, top=4095)
    pixels = read_image(save(f"a.{suffix}", values.astype(dtype)))
    assert pixels.dtype == np.uint16
    assert np.array_equal(pixels, np.dstack([values] * 3))


def test_fractions_span_sixteen_bits(save):
    path = save("a.tif", np.array([[0, 0.2, 1]], np.float32))
    assert read_image(path)[0, :, 0].tolist() == [0, 13107, 65535]


@pytest.mark.parametrize("values", [np.int32([[-5, 9]]), np.float32([[0.5, 2.5]])])
def test_values_that_sixteen_bits_cannot_hold_are_refused(save, values):
    with pytest.raises(PictureError, match=r"a\.tif: its values run from"):
        read_image(save("a.tif", values))


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "bmp", "tif", "webp"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_cut_off_file_is_named(save, noise, suffix, share):
    path = save(f"cut.{suffix}", noise(64, 64, 3))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(PictureError, match=rf"cut\.{suffix}"):
        read_image(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone\.png"):
        read_image(tmp_path / "gone.png")


def claim_size(path, side):
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    return path


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_001, 100_000])
def test_more_than_256_megapixels_are_refused_by_name(save, side):
    with pytest.raises(PictureError, match=r"huge\.png.*256 megapixels"):
        read_image(claim_size(save("huge.png"), side))


def test_256_megapixels_are_accepted(save):
    with opened(claim_size(save("large.png"), 16_000)) as image:
        assert image.size == (16_000, 16_000)
