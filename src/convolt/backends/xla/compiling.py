"""From a traced program to one that runs."""

from __future__ import annotations

import jax
from jax.sharding import Mesh


def compiled(
    lowered: jax.stages.Lowered, mesh: Mesh, batch: int, free_bytes: int
) -> jax.stages.Compiled:
    return lowered.compile()
