"""The runs behind this folder's files. They work in every release.

With the first release on the path, `python runs.py` writes the files anew.
"""

import json
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np

import convolt
from convolt import Adam, Augmentation, Cosine, Dense, EarlyStopping, Model, Normalization

from toy import SHAPE, arrows, convnet, linear, stripes

X, Y = stripes()
TAGS = 1 - np.eye(3, dtype=int)[Y]


def fit(path):
    model = convnet(normalization=Normalization(0.4, 0.3))
    options = {
        "augment": Augmentation(shift=1),
        "callbacks": [EarlyStopping(5)],
        "validation": 0.25,
    }
    options |= {"optimizer": Adam(Cosine(0.02)), "class_weights": "balanced", "resume": True}
    model.fit(
        X,
        np.array(list("abc"))[Y],
        epochs=3,
        batch_size=8,
        checkpoint=f"{path}.checkpoint",
        **options,
    )
    return model


def fit_tags(path):
    model = linear(loss="binary_cross_entropy")
    model.fit(X, TAGS, epochs=3, batch_size=8, checkpoint=f"{path}.checkpoint", resume=True)
    return model


def train(path):
    x, y = arrows(64)
    rows = np.r_[np.flatnonzero(y == 0), np.flatnonzero(y == 1)[:12]]
    return convolt.train((x[rows], y[rows]), path, arch="minimal", epochs=4, resume=True)


RUNS = [fit, fit_tags, train]
MODELS = {
    "twelve-bit": X.astype(np.uint16) * 16,
    "large-floats": np.float32(X),
    "spare-frozen": X,
    "regression": np.float32(X / 255),
    "tags": X,
}


def models():
    yield convolt.train((MODELS["twelve-bit"], Y), arch="minimal", size=6, epochs=2)
    model = linear()
    model.fit(MODELS["large-floats"], Y)
    yield model
    model = convnet()
    model.freeze("conv1")
    model.fit(X, np.array(["no", "yes"])[Y % 2])
    model.temperature = 2.5
    yield model
    yield Model([Dense(2)], SHAPE, loss="mse")
    yield linear(loss="binary_cross_entropy", classes=["a", "b", "c"])


def answers(model, x):
    return (model.predict if model.classes is None else model.predict_proba)(x[:3]).tolist()


def write(folder):
    from convolt.training import engine, step

    engine._SECONDS_PER_CALL, run_steps, expected = 0, step.Stepper.run, {}
    for (name, x), model in zip(MODELS.items(), models(), strict=True):
        model.save(folder / f"{name}.safetensors")
        expected[name] = answers(model, x)
    expected["twelve-bit on bytes"] = answers(convolt.load(folder / "twelve-bit.safetensors"), X)
    for run in RUNS:
        path, calls = folder / run.__name__, iter(range(1, 99))
        expected[run.__name__] = run(path).history.epochs
        path.unlink(missing_ok=True)

        def interrupted(*arguments, calls=calls):
            if next(calls) == 8:
                signal.raise_signal(signal.SIGINT)
            return run_steps(*arguments)

        step.Stepper.run = interrupted
        with suppress(KeyboardInterrupt):
            run(path)
        step.Stepper.run = run_steps
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    write(Path(__file__).parent)
