"""Ready-made architectures, and pretrained weights for some of them."""

from convolt.zoo.catalogue import ARCHITECTURES, PRETRAINED, build, pretrained

__all__ = ["ARCHITECTURES", "PRETRAINED", "build", "pretrained"]
