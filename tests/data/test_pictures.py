import struct
import sys
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image

from convolt.data import PictureError, read_image
from convolt.data.formats.tiny_jpeg import TinyJpeg
from convolt.data.pictures import opened

from needs import needs_links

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
    with opened(path) as file:
        assert file.size == (4, 6)


def test_damaged_exif_loses_no_picture(save, noise):
    pixels = noise(4, 6, 3)
    assert np.array_equal(read_image(save("a.png", pixels, exif=b"Exif\0\0nonsense")), pixels)


@pytest.mark.parametrize(
    ("suffix", "dtype"),
    [("png", "<u2"), ("tif", "<u2"), ("tif", ">u2"), ("pgm", "<u2")],
)
def test_deep_grey_stays_unscaled(save, noise, suffix, dtype):
    values = noise(5, 7, top=4095)
    pixels = read_image(save(f"a.{suffix}", values.astype(dtype)))
    assert pixels.dtype == np.uint16
    assert np.array_equal(pixels, np.dstack([values] * 3))


@pytest.mark.parametrize("values", [np.int32([[-5, 9]]), np.float32([[0.25, 2.5]])])
def test_signed_and_float_files_keep_their_values(save, values):
    pixels = read_image(save("a.tif", values))
    np.testing.assert_array_equal(pixels[..., 0], np.float32(values), strict=True)


def deep_png(path, pixels):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    return path


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_deep_colour_png_keeps_all_its_bits(tmp_path, noise, channels):
    pixels = noise(5, 7, channels, top=65535)
    expected = np.broadcast_to(pixels[..., : 1 if channels == 2 else 3], (5, 7, 3)).copy()
    if channels != 3:
        pixels[..., -1], pixels[0, :, -1], expected[0] = 65535, 0, 65535
    assert np.array_equal(read_image(deep_png(tmp_path / "a.png", pixels)), expected)


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0, "comment": "a"}])
def test_tiny_jpegs_are_exactly_pillows(save, noise, mode, options):
    path = save("a.jpg", Image.fromarray(noise(21, 34, 3)).convert(mode), **options)
    with opened(path) as file, Image.open(path) as image:
        assert isinstance(file, TinyJpeg)
        assert np.array_equal(read_image(path), image.convert("RGB"))


def test_a_tiny_jpeg_is_turned_upright(save, noise):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert read_image(save("a.jpg", noise(4, 6, 3), exif=exif)).shape == (6, 4, 3)


def test_avif_is_read_whatever_its_name(save):
    path = save("a.jpg", Image.new("RGB", (16, 8), (204, 51, 102)), format="AVIF")
    np.testing.assert_allclose(read_image(path)[4, 8], (204, 51, 102), atol=4)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "tif"])
def test_further_frames_are_told_of(save, suffix):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    path = save(f"a.{suffix}", first, save_all=True, append_images=[second], lossless=True)
    with pytest.warns(UserWarning, match=rf"Only the first.*a\.{suffix}"):
        assert read_image(path)[0, 0].tolist() == [255, 0, 0]


@needs_links
def test_a_link_to_itself_is_an_unreadable_file(tmp_path):
    (tmp_path / "self.png").symlink_to("self.png")
    with pytest.raises(OSError, match=r"cannot read .*self\.png"):
        read_image(tmp_path / "self.png")


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_pillows_guard_is_not_changed_and_is_named_if_it_applies(save, monkeypatch, suffix, mode):
    image = Image.new("RGB" if suffix == "png" else mode, (30, 30))
    path, filters = save(f"a.{suffix}", image, compression="tiff_lzw"), list(warnings.filters)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    try:
        outcome = read_image(path).shape
    except PictureError as error:  # Newer Pillows apply it inside their readers of JPEG and TIFF.
        outcome = "MAX_IMAGE_PIXELS" in str(error) and suffix != "png"
    assert outcome in ((30, 30, 3), True)
    assert (Image.MAX_IMAGE_PIXELS, warnings.filters) == (100, filters)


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


@pytest.mark.parametrize("side", [16_001, 100_000])
def test_more_than_256_megapixels_are_refused_by_name(save, side):
    with pytest.raises(PictureError, match=r"huge\.png.*256 megapixels"):
        read_image(claim_size(save("huge.png"), side))


def test_256_megapixels_are_accepted(save):
    with opened(claim_size(save("large.png"), 16_000)) as file:
        assert file.size == (16_000, 16_000)
