"""The public names of `convolt.data`."""

from convolt.data.augmentation import Augmentation
from convolt.data.dataset import Dataset, load_dataset, load_evaluation
from convolt.data.decoding import read_pictures, stream_pictures
from convolt.data.files import find_pictures, picture_files
from convolt.data.groups import Groups, find_groups
from convolt.data.layouts import DEMO, from_arrays, open_dataset
from convolt.data.manifest import Manifest, ReadOptions
from convolt.data.memory import prefetch
from convolt.data.part import Part
from convolt.data.pictures import PictureError, read_image
from convolt.data.pixels import PixelFormat
from convolt.data.resizing import ResizeRule, stacked
from convolt.data.splits import folds, hold_out, split
from convolt.data.survey import Survey, pixel_statistics
from convolt.findings import Finding

__all__ = [
    "DEMO",
    "Augmentation",
    "Dataset",
    "Finding",
    "Groups",
    "Manifest",
    "Part",
    "PictureError",
    "PixelFormat",
    "ReadOptions",
    "ResizeRule",
    "Survey",
    "find_groups",
    "find_pictures",
    "folds",
    "from_arrays",
    "hold_out",
    "load_dataset",
    "load_evaluation",
    "open_dataset",
    "picture_files",
    "pixel_statistics",
    "prefetch",
    "read_image",
    "read_pictures",
    "split",
    "stacked",
    "stream_pictures",
]
