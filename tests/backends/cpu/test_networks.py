"""Whole random networks against the reference, with guard zones and with memory reused."""

import os
import random

import cases
import numpy as np
import pytest
from agreement import assert_close, with_and_without_guards

from benchmarks.random_networks import CLASSES, random_layers
from convolt import SGD, Model, backends
from convolt.backends import cpu
from convolt.backends.cpu.target import host_targets

from reference import ReferenceDevice

NETWORKS = int(os.environ.get("CONVOLT_NETWORKS", 24))


def behaviour(model, x, y, batch):
    """Outputs, and all that two steps of training change: the second on a shorter batch."""
    before, outputs = model.weights, model(x)
    model.fit(x, y, batch_size=batch, optimizer=SGD(0.01, momentum=0.5), progress=False)
    return {"outputs": outputs} | {name: model.weights[name] - old for name, old in before.items()}


@pytest.mark.parametrize("seed", range(NETWORKS))
def test_a_random_network_matches_the_reference(seed, monkeypatch):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    target = cases.varied(rng.choice(list(host_targets().values())), seed)
    monkeypatch.setattr(cpu, "default_target", lambda mixed: target)
    shape = (rng.randint(7, 36), rng.randint(7, 36), rng.choice([1, 3, 17, 32]))
    layers, batch = random_layers(rng, shape), rng.choice([2, 5, 8, 13, 24])
    x = numbers.normal(size=(batch + batch // 2 + 1, *shape)).astype(np.float32)
    y = numbers.integers(CLASSES, size=len(x))

    def on_reference(tip_ties):
        with monkeypatch.context() as patch:
            patch.setattr(backends, "open_device", lambda *_: ReferenceDevice(tip_ties))
            return behaviour(Model(layers, shape), x, y, batch)

    def on_processor(guard):
        monkeypatch.setenv("CONVOLT_GUARD", "1" if guard else "")
        return behaviour(Model(layers, shape), x, y, batch)

    # Float32 weights near 1 cannot show a change of under 1e-7.
    actual, expected = with_and_without_guards(on_processor), on_reference(False)
    assert_close(actual, expected, 1e-3, tipped=on_reference(True), least_scale=3e-4)
