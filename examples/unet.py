"""A U-Net written from layers, which finds discs among squares of the same brightness.

    python examples/unet.py

`convolt.build("unet", ...)` makes a larger one, and `convolt train` trains that on your own masks.
"""

import numpy as np

from convolt import (
    Adam,
    Augmentation,
    Block,
    Concatenate,
    Conv,
    ConvTranspose,
    GroupNorm,
    Input,
    MaxPool,
    Model,
    PixelCrossEntropy,
)
from convolt.report import plots

SIDE = 32


def scenes(count, seed):
    """Noisy pictures of a square and a disc, and masks in which the disc is 1."""
    rng = np.random.default_rng(seed)
    places = np.indices((SIDE, SIDE))[:, None]
    to_disc, to_square = np.abs(places - rng.uniform(4, SIDE - 4, (2, 2, count, 1, 1)))
    discs, squares = np.hypot(*to_disc) < 6, to_square.max(axis=0) < 5
    pictures = 60 + 120 * (discs | squares) + rng.integers(-50, 50, discs.shape)
    return pictures.astype(np.uint8), discs.astype(np.uint8)


def block(channels):
    return Block([Conv(channels, 3), GroupNorm(4, activation="relu")] * 2)


def unet():
    x = Input((SIDE, SIDE, 1))
    fine = block(8)(x)
    middle = block(16)(MaxPool(2)(fine))
    y = block(32)(MaxPool(2)(middle))
    for skip, channels in (middle, 16), (fine, 8):
        y = block(channels)(Concatenate()([ConvTranspose(channels, 2, stride=2)(y), skip]))
    return Model(x, Conv(2, 1)(y), loss=PixelCrossEntropy(dice=1))


if __name__ == "__main__":
    model, (x, y) = unet(), scenes(200, seed=1)
    augment = Augmentation(flip="both")  # The masks move with their pictures.
    model.fit(*scenes(800, seed=0), epochs=4, batch_size=8, optimizer=Adam(5e-3), augment=augment)
    print(model.evaluate(x, y))
    rows = np.concatenate([x[:8], 255 * y[:8], 255 * model.predict(x[:8])])
    plots.gallery(rows[..., None], columns=8).save("masks.png")
