"""From users' files to arrays: pictures, data set layouts, splits and augmentation."""

from convolt.data.augmentation import Augmentation, unit_pixels
from convolt.data.dataset import Dataset, Part, load_dataset, load_evaluation
from convolt.data.decoding import read_pictures, stream_pictures
from convolt.data.files import picture_files
from convolt.data.layouts import DEMO, from_arrays, open_dataset
from convolt.data.memory import prefetch
from convolt.data.pictures import PictureError, read_image
from convolt.data.resizing import ResizeRule, stacked
from convolt.data.source import Source
from convolt.data.splits import split
from convolt.data.survey import Survey, pixel_statistics
from convolt.findings import Finding

__all__ = [
    "DEMO",
    "Augmentation",
    "Dataset",
    "Finding",
    "Part",
    "PictureError",
    "ResizeRule",
    "Source",
    "Survey",
    "from_arrays",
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
    "unit_pixels",
]
