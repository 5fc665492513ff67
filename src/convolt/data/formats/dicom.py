"""DICOM, through pydicom. Values are in the scanner's units, and no display window is applied."""

from __future__ import annotations

from typing import IO, Any

import numpy as np

from convolt.data.formats.base import FILLED, FIRST_FRAME, PictureFile, filled, held, require_modest
from convolt.graph import Array


class DicomFile(PictureFile):
    def __init__(self, file: IO[bytes]) -> None:
        try:
            import pydicom
        except ImportError:
            raise ValueError("DICOM needs the extra 'dicom': pip install pydicom") from None
        self._data = data = pydicom.dcmread(file, force=True)
        kinds = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
        if "Rows" not in data or not any(kind in data for kind in kinds):
            raise ValueError("it is damaged, or is a DICOM file that holds no picture")
        if "TransferSyntaxUID" not in data.file_meta:  # Old files have no header.
            data.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
            if not data.original_encoding[1]:
                data.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRBigEndian
        self.size = (data.Rows, data.Columns)
        self._palette = data.PhotometricInterpretation == "PALETTE COLOR"
        self.channels = 3 if self._palette else data.SamplesPerPixel
        require_modest(*self.size, 4 * self.channels)
        self._bits = data.get("BitsStored", data.BitsAllocated)
        self._rescale = self._rescaling() if self.channels == 1 else None
        self.deep = self._bits > 8 or self._palette or self._rescale is not None
        if 8 < self._bits < 16 and not self._palette and self._rescale is None:
            self.white = 2**self._bits - 1
        if int(data.get("NumberOfFrames") or 1) > 1:
            self.notes = (FIRST_FRAME,)

    @property
    def memory(self) -> int:
        return 16 * self.size[0] * self.size[1] * self.channels

    def read(self, channels: int | None = None) -> Array:
        from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
        from pydicom.pixels.utils import pixel_array

        try:
            values = pixel_array(self._data, index=0)
        except RuntimeError as error:  # Its lines name the packages that can decompress the file.
            raise ValueError(" ".join(str(error).split())) from error
        if self._palette:
            colours = apply_color_lut(values, self._data)[..., :3]
            # pydicom reads a plain palette as little-endian, whatever the file is.
            big_endian = not self._data.original_encoding[1]
            plain = "RedPaletteColorLookupTableData" in self._data
            return held(colours.byteswap() if big_endian and plain else colours)
        if self._data.PhotometricInterpretation == "MONOCHROME1":  # The least value is white.
            values = (2**self._bits - 1 if values.dtype.kind == "u" else -1) - values
        if self._rescale is not None:
            values = apply_modality_lut(values, self._rescale)
        values = held(values * np.uint8(255) if self._bits == 1 else values)
        if filled(values):
            self.notes += (FILLED,)
        return values

    def _rescaling(self) -> Any:
        """The part of the file that turns stored values into units, if that changes them."""
        places = [self._data]
        for name in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
            for group in (self._data.get(name) or [])[:1]:
                places += group.get("PixelValueTransformationSequence") or []
        for place in places:
            line = (place.get("RescaleSlope"), place.get("RescaleIntercept"))
            if place.get("ModalityLUTSequence") or (None not in line and line != (1, 0)):
                return place
        return None
