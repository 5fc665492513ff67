"""Pictures with shapes of every size in them, as photos have, and altered copies."""

import io

import numpy as np
from PIL import Image


def scenes(count, seed=0, shape=(32, 32, 3)):
    rng = np.random.default_rng(seed)
    height, width, channels = shape
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    light = rng.normal(size=(count, 1, height, width))
    spectra = np.fft.rfft2(light + 0.3 * rng.normal(size=(count, channels, height, width)))
    smooth = np.fft.irfft2(spectra / (0.05 + frequency) ** 2, (height, width))
    return pixels(128 + 40 * np.moveaxis(smooth, 1, -1) / smooth.std())


def pixels(values):
    return np.ascontiguousarray(np.clip(values, 0, 255).round(), np.uint8)


def grainy(pictures, amount, seed=0):
    return pixels(pictures + np.random.default_rng(seed).normal(0, amount, pictures.shape))


def each(change, pictures):
    images = (change(Image.fromarray(picture)) for picture in pictures)
    return np.stack([np.asarray(image) for image in images])


def resaved(pictures, quality):
    def change(image):
        image.save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file)

    return each(change, pictures)


def rescaled(pictures, side):
    return each(lambda image: image.resize((side, side)).resize(image.size), pictures)
