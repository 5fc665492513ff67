"""Train the smallest useful CNN, and draw what each of its stages makes of one picture.

    python examples/how_a_cnn_works.py [PICTURE]

Writes stages.png. Without a picture it takes one from the shipped sample of Fashion-MNIST.
docs/how-a-cnn-works.md explains the stages.
"""

import sys

import numpy as np

from convolt import Activation, Adam, Conv, Dense, Flatten, MaxPool, Model, load_dataset
from convolt.data import DEMO
from convolt.report.figures import Figure

FILTERS = 8

data = load_dataset(DEMO, validation=0)
layers = [Conv(FILTERS, 5), Activation("relu"), MaxPool(2), Flatten(), Dense(len(data.classes))]
model = Model(layers, data.shape, classes=data.classes)
model.fit(data.train.pictures, data.train.labels, epochs=5, optimizer=Adam(0.005))

picture = model.inputs(sys.argv[1] if len(sys.argv) > 1 else data.test.pictures[:1])
stages = {name: batch[0] for name, batch in model.activations(picture).items()}
for name, output in stages.items():
    print(f"{name:12} {output.shape}")
(answer,) = model.predict(picture)
print("answer:", answer)
_, gradients = model.gradients(picture, [answer])

figure = Figure((9, 7.5), dpi=100)
left, right = figure.subfigures(1, 2, width_ratios=(1, 2.6))
picture_axes, softmax_axes = left.subplots(2, height_ratios=(1, 2))
picture_axes.imshow(picture[0], "gray")
picture_axes.set(title="the picture", xticks=[], yticks=[])
softmax_axes.barh(data.classes, model.predict_proba(picture)[0])
softmax_axes.set(title="dense, then softmax", xlabel="probability", xlim=(0, 1))

rows = {
    "the filters (red is positive, blue negative)": model.weights["conv1.kernel"][:, :, 0],
    "convolution: where each filter matches": stages["conv1"],
    "ReLU: only the matches are kept": stages["activation1"],
    "max pooling: the best of each 2×2 block": stages["max_pool1"],
    "flattening: the same numbers in one row": stages["flatten1"][None, :, None],
    "the way back: the loss's gradient for each filter": gradients["conv1.kernel"][:, :, 0],
}
for panel, (title, maps) in zip(right.subfigures(len(rows)), rows.items(), strict=True):
    panel.suptitle(title)
    limit, count = np.abs(maps).max(), maps.shape[2]
    for channel, axes in enumerate(panel.subplots(1, count, squeeze=False)[0]):
        aspect = "equal" if count > 1 else "auto"
        axes.imshow(maps[..., channel], "RdBu_r", vmin=-limit, vmax=limit, aspect=aspect)
        axes.set(xticks=[], yticks=[])
figure.save("stages.png")
