import numpy as np
import pytest

from convolt.backends.cpu import code_cache, cost


@pytest.fixture
def eagerly(monkeypatch):
    """Integers or pairs are used wherever they can be, and even little work is shared out."""
    monkeypatch.setattr(cost.sharing, "TASK_CYCLES", 10)
    monkeypatch.setattr(cost.precision, "_saving", lambda *_: np.inf)
    monkeypatch.setattr(code_cache, "cached", lambda _, build: build())
    for choice in (cost.blocks.blocking, cost.blocks.panel_width):
        choice.cache_clear()
    yield
    for choice in (cost.blocks.blocking, cost.blocks.panel_width):
        choice.cache_clear()
