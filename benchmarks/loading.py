"""Loading synthetic data, in turns with a plain NumPy or Pillow script that only reads it.

python -m benchmarks.loading [--files 300000]

Convolt's times include its search for copies and look-alikes, and its split.
The files have just been written, so the system has them in memory.
"""

import argparse
import io
import os
import tempfile
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.entry import timed
from benchmarks.tables import Row, machine, publish
from convolt.data import load_dataset, read_pictures
from convolt.machine import available_cores

ROUNDS = 3
SMALL, USUAL = (32, 32, 3), (224, 224, 3)

random = np.random.default_rng(0)


def compare(name, ours, peer, folder: Path, cached=False) -> Row:
    """The best of some rounds, each of which starts with an empty cache."""
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory(dir=folder) as cache:
            os.environ["CONVOLT_CACHE"] = cache
            rounds.append([timed(work) for work in [peer, ours, ours][: 2 + cached]])
    plain, first, *again = np.min(rounds, axis=0).tolist()
    row = {"data": name, "plain s": plain, "convolt s": first, "ratio": plain / first}
    return row | {"from the cache s": again[0] if cached else ""}


def pixel_table(folder: Path) -> Row:
    path, count = folder / "digits.csv", 42_000
    pixels = random.integers(256, size=(count, 784)) * (random.random((count, 784)) < 0.2)
    header = ",".join(["label", *(f"pixel{number}" for number in range(784))])
    np.savetxt(path, np.c_[np.arange(count) % 10, pixels], "%d", ",", header=header, comments="")
    peer = partial(np.loadtxt, path, delimiter=",", skiprows=1)
    return compare(f"CSV of {count:,} × 785", partial(load_dataset, path), peer, folder)


def small_arrays(folder: Path) -> Row:
    path, count = folder / "arrays.npz", 300_000
    np.savez(path, x=random.integers(0, 256, (count, 28, 28), np.uint8), y=np.arange(count) % 10)

    def peer():
        images = map(Image.fromarray, np.load(path)["x"])
        return np.array([np.asarray(image.resize((32, 32), Image.BILINEAR)) for image in images])

    ours = partial(load_dataset, path, (32, 32, 1))
    return compare(f".npz of {count:,} pictures, 28×28 to 32×32", ours, peer, folder)


def jpeg_folders(root: Path, count: int, size: tuple[int, int], different: int) -> Path:
    """Ten class folders of smooth pictures with a little grain, which repeat."""
    contents = []
    for _ in range(different):
        smooth = Image.fromarray(random.integers(0, 240, (6, 6, 3), np.uint8)).resize(size)
        grain = random.integers(0, 8, (*size[::-1], 1), np.uint8)
        Image.fromarray(np.minimum(smooth, 240) + grain).save(file := io.BytesIO(), "JPEG")
        contents.append(file.getvalue())
    for label in range(10):
        (root / str(label)).mkdir(parents=True)
        for number in range(label, count, 10):
            (root / f"{label}/{number}.jpg").write_bytes(contents[number % different])
    return root


def read_plainly(path: str, side: int, draft: bool):
    with Image.open(path) as image:
        if draft:
            image.draft(None, (2 * side, 2 * side))
        return np.asarray(image.convert("RGB").resize((side, side), Image.BILINEAR))


def read_on_all_cores(root: Path, side: int, draft: bool):
    files = sorted(map(str, root.glob("*/*.jpg")))
    with Pool(available_cores()) as pool:
        return np.array(pool.map(partial(read_plainly, side=side, draft=draft), files))


def rows(folder: Path, files: int):
    yield pixel_table(folder)
    yield small_arrays(folder)
    small = jpeg_folders(folder / "small", files, SMALL[:2], different=1000)
    ours, peer = partial(load_dataset, small), partial(read_on_all_cores, small, SMALL[0], False)
    yield compare(f"{files:,} JPEG files of 32×32", ours, peer, folder, cached=True)
    table = folder / "labels.csv"
    lines = (f"{path.relative_to(folder)},{path.parent.name}\n" for path in small.glob("*/*"))
    table.write_text("path,label\n" + "".join(lines), "utf-8")
    yield compare("the same files, from a table", partial(load_dataset, table), peer, folder, True)
    photos = jpeg_folders(folder / "photos", 100, (4000, 3000), different=10)
    for purpose, read, draft in ("train", load_dataset, True), ("predict", read_pictures, False):
        name = f"100 photos of 12 megapixels to 224×224, to {purpose}"
        peer = partial(read_on_all_cores, photos, USUAL[0], draft)
        yield compare(name, partial(read, photos, USUAL), peer, folder, cached=draft)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=60_000, help="how many small JPEG files")
    count = parser.parse_args().files
    with tempfile.TemporaryDirectory() as scratch:
        publish(machine(), rows(Path(scratch), count), None)
