import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from convolt.data import PictureError, ResizeRule, read_image

pydicom = pytest.importorskip("pydicom")


@pytest.fixture
def write(tmp_path):
    def write(values, bits, kind="MONOCHROME2", **fields):
        data = pydicom.Dataset()
        data.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        data.set_pixel_data(values, kind, bits)
        data.update(fields)
        data.save_as(tmp_path / "scan", enforce_file_format=True)
        return tmp_path / "scan"

    return write


def test_pixels_state_their_white(write, noise):
    values = noise(5, 7, top=900)
    path = write(values, 12, RescaleSlope=1, RescaleIntercept=0)
    assert_array_equal(read_image(path)[..., 0], values, strict=True)
    assert ResizeRule().read(path, (5, 7, 1)).levels.stated == 4095


def test_rescaled_values_are_measurements(write, noise):
    values = noise(5, 7, top=4095)
    pixels = read_image(write(values, 12, RescaleSlope=0.5, RescaleIntercept=-1024))
    assert_array_equal(pixels[..., 0], np.float32(values / 2 - 1024), strict=True)


def test_monochrome1_is_turned_to_a_positive(write, noise):
    values = noise(5, 7, top=1023)
    assert_array_equal(read_image(write(1023 - values, 10, "MONOCHROME1"))[..., 0], values)


def test_further_frames_are_told_of(write, noise):
    frames = noise(2, 5, 7, 3)
    with pytest.warns(UserWarning, match="Only the first"):
        assert_array_equal(read_image(write(frames, 8, "RGB")), frames[0])


def test_without_the_extra_it_says_what_to_install(write, noise, monkeypatch):
    path = write(noise(5, 7), 8)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(PictureError, match=r"scan.*pip install pydicom"):
        read_image(path)
