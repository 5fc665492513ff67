"""Files of format version 1, restated in today's format. Their tensors need no change."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from convolt import nn
from convolt.data.pixels import DEEP_WHITE, PixelFormat
from convolt.data.sketches import digests
from convolt.errors import flag
from convolt.graph import Array
from convolt.tasks import task_for
from convolt.tasks.classification import Classification


def from_version_1(saved: dict[str, Any]) -> dict[str, Any]:
    upgrade = _model if saved["format"] == "model" else _checkpoint
    return saved | upgrade(saved) | {"migrated": True}


def _model(saved: dict[str, Any]) -> dict[str, Any]:
    # As one block, so that the limits on nesting and size hold for all layers together.
    block = nn.restore({"type": "Block", "settings": {"layers": saved["layers"]}}, nn.Block)
    architecture = nn.Architecture.chain(block.layers, saved["input_shape"])
    if normalization := saved["normalization"]:
        (x,) = architecture.inputs
        x = replace(x, normalization=nn.Normalization(**normalization))
        architecture = replace(architecture, inputs=(x,))
    task = task_for(architecture.structure.output.shape[1:], nn.restore(saved["loss"], nn.Loss))
    task = replace(task, labels=saved["classes"])
    if isinstance(task, Classification):
        task = replace(task, temperature=saved["temperature"])
    resize = dict(saved["resize"] or {})
    pixels = _pixels(
        saved["pixels"], resize.pop("white", DEEP_WHITE), resize.pop("eight_bit", False)
    )
    return {
        "architecture": nn.describe(architecture),
        "tasks": [nn.describe(task)],
        "preprocessing": [{"resize": resize or None, "pixels": pixels and asdict(pixels)}],
    }


def _pixels(were_pixels: bool | None, white: int, eight_bit: bool) -> PixelFormat | None:
    if were_pixels is not None and not flag("pixels", were_pixels):
        return PixelFormat("measurements")
    if white == DEEP_WHITE and (were_pixels is None or eight_bit):
        return PixelFormat() if were_pixels else None
    return PixelFormat("deep", white, dimmest=0)


def _checkpoint(saved: dict[str, Any]) -> dict[str, Any]:
    state, settings = dict(saved["state"]), saved["settings"]
    sums = {"loss": state.pop("loss_sum"), "accuracy": state.pop("right")}
    counts_answers = settings["classes"] or settings["loss"].startswith("BinaryCrossEntropy")
    if not (counts_answers or sums["accuracy"]):
        del sums["accuracy"]
    later = ", rotate=0.0, turn=False, contrast=0.0, colour=0.0)"
    settings = settings | {"augmentation": settings["augmentation"].removesuffix(")") + later}
    if (normalization := settings["normalization"]) != "None":
        settings["normalization"] = normalization.removesuffix(")") + ", bgr=False)"
    return {"state": state | {"sums": sums}, "settings": settings}


def held_back(
    samples: Array, strata: Array | None, rows: Array, fraction: float, seed: int
) -> Array:
    """The rows that a run of version 1 held back, which its checkpoint does not list."""
    classes = np.unique(rows * 0 if strata is None else strata[rows], return_inverse=True)[1]
    for groups in (digests(samples)[rows], rows):
        _, first, group = np.unique(groups, return_index=True, return_inverse=True)
        clear = np.setdiff1d(np.arange(len(first)), group[classes != classes[first][group]])
        drawn = np.random.default_rng(seed).permutation(np.sort(first[clear]))
        drawn = drawn[np.argsort(classes[drawn], kind="stable")]
        counts = np.bincount(classes[drawn])
        quotas = (exact := counts * fraction).astype(int)
        by_remainder = np.argsort(quotas - exact, kind="stable")
        missing = max(1, round(exact.sum())) - quotas.sum()
        quotas[by_remainder[(quotas < counts - 1)[by_remainder]][:missing]] += 1
        if quotas.any():
            break
    rank = np.arange(len(drawn)) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.asarray(rows[np.isin(group, group[drawn[rank < np.repeat(quotas, counts)]])])
