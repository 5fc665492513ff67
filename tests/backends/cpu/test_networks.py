"""Whole random networks against the reference, with guard zones around every buffer."""

import os
import random

import cases
import numpy as np
import pytest
from agreement import assert_close

from benchmarks.random_networks import CLASSES, random_layers
from convolt import SGD, Model
from convolt.backends import cpu
from convolt.backends.cpu.target import host_targets
from convolt.training import engine

from reference import ReferenceDevice

NETWORKS = int(os.environ.get("CONVOLT_NETWORKS", 24))


def behaviour(model, x, y, batch):
    """Outputs, and all that two steps of training change: the second on a shorter batch."""
    before, outputs = model.weights, model(x)
    model.fit(x, y, batch_size=batch, optimizer=SGD(0.01, momentum=0.5), progress=False)
    changes = [(model.weights[name] - old).ravel() for name, old in before.items()]
    return {"outputs": outputs, "changes": np.concatenate(changes)}


@pytest.mark.parametrize("seed", range(NETWORKS))
def test_a_random_network_matches_the_reference(seed, monkeypatch):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    target = cases.varied(rng.choice(list(host_targets().values())), seed)
    monkeypatch.setattr(cpu, "default_target", lambda: target)
    monkeypatch.setenv("CONVOLT_GUARD", "1")
    shape = (rng.randint(7, 36), rng.randint(7, 36), rng.choice([1, 3, 17, 32]))
    layers, batch = random_layers(rng, shape), rng.choice([2, 5, 8, 13, 24])

    # Rounding can tip a maximum the other way. That passes with other numbers; a fault does not.
    for last_try in (False, False, True):
        x = numbers.normal(size=(batch + batch // 2 + 1, *shape)).astype(np.float32)
        y = numbers.integers(CLASSES, size=len(x))
        with monkeypatch.context() as patch:
            patch.setattr(engine, "open_device", lambda *options: ReferenceDevice())
            expected = behaviour(Model(layers, shape), x, y, batch)
        try:
            assert_close(behaviour(Model(layers, shape), x, y, batch), expected, 1e-3)
            break
        except AssertionError:
            if last_try:
                raise
