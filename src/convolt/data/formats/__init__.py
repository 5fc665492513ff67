"""A reader for each family of picture files. `pictures.opened` picks among them."""

MAX_PIXELS = 256_000_000
