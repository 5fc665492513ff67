"""Matplotlib without pyplot: figures that share no state, and labels that stay plain text."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any

from matplotlib import figure, font_manager

from convolt.storage import replacing

# Matplotlib's own font has no Chinese, Japanese or Korean. These come with Linux, macOS or Windows.
_FONTS = (
    *("DejaVu Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei"),
    *("Droid Sans Fallback", "Hiragino Sans GB", "Arial Unicode MS"),
    *("Microsoft YaHei", "Malgun Gothic"),
)


class Figure(figure.Figure):
    """Shows itself in a notebook, as a plain figure does only once pyplot has been used."""

    def __init__(self, figsize: tuple[float, float], dpi: float = 120, **options: Any) -> None:
        super().__init__(figsize, dpi, **{"layout": "constrained", **options})

    def encoded(self, file_format: str) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format=file_format)
        return buffer.getvalue()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole figure or nothing, in the format that the path's ending names."""
        path = Path(path)
        data = self.encoded(path.suffix[1:] or "png")
        with replacing(path) as temporary:
            temporary.write_bytes(data)

    def _repr_png_(self) -> bytes:
        return self.encoded("png")


def literal() -> dict[str, Any]:
    """Options for text that holds a user's names: any script, and no formulas between dollars."""
    installed = font_manager.get_font_names()
    families = [family for family in _FONTS if family in installed]
    return {"fontfamily": families, "parse_math": False, "usetex": False}
