"""An autoencoder that takes the noise out of the demo's Fashion-MNIST pictures.

python examples/denoising_autoencoder.py
"""

import numpy as np

from convolt import Adam, Conv, ConvTranspose, Model, Upsample, load_dataset
from convolt.data import DEMO
from convolt.report import plots

LAYERS = [
    Conv(16, 3, stride=2, activation="relu"),
    Conv(32, 3, stride=2, activation="relu"),
    ConvTranspose(16, 3, stride=2, activation="relu"),
    Upsample(2, "bilinear"),
    Conv(1, 3),
]


def noisy_and_clean(part, seed):
    """Both from 0 to 1: targets are taken as they are, and never scaled."""
    clean = part.pictures / np.float32(255)
    noise = np.random.default_rng(seed).standard_normal(clean.shape, np.float32)
    return (clean + 0.3 * noise).clip(0, 1), clean


if __name__ == "__main__":
    data = load_dataset(DEMO, validation=0)
    model = Model(LAYERS, data.shape, loss="mse")
    model.fit(*noisy_and_clean(data.train, seed=0), epochs=5, optimizer=Adam(3e-3))

    noisy, clean = noisy_and_clean(data.test, seed=1)
    restored = model.predict(noisy).clip(0, 1)
    for name, pictures in ("noisy", noisy), ("restored", restored):
        print(f"{name}: {-10 * np.log10(np.mean((pictures - clean) ** 2)):.1f} dB")
    rows = np.concatenate([noisy[:8], restored[:8], clean[:8]])
    plots.gallery(rows, columns=8).save("denoised.png")
