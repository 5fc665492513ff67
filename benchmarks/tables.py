"""Results as Markdown, a row at a time, and as JSON."""

from __future__ import annotations

import json
import platform
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, TypeAlias

from llvmlite import binding

from benchmarks.contest import Result
from convolt.storage import replacing

Row: TypeAlias = dict[str, Any]

_PACKAGES = {"convolt", "llvmlite", "onnxruntime", "openvino"}
_PACKAGES |= {"jax", "keras", "tensorflow", "timm", "torch"}


def machine() -> Row:
    installed = {each.name.removesuffix("_cpu"): each.version for each in metadata.distributions()}
    versions = {name: installed[name] for name in sorted(_PACKAGES & set(installed))}
    return {
        "processor": binding.get_host_cpu_name(),
        "python": platform.python_version(),
        **versions,
    }


def timings(results: Mapping[str, Result], rivals: Sequence[str]) -> Row:
    """Each library's time, and how much faster Convolt is than the fastest of its rivals."""
    row: Row = {f"{name} ms": result.milliseconds for name, result in results.items()}
    if rivals:
        fastest = min(rivals, key=lambda name: results[name].milliseconds)
        ratio = results[fastest].milliseconds / results["convolt"].milliseconds
        row |= {"fastest peer": fastest, "ratio": ratio}
        if mixed := results.get("convolt-mixed"):
            row["mixed ratio"] = results[fastest].milliseconds / mixed.milliseconds
    return row


def publish(heading: Row, rows: Iterable[Row], path: Path | None) -> None:
    """Print each row as it comes, and keep all so far in the JSON file."""
    print(", ".join(f"{name} {value}" for name, value in heading.items()), end="\n\n")
    done: list[Row] = []
    for row in rows:
        if not done:
            _print_line(row)
            _print_line("---" for _ in row)
        _print_line(map(_cell, row.values()))
        done.append(row)
        if path:
            with replacing(path) as temporary:
                temporary.write_text(json.dumps(heading | {"rows": done}, indent=1))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
    return str(value)


def _print_line(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)
