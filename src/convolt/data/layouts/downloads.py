"""Well-known data sets, downloaded once and checked against their checksums at each use."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from convolt.data.memory import writable_cache
from convolt.display.terminal import Advance, is_watched, progress
from convolt.display.text import lines
from convolt.storage import cache_folder


class Download(NamedTuple):
    url: str
    files: Mapping[str, str]
    """The SHA-256 of each file, by name."""
    class_names: tuple[str, ...] = ()


def _idx_files(*checksums: str) -> dict[str, str]:
    kinds = ("images-idx3-ubyte.gz", "labels-idx1-ubyte.gz")
    names = [f"{part}-{kind}" for part in ("train", "t10k") for kind in kinds]
    return dict(zip(names, checksums, strict=True))


DATA_SETS = {
    "mnist": Download(
        "https://storage.googleapis.com/cvdf-datasets/mnist",
        _idx_files(
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
    "fashion-mnist": Download(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        _idx_files(
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
        (
            *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
            *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        ),
    ),
    "cifar10": Download(
        "https://www.cs.toronto.edu/~kriz",
        {
            "cifar-10-binary.tar.gz": (
                "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
            )
        },
    ),
}


@contextmanager
def fetched(name: str) -> Iterator[Path]:
    """A folder with the data set's files. Archives are unpacked anew, from the checked copy."""
    import pooch

    download = DATA_SETS[name]
    mirror = os.environ.get("CONVOLT_MIRROR")
    url = f"{mirror.rstrip('/')}/{name}" if mirror else download.url
    # Windows cannot delete a file that is still mapped.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        folder = cache_folder("downloads") / name
        if not writable_cache("downloads") and not all(
            (folder / file).is_file() and pooch.file_hash(folder / file) == checksum
            for file, checksum in download.files.items()
        ):
            folder = Path(temporary) / "download"
        unpacked = Path(temporary) / "unpacked"
        for file, checksum in download.files.items():
            unpack = pooch.Untar(extract_dir=unpacked) if file.endswith(".tar.gz") else None
            try:
                with _Bar(f"Downloading {file}") as bar:
                    pooch.retrieve(
                        f"{url}/{file}", f"sha256:{checksum}", file, folder, unpack, progressbar=bar
                    )
            except (OSError, ValueError) as error:
                advice = "If you have its files, give their folder instead of the name."
                raise OSError(
                    lines(f"cannot download {name} from {url}: {error}", advice)
                ) from error
        yield unpacked if unpacked.exists() else folder


class _Bar(ExitStack):
    """Convolt's bar, with the methods that Pooch calls. It appears only once bytes arrive."""

    def __init__(self, activity: str) -> None:
        super().__init__()
        self.total = self._done = 0
        self._activity = activity
        self._advance: Advance | None = None

    def update(self, count: int) -> None:
        if self._advance is None:
            self._advance = self.enter_context(progress(self._activity, shown=is_watched()))
        self._done += count
        if self.total:  # A server need not give the length.
            self._advance(min(self._done, self.total), self.total)

    def reset(self) -> None:
        """Pooch starts again at the end, only to fill the bar in one go."""
