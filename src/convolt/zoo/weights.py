"""Fetching timm's weight files, and turning their names and layouts into Convolt's."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from convolt.graph import Shape

_FILE = "model.safetensors"
_PATIENCE_SECONDS = 5
_TIMM_WORDS = {
    "kernel": "weight",
    "scale": "weight",
    "offset": "bias",
    "mean": "running_mean",
    "variance": "running_var",
    "dense1": "conv_reduce",
    "dense2": "conv_expand",
}


def download(repository: str) -> Path:
    """The repository's weights in Hugging Face's cache. Once they are there, nothing is sent."""
    import huggingface_hub as hub

    cached = hub.try_to_load_from_cache(repository, _FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        # A download would retry for half a minute before it gave up; this asks only once.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, _FILE), timeout=_PATIENCE_SECONDS)
        return Path(hub.hf_hub_download(repository, _FILE))
    except Exception as error:  # The classes depend on the HTTP library of the hub's version.
        raise ConnectionError(
            f"the weights {repository} are not cached, and could not be downloaded: {error}\n"
            f"Connect to the network and try again; or fetch {_FILE} from "
            f"https://huggingface.co/{repository} elsewhere, and pass its path as the weights; "
            "or train from scratch."
        ) from error


def read_weights(
    path: Path, shapes: Mapping[str, Shape], network: str
) -> dict[str, NDArray[np.float32]]:
    """The weights of these names and shapes, from a file or folder that holds just those."""
    path = path / _FILE if path.is_dir() else path
    path.open("rb").close()  # Python's own errors name the file; those of safetensors do not.
    try:
        with safe_open(path, "numpy") as file:
            stored = {key for key in list(file.keys()) if not key.endswith("num_batches_tracked")}
            wanted = {_timm_name(name): name for name in shapes}
            if missing := wanted.keys() - stored:
                raise ValueError(f"it lacks {min(missing)!r}")
            if extra := stored - wanted.keys():
                raise ValueError(f"the network has no place for its {min(extra)!r}")
            return {
                name: _converted(key, file.get_tensor(key), shapes[name])
                for key, name in wanted.items()
            }
    except (SafetensorError, ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a timm safetensors file of {network}: {error}") from error


def _timm_name(name: str) -> str:
    """From "layer2_0.downsample_1.scale" to "layer2.0.downsample.1.weight"."""
    words = [_TIMM_WORDS.get(word, word) for word in name.split(".")]
    return re.sub(r"_(?=\d)", ".", ".".join(words))


def _converted(key: str, array: NDArray[np.float32], shape: Shape) -> NDArray[np.float32]:
    """PyTorch's kernels are (out, in, height, width), and it keeps some dense ones as 1×1."""
    expected = (*shape[:-3:-1], *shape[:-2])
    if array.shape not in (expected, (*expected, 1, 1)):
        raise ValueError(f"its {key!r} has shape {array.shape}, not {expected}")
    axes = (2, 3, 1, 0) if len(shape) == 4 else None
    return array.reshape(expected).transpose(axes)
