"""The layers of transformers and U-Nets, with their gradients, on every backend."""

import numpy as np
import pytest
from agreement import assert_close, evaluate, evaluate_strictly

from convolt import graph, nn
from convolt.backends import open_device

from reference import ReferenceDevice

NETWORKS = {
    "transformer": [
        nn.Patches(24, 3, grid=5),
        nn.Residual([nn.LayerNorm(), nn.Attention(3), nn.LayerScale()]),
        nn.Dense(20, flatten=False, activation="gelu"),
        nn.ClassToken(),
    ],
    "decoder": [
        nn.ConvTranspose(18, 3, stride=2, activation="tanh"),
        nn.GroupNorm(3),
        nn.ConvTranspose(6, 2, stride=(1, 2), padding="valid", groups=2),
        nn.Concat([nn.Upsample((2, 1))], [nn.Upsample((2, 1), "bilinear")]),
        nn.Conv(3, 1),
    ],
}


@pytest.mark.parametrize(("device", "batch"), [("cpu", 2), ("cpu", 8), ("xla", 4)])
@pytest.mark.parametrize("name", NETWORKS)
def test_outputs_and_gradients_match_the_reference(name, device, batch):
    random, count = np.random.default_rng(batch), batch + 1
    trace = nn.trace(NETWORKS[name], graph.rows("x", (9, 12, 4)))
    arrays = {key: weight.initial(0) for key, weight in trace.weights.items()}
    arrays["x"] = random.standard_normal((count, 9, 12, 4), np.float32)
    arrays["y"] = random.choice(np.uint8([0, 1, 2, 255]), (count, *trace.output.shape[1:3]))
    loss = trace.output**2
    if name == "decoder":
        masks = graph.rows("y", arrays["y"].shape[1:], "uint8")
        loss = nn.PixelCrossEntropy(dice=1).per_sample(trace.output, masks)
    sources = {"x": trace.input} | {key: weight.value for key, weight in trace.weights.items()}
    gradients = zip(sources, graph.gradients(loss, [*sources.values()]), strict=True)
    program = graph.Program({"output": trace.output, "loss": loss, **dict(gradients)})
    expected = evaluate(ReferenceDevice(), program, arrays, batch)
    found = evaluate_strictly(open_device(device), program, arrays, batch)
    assert_close(found, expected, least_scale=0.1)  # The keys' bias has no gradient but noise.
