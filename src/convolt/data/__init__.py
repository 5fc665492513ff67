"""From users' files to arrays: pictures, data set layouts, splits and augmentation."""

from convolt.data.augmentation import Augmentation, unit_pixels
from convolt.data.decoding import read_pictures, stream_pictures
from convolt.data.files import picture_files
from convolt.data.pictures import PictureError, read_image
from convolt.data.resizing import ResizeRule, stacked
from convolt.data.splits import split

__all__ = [
    "Augmentation",
    "PictureError",
    "ResizeRule",
    "picture_files",
    "read_image",
    "read_pictures",
    "split",
    "stacked",
    "stream_pictures",
    "unit_pixels",
]
