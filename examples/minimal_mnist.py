"""The minimal network on MNIST: 15,898 parameters, plain SGD, one picture a step, three epochs.

    python examples/minimal_mnist.py FOLDER_OF_IDX_FILES

Each row gives the test accuracy as the mean of three seeds, and the longest of the three trainings.
The published figures are those of github.com/chenxuan520/deeplearning.
"""

import sys
import time
from statistics import mean

from convolt import SGD, Conv, Dense, MaxPool, Model, load_dataset

PUBLISHED = {2_000: 0.932, 10_000: 0.968, 60_000: 0.980}
SEEDS = range(3)


def train(pictures, labels, seed):
    model = Model([Conv(8, 5, activation="relu"), MaxPool(2), Dense(10)], (28, 28, 1), seed=seed)
    model.fit(pictures, labels, epochs=3, batch_size=1, optimizer=SGD(0.01), progress=False)
    return model


def main(folder):
    data = load_dataset(folder, validation=0)
    print("pictures  published  accuracy  seconds")
    for count, published in PUBLISHED.items():
        accuracies, seconds = [], []
        for seed in SEEDS:
            began = time.perf_counter()
            model = train(data.train.pictures[:count], data.train.labels[:count], seed)
            seconds.append(time.perf_counter() - began)
            accuracies.append(model.evaluate(data.test.pictures, data.test.labels).accuracy)
        print(f"{count:8,}  {published:9.1%}  {mean(accuracies):8.2%}  {max(seconds):7.1f}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
