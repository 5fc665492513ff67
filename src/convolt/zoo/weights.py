"""Fetching published weight files, and turning their names and layouts into Convolt's."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from convolt.display.text import lines
from convolt.graph import Shape


class Pin(NamedTuple):
    """The one version of a repository's weights that Convolt accepts."""

    commit: str
    sha256: str


PINS = {
    "timm/resnet18.a1_in1k": Pin(
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "timm/resnet34.a1_in1k": Pin(
        "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf",
        "829a220f9529d2b1ffdc8719d3273463001e0daf411eaf1916865d9db62c0ed2",
    ),
    "timm/resnet50.a1_in1k": Pin(
        "767268603ca0cb0bfe326fa87277f19c419566ef",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
    "timm/mobilenetv3_large_100.ra_in1k": Pin(
        "96f46a1c52932f27492dff66c72378eb99b443a7",
        "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
    ),
    "timm/efficientnet_b0.ra_in1k": Pin(
        "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
        "d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd",
    ),
    "timm/convnext_tiny.fb_in22k_ft_in1k": Pin(
        "bc48a87f119bae1b06418f5340bfa97ef75d4609",
        "77b619e187de71bce58721689da0c009e84cc20677293d7d43105307e34d868a",
    ),
    "facebook/dinov2-small": Pin(
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
}

_FILE = "model.safetensors"
_ONLY_FOR_TRAINING = "num_batches_tracked", "mask_token"
_TORCH_WORDS = {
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

    pin = PINS[repository]
    cached = [hub.try_to_load_from_cache(repository, _FILE, revision=x) for x in (pin.commit, None)]
    for file in cached:
        if isinstance(file, str) and _sha256(file) == pin.sha256:
            return Path(file)
    damaged = isinstance(cached[0], str)
    try:
        file = _fetch(repository, pin, again=damaged)
        if _sha256(file) != pin.sha256:
            raise ValueError(f"what arrived does not have their SHA-256, {pin.sha256}")
    except Exception as error:  # The classes depend on the HTTP library of the hub's version.
        state = "damaged in the cache" if damaged else "not cached"
        raise ConnectionError(
            lines(
                f"the weights {repository} are {state}, and could not be downloaded from "
                f"{hub.constants.ENDPOINT}:",
                f"  {type(error).__name__}: {' '.join(str(error).split())}",
                f"Try again; or fetch {_FILE} from https://huggingface.co/{repository} elsewhere, "
                "and pass its path as the weights; or train from scratch.",
            )
        ) from error
    return Path(file)


def _fetch(repository: str, pin: Pin, again: bool) -> str:
    import huggingface_hub as hub
    from huggingface_hub.errors import HfHubHTTPError

    def fetch(token: bool) -> str:
        # A download would retry for half a minute, and then hide the cause. This asks only once.
        url = hub.hf_hub_url(repository, _FILE, revision=pin.commit)
        hub.get_hf_file_metadata(url, token=token, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
        return hub.hf_hub_download(
            repository, _FILE, revision=pin.commit, token=token, force_download=again
        )

    try:
        return fetch(token=False)  # The weights are public, and a stale token would be refused.
    except HfHubHTTPError as error:
        if error.response.status_code in (401, 403, 429) and hub.get_token():
            return fetch(token=True)  # A company's mirror, or a hub that limits strangers.
        raise


def _sha256(file: str) -> str:
    with Path(file).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def read_weights(
    path: Path, shapes: Mapping[str, Shape], network: str, patterns: Mapping[str, str] | None = None
) -> dict[str, NDArray[np.float32]]:
    """The weights of these names and shapes, from a file or folder that holds just those."""
    path = path / _FILE if path.is_dir() else path
    path.open("rb").close()  # Python's own errors name the file; those of safetensors do not.
    try:
        with safe_open(path, "numpy") as file:
            stored = {key for key in list(file.keys()) if not key.endswith(_ONLY_FOR_TRAINING)}
            wanted = {_torch_name(name, patterns or {}): name for name in shapes}
            if missing := wanted.keys() - stored:
                raise ValueError(f"it lacks {min(missing)!r}")
            if extra := stored - wanted.keys():
                raise ValueError(f"the network has no place for its {min(extra)!r}")
            return {
                name: _converted(key, file.get_tensor(key), shapes[name])
                for key, name in wanted.items()
            }
    except (SafetensorError, ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a safetensors file of {network}: {error}") from error


def _torch_name(name: str, patterns: Mapping[str, str]) -> str:
    """From "layer2_0.downsample_1.scale" to "layer2.0.downsample.1.weight"."""
    for pattern, replacement in patterns.items():
        name = re.sub(pattern, replacement, name)
    words = [_TORCH_WORDS.get(word, word) for word in name.split(".")]
    return re.sub(r"_(?=\d)", ".", ".".join(words))


def _converted(key: str, array: NDArray[np.float32], shape: Shape) -> NDArray[np.float32]:
    """PyTorch's kernels are (out, in, height, width), and it keeps some dense ones as 1×1."""
    axes = {2: (1, 0), 4: (2, 3, 1, 0)}.get(len(shape), range(len(shape)))
    expected = tuple(shape[axis] for axis in np.argsort(axes))
    if array.shape not in (expected, (*expected, 1, 1)):
        raise ValueError(f"its {key!r} has shape {array.shape}, not {expected}")
    return array.reshape(expected).transpose(axes)
