import numpy as np
from PIL import Image

from convolt import Dense, Model
from convolt.report import predictions


def test_files_are_read_a_chunk_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(predictions, "_CHUNK_PICTURES", 2)
    model = Model([Dense(2)], (1, 1, 1), classes=[7, -1])
    model.set_weights({"dense1.kernel": [[0, 2]], "dense1.bias": [1, 0]})
    files = [tmp_path / f"{number}.png" for number in range(3)]
    Image.new("L", (1, 1), 0).save(files[0])
    Image.fromarray(np.uint16([[60000]])).save(files[1])
    stream = predictions.classify(model, files, workers=1)
    assert [next(stream).top[0][0], next(stream).top[0][0]] == [7, -1]
    Image.new("L", (1, 1), 255).save(files[2])
    assert [(last.path, last.top[0][0]) for last in stream] == [(str(files[2]), -1)]
