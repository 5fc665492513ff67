"""The share of pictures that a model of each data set finds unfamiliar.

    python -m benchmarks.unfamiliar DATA... [--models N] [--each 10] [--size 128] [--epochs 4]

`convolt.train` learns from up to `--most` pictures, and a third of the data set is kept for the
test. The columns are those test pictures, their negatives, blank pages, noise and each other set.
"""

import argparse
from pathlib import Path

import numpy as np

import convolt
from benchmarks.audit import sample
from convolt.data.splits import split


def fitted(pictures, model):
    return model.resize.apply_to_batch(pictures, model.input_shape)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--models", type=int, help="train on the first so many data sets only")
    parser.add_argument("--most", type=int, default=4000)
    parser.add_argument("--each", type=int, help="train on so many pictures of each class")
    parser.add_argument("--size", type=int, help="for photos")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    samples = {Path(data).name: sample(data, given.most * 3 // 2) for data in given.data}
    print(f"| model of | own | negatives | blank | noise | {' | '.join(samples)} |")
    for name, (x, y) in list(samples.items())[: given.models]:
        rows, test = split(x, y, 1 / 3)
        if given.each:
            rows = np.concatenate([rows[y[rows] == label][: given.each] for label in np.unique(y)])
        size = given.size if min(x.shape[1:3]) > 64 else None
        options = {"size": size, "epochs": given.epochs, "threads": given.threads}
        model = convolt.train((x[rows], y[rows]), progress=False, **options)
        own, random = fitted(x[test], model), np.random.default_rng(0)
        noise = [random.integers(0, 256, own[:25].shape), random.normal(128, 30, own[:25].shape)]
        columns = [
            own,
            255 - own[:300],
            np.array([np.full_like(own[0], value) for value in range(0, 256, 15)]),
            np.concatenate(noise).clip(0, 255).astype(np.uint8),
            *(fitted(other[:300], model) for other, _ in samples.values()),
        ]
        shares = [model.unfamiliar(pictures).mean() for pictures in columns]
        cells = [f"{shares[0]:.1%}", *(f"{share:.0%}" for share in shares[1:])]
        cells[4 + list(samples).index(name)] = ""
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
