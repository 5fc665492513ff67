"""What test_parallel.py runs, alone and under mpiexec: `mpi_job.py FOLDER [MODE]`."""

import sys
from pathlib import Path

from convolt import SGD, Augmentation, Conv, Dense, Dropout, Model
from convolt.training.parallel import world

from toy import SHAPE, convnet, fitted_tasks, stripes


def main(folder, mode=""):
    def fail(model, history):
        if mode == "fail" and world().rank == 1 and len(history) == 2:
            sys.exit(3)

    if mode == "tasks":
        for name, model in fitted_tasks().items():
            model.save(folder / name)
        return
    x, y = stripes(41, seed=world().rank if mode == "differ" else 0)  # The last batch has one row.
    model = Model([Conv(3, 3, activation="tanh"), Dropout(0.2), Dense(3)], SHAPE)
    model.fit(
        x,
        y,
        epochs=3,
        batch_size=5,
        optimizer=SGD(0.05, momentum=0.9, clip_norm=1),
        augment=Augmentation(shift=1),
        validation=(x[:7], y[:7]),
        callbacks=[fail],
        checkpoint=folder / "run",
        resume=mode == "resume",
        progress=True,
    )
    model.save(folder / f"rank{world().rank}")

    with_statistics = convnet()
    with_statistics.fit(x, y, batch_size=41, optimizer=SGD(0))
    with_statistics.save(folder / "statistics")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
