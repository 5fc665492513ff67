"""The cost model: every choice of algorithm, tile and block, in rough cycles of one core.

Choices depend on shapes and the target alone, never on timings or the number of threads, so that
results repeat bit for bit.
"""

from convolt.backends.cpu.cost import bands, blocks, core, forms, precision, sharing, winograd

__all__ = ["bands", "blocks", "core", "forms", "precision", "sharing", "winograd"]
