"""Ready-made architectures, and ImageNet weights for some of them."""

from convolt.zoo.catalogue import ARCHITECTURES, PRETRAINED, Architecture, build, pretrained

__all__ = ["ARCHITECTURES", "PRETRAINED", "Architecture", "build", "pretrained"]
