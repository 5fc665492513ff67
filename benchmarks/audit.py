"""How much of what is planted in real data `convolt audit` finds.

    python -m benchmarks.audit DATA... [--most 5000] [--seeds 3] [--scratch]

Each data set is audited as it is; with 5% of its labels changed at random; and with 1% of its
pictures replaced by those of the other data sets given.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from convolt.audit import audit
from convolt.audit.loading import load_whole
from convolt.data import ResizeRule, open_dataset


def sample(data, most):
    """Pictures from all parts, in a random order, with their class numbers."""
    whole = load_whole(open_dataset(data), None, lambda done, total: None).samples
    rows = np.random.default_rng(0).permutation(len(whole))[:most]
    return whole.pictures[rows], whole.labels[rows]


def listed(pictures, labels, kind, **options):
    result = audit((pictures, labels), progress=False, **options)
    rows = {name: row for row, name in enumerate(result.names)}
    return [rows[one.path] for one in result.problems if one.problem == kind]


def found_labels(pictures, truth, seed, **options):
    """The share of the wrong labels that is among the list's first tenth of the pictures."""
    random, count = np.random.default_rng(seed), truth.max() + 1
    wrong, labels = random.choice(len(truth), len(truth) // 20, replace=False), truth.copy()
    labels[wrong] = (truth[wrong] + random.integers(1, count, len(wrong))) % count
    rows = listed(pictures, labels, "label", **options)
    return np.isin(wrong, rows[: len(truth) // 10]).mean()


def found_strangers(pictures, labels, others, **options):
    pictures, count = pictures.copy(), len(pictures) // 100
    for row in range(count):
        pictures[row] = ResizeRule().apply(others[row % len(others)][row], pictures.shape[1:])
    return np.isin(range(count), listed(pictures, labels, "stranger", **options)).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--most", type=int, default=5000, help="pictures of each data set")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--scratch", action="store_true")
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    options = {"scratch": given.scratch, "threads": given.threads}
    samples = {data: sample(data, given.most) for data in given.data}
    print("| data | pictures | wrong labels found (lowest) | strangers found ", end="")
    print("| as it is: labels | duplicates | strangers | processor seconds |")
    for data, (pictures, labels) in samples.items():
        shares = [found_labels(pictures, labels, seed, **options) for seed in range(given.seeds)]
        others = [other[0] for name, other in samples.items() if name != data]
        strange = f"{found_strangers(pictures, labels, others, **options):.0%}" if others else ""
        start = time.process_time()
        kinds = [
            one.problem for one in audit((pictures, labels), progress=False, **options).problems
        ]
        cells = [
            Path(data).name,
            f"{len(labels):,}",
            f"{np.mean(shares):.1%} ({min(shares):.1%})",
            strange,
            *(f"{kinds.count(k) / len(labels):.1%}" for k in ("label", "duplicate", "stranger")),
            f"{time.process_time() - start:.0f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
