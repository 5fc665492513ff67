import io
import zlib

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from convolt.data import PictureError, ResizeRule, read_image
from convolt.data.pictures import opened

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
GEOTIFF = [(34735, "H", 4, (1, 1, 0, 0))]


@pytest.fixture
def write(tmp_path):
    def write(values, **options):
        tifffile.imwrite(tmp_path / "a.tif", values, **{"metadata": None} | options)
        return tmp_path / "a.tif"

    return write


def read(path):
    """`read_image`, held to what the header promised."""
    pixels = read_image(path)
    with opened(path) as file:
        assert (*file.size, 3 if file.channels == 1 else file.channels) == pixels.shape
        assert file.deep == (pixels.dtype != np.uint8)
    return pixels


def rewritten(path, change, **tags):
    """The file with each strip or tile changed, and with other tags: what tifffile cannot write."""
    with tifffile.TiffFile(path, mode="r+") as file:
        page, whole = file.pages.first, path.read_bytes()
        places = zip(page.dataoffsets, page.databytecounts, strict=True)
        segments = [change(whole[start : start + length]) for start, length in places]
        lengths = [len(segment) for segment in segments]
        file.filehandle.seek(len(whole))
        file.filehandle.write(b"".join(segments))
        kind = "Tile" if page.is_tiled else "Strip"
        offsets = (len(whole) + np.cumsum([0, *lengths[:-1]])).tolist()
        for name, value in (
            tags | {f"{kind}Offsets": offsets, f"{kind}ByteCounts": lengths}
        ).items():
            page.tags[name].overwrite(value)
    return path


def lzw(data):
    image, file = Image.frombytes("L", (len(data), 1), data), io.BytesIO()
    image.save(file, "TIFF", compression="tiff_lzw")
    tags = Image.open(file).tag_v2
    return file.getvalue()[tags[273][0] :][: tags[279][0]]


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", ">i2", "f4"])
@pytest.mark.parametrize("layout", [{"rowsperstrip": 7}, {"tile": (16, 16)}])
@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize("compressed", [False, True])
def test_bands_keep_their_values(write, noise, dtype, layout, planar, compressed):
    values = (noise(20, 35, 5, top=30000) - (9000.0 if "u" not in dtype else 0)).astype("i4")
    values = values.astype(dtype)
    stored = np.moveaxis(values, 2, 0) if planar == "separate" else values
    path = write(stored, photometric="minisblack", planarconfig=planar, **layout)
    pixels = read(rewritten(path, lzw, Compression=5) if compressed else path)
    assert_array_equal(pixels, values)
    assert pixels.dtype == {"u1": "u1", "u2": "u2"}.get(dtype[-2:], "f4")


@pytest.mark.parametrize("byteorder", "<>")
def test_lzw_with_a_predictor(write, noise, byteorder):
    values = noise(9, 11, 3, top=65535)
    path = write(values, compression="zlib", predictor=True, byteorder=byteorder)
    assert_array_equal(read(path), values)
    path = rewritten(path, lambda data: lzw(zlib.decompress(data)), Compression=5)
    assert_array_equal(read(path), values)


@pytest.mark.parametrize("compression", ["tiff_lzw", "tiff_adobe_deflate"])
def test_floats_with_a_predictor(save, noise, compression):
    values = np.float32(noise(9, 11) / 7 - 3)
    path = save("a.tif", values, compression=compression, tiffinfo={317: 3})
    assert_array_equal(read(path)[..., 0], values)


@pytest.mark.parametrize("compression", ["jpeg", "packbits", "tiff_lzw", "tiff_adobe_deflate"])
def test_pillows_compressions(save, compression):
    path = save("a.tif", Image.new("RGB", (16, 16), (204, 51, 102)), compression=compression)
    assert_allclose(read(path)[8, 8], (204, 51, 102), atol=2)


def test_four_bands_compressed_as_jpeg(save):
    bands = (204, 51, 102, 30)
    path = save("a.tif", Image.new("RGBX", (16, 16), bands), compression="jpeg")
    assert_allclose(read(path)[8, 8], bands, atol=2)


def test_a_fax_and_a_palette(save, noise):
    bits = noise(9, 11) > 127
    assert_array_equal(read(save("a.tif", bits, compression="group4"))[..., 0], bits * 255)
    image = Image.fromarray(noise(9, 11, 3)).quantize(16)
    assert_array_equal(read(save("b.tif", image)), image.convert("RGB"))


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_packed_bits_state_their_white(write, noise, bits):
    def packed(data):
        each = np.unpackbits(np.frombuffer(data, np.uint8)).reshape(-1, 16)[:, -bits:]
        return np.packbits(each.reshape(5, -1), axis=1).tobytes()

    values = noise(5, 7, 3, top=2**bits - 1)
    path = rewritten(write(values, byteorder=">"), packed, BitsPerSample=(bits,) * 3)
    assert_array_equal(read(path), values)
    assert ResizeRule().read(path, (5, 7, 3)).levels.stated == 2**bits - 1


@pytest.mark.parametrize("top", [255, 65535])
def test_min_is_white(write, noise, top):
    values = noise(5, 7, top=top)
    assert_array_equal(read(write(top - values, photometric="miniswhite"))[..., 0], values)


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}])
def test_a_microscopes_channels(write, noise, options):
    stack = noise(3, 4, 5, 7, top=4095)
    path = write(stack[0], metadata={"axes": "CYX"}, **options)
    assert_array_equal(read(path), np.dstack(stack[0]))
    with pytest.warns(UserWarning, match="Only the first"):
        path = write(stack, metadata={"axes": "ZCYX"}, **options)
        assert_array_equal(read(path), np.dstack(stack[0]))


def test_an_imagej_stack_that_describes_only_its_first_page(write, noise):
    stack = noise(2, 5, 7, top=4095)
    path = write(stack, imagej=True, truncate=True, byteorder=">", metadata={"axes": "CYX"})
    assert_array_equal(read(path), np.dstack(stack))


def test_a_stack_that_is_cut_off_is_refused(write, noise):
    path = write(noise(3, 50, 70), imagej=True, metadata={"axes": "CYX"})
    path.write_bytes(path.read_bytes()[:6000])
    with pytest.raises(PictureError, match="cut off"):
        read_image(path)


@pytest.mark.parametrize(("shape", "axis"), [((6, 9, 11), 0), ((9, 11, 6), 2), ((9, 9, 13), 2)])
def test_an_array_saved_as_it_is(write, noise, shape, axis):
    values = noise(*shape, top=4095)
    with pytest.warns(UserWarning, match="three unnamed axes"):
        assert_array_equal(read(write(values, metadata={})), np.moveaxis(values, axis, 2))


def test_a_thumbnail_is_no_page(tmp_path, noise):
    values = noise(20, 30, 3)
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(values[:4, :7], subfiletype=1, metadata=None)
        file.write(values, metadata=None)
    assert_array_equal(read(tmp_path / "a.tif"), values)


@pytest.mark.parametrize("tags", [[], GEOTIFF])
@pytest.mark.parametrize("kind", ["assocalpha", "unassalpha"])
def test_real_transparency_lies_on_white(write, kind, tags):
    grey = 20 if kind == "assocalpha" else 100
    values = np.uint16([[[0, 0, 0, 0], [grey, grey, grey, 51], [9, 9, 9, 255]]]) * 257
    path = write(values, photometric="rgb", extrasamples=[kind], extratags=tags)
    assert read(path)[0, :, 0].tolist() == [65535, 224 * 257, 9 * 257]


def test_an_infrared_band_is_no_transparency(write, noise):
    values = noise(9, 11, 4)
    path = write(values, photometric="rgb", extrasamples=["unspecified"])
    assert_array_equal(read(path), values)
    colours, _, (note,) = ResizeRule().read(path, (9, 11, 3))
    assert_array_equal(colours, values[..., :3])
    assert "red, green and blue" in note
    with pytest.raises(PictureError, match="4 channels, and the model takes 5"):
        ResizeRule().apply(path, (9, 11, 5))
    path = write(values, photometric="rgb", extrasamples=["unassalpha"], extratags=GEOTIFF)
    with pytest.warns(UserWarning, match="marked as transparency"):
        assert_array_equal(read(path), values)


def test_a_saturated_band_stays_one_for_a_model_of_four(write):
    values = np.full((4, 4, 4), 255, np.uint8)
    path = write(values, photometric="rgb", extrasamples=["unassalpha"], extratags=GEOTIFF)
    assert_array_equal(ResizeRule().apply(path, (4, 4, 4)), values)


def test_missing_values_are_filled_and_told_of(write):
    path = write(np.float32([[1, np.nan, -9999, 3]]), extratags=[(42113, "s", 0, "-9999")])
    with pytest.warns(UserWarning, match="Missing values"):
        assert read(path)[0, :, 0].tolist() == [1, 2, 2, 3]


def test_a_claim_of_many_large_bands_is_refused(write, noise):
    path = write(noise(4, 4, 40), photometric="minisblack", planarconfig="contig")
    with pytest.raises(PictureError, match="more than 2 GB"):
        read_image(rewritten(path, bytes, ImageWidth=15000, ImageLength=15000))
