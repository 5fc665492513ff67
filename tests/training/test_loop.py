from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convolt import (
    SGD,
    Activation,
    Adam,
    Augmentation,
    BatchNorm,
    Cosine,
    Dense,
    DivergenceError,
    EarlyStopping,
    History,
    Input,
    Model,
    graph,
    load,
    register_activation,
)
from convolt.model.callbacks import Record
from convolt.training import engine

from toy import SHAPE, convnet, linear, same_weights, stripes

X, Y = stripes()


def after_sgd(model, rate, x, y):
    slopes = model.gradients(x, y)[1]
    return {name: model.weights[name] - rate * slope for name, slope in slopes.items()}


def assert_close(weights, expected):
    for name, array in expected.items():
        assert_allclose(weights[name], array, atol=1e-5)


def test_steps_follow_the_gradient_and_the_last_batch_may_be_short():
    model, by_hand, losses = linear(), linear(), []
    history = model.fit(X[:11], Y[:11], batch_size=8, optimizer=SGD(0.1), shuffle=False)
    for rows in (slice(0, 8), slice(8, 11)):
        losses.append(by_hand.evaluate(X[rows], Y[rows]).loss)
        by_hand.set_weights(after_sgd(by_hand, 0.1, X[rows], Y[rows]))
    assert_close(model.weights, by_hand.weights)
    assert history["loss"] == [pytest.approx(np.average(losses, weights=[8, 3]), rel=1e-5)]


def test_fewer_samples_than_a_batch_are_one_step():
    model = linear()
    expected = after_sgd(model, 0.1, X[:7], Y[:7])
    model.fit(X[:7], Y[:7], batch_size=10**9, optimizer=SGD(0.1))
    assert_close(model.weights, expected)


def test_the_history_has_the_scores_that_evaluate_gives():
    model = linear()
    history = model.fit(X, Y, epochs=2, batch_size=8, optimizer=SGD(0), validation=(X[:9], Y[:9]))
    whole, part = model.evaluate(X, Y), model.evaluate(X[:9], Y[:9])
    scores = [whole.loss, whole.accuracy, part.loss, part.accuracy]
    assert history.keys() == ["loss", "accuracy", "validation_loss", "validation_accuracy"]
    assert list(history.epochs[1].values()) == pytest.approx(scores, rel=1e-5)


def test_each_epoch_has_a_new_order():
    model, start, ends = linear(), linear().weights, []
    for _ in range(2):
        model.set_weights(start)
        model.fit(X, Y, batch_size=8, optimizer=SGD(0.1))
        ends.append(model.weights)
    assert not same_weights(*ends)


def test_a_second_call_goes_on_from_the_first_and_compiles_nothing(monkeypatch):
    once, twice = convnet(), convnet()
    once.fit(X, Y, epochs=2, batch_size=8, optimizer=Adam(0.01))
    twice.fit(X, Y, batch_size=8, optimizer=Adam(0.01))
    monkeypatch.setattr(twice.state.engine.device, "compile", None)
    twice.fit(X, Y, batch_size=8, optimizer=Adam(0.01))
    assert same_weights(once.weights, twice.weights)
    twice.fit(X[:29], Y[:29], batch_size=8, optimizer=Adam(Cosine(0.5)))


def test_new_weights_start_the_optimizer_afresh():
    used, fresh = linear(), linear()
    used.fit(X, Y, batch_size=8)
    used.set_weights(fresh.weights)
    for model in (used, fresh):
        model.fit(X, Y, batch_size=8, shuffle=False)
    assert same_weights(used.weights, fresh.weights)


def test_the_length_of_a_call_changes_no_bit(monkeypatch):
    results = []
    for seconds in (0, 1000):
        monkeypatch.setattr(engine, "_SECONDS_PER_CALL", seconds)
        model = convnet()
        history = model.fit(X, Y, epochs=2, batch_size=8, optimizer=Adam(Cosine(0.01)))
        results.append((model.weights, history))
    assert same_weights(results[0][0], results[1][0])
    assert results[0][1] == results[1][1]


def test_augmentation_is_applied_only_when_asked_for():
    losses = [
        linear().fit(X, Y, epochs=2, batch_size=8, optimizer=SGD(0), augment=augment)["loss"]
        for augment in (None, Augmentation(), Augmentation(shift=2))
    ]
    assert losses[0] == losses[1] == pytest.approx([losses[0][0]] * 2)
    assert len({losses[0][0], *losses[2]}) == 3


def test_a_fraction_of_sorted_data_holds_every_class_and_is_not_learned():
    order, model = np.argsort(Y), linear()
    x, y = X[order], Y[order]
    history = model.fit(x, y, epochs=8, batch_size=8, optimizer=SGD(0.2), validation=0.34)
    assert history["validation_accuracy"][-1] == 1
    assert model.state.optimizer_steps == 8 * 4


def test_rows_select_without_copying():
    chosen, copied, rows = linear(), linear(), np.arange(5, 30)
    chosen.fit(X, Y, batch_size=8, rows=rows)
    copied.fit(X[rows], Y[rows], batch_size=8)
    assert same_weights(chosen.weights, copied.weights)


def test_lists_of_rows_take_turns():
    at_once, in_turns, rows = linear(), linear(), np.arange(48).reshape(2, 24)
    at_once.fit(X, Y, epochs=3, batch_size=8, rows=rows)
    for turn in (0, 1, 0):
        in_turns.fit(X, Y, batch_size=8, rows=rows[turn])
    assert same_weights(at_once.weights, in_turns.weights)


@pytest.mark.parametrize(
    ("weights", "factors"),
    [("balanced", [8 / 3, 8 / 6, 8 / 15]), ({"b": 3}, [1, 3, 1]), ([2, 0, 1], [2, 0, 1])],
)
def test_class_weights_scale_each_samples_loss(weights, factors):
    model, y = linear(), np.array([0, 1, 1, 2, 2, 2, 2, 2])
    losses = -np.log(model.predict_proba(X[:8])[np.arange(8), y])
    history = model.fit(X[:8], np.array(list("abc"))[y], batch_size=8, class_weights=weights)
    assert history["loss"][0] == pytest.approx(np.mean(losses * np.array(factors)[y]), rel=1e-4)


@pytest.mark.parametrize(
    ("labels", "classes"), [(Y + 1, [1, 2, 3]), (Y % 2 * 2, [0, 1, 2]), (np.eye(3)[Y], [0, 1, 2])]
)
def test_labels_are_indices_or_else_are_mapped(labels, classes):
    model = linear()
    model.fit(X, labels, epochs=5, batch_size=8, optimizer=SGD(0.2))
    assert model.classes.tolist() == classes
    assert model.evaluate(X, labels).accuracy == 1
    assert_array_equal(model.predict(X), labels if labels.ndim == 1 else Y)


@pytest.mark.parametrize("names", [["no", "yes"], [1, 3], [False, True]])
def test_spare_outputs_are_never_an_answer(names, tmp_path):
    model, y = linear(), np.array(names)[Y % 2]
    model.fit(X, y, epochs=5, batch_size=8, optimizer=SGD(0.2), class_weights=[1, 2])
    model.set_weights({"dense1.bias": model.weights["dense1.bias"] + [0, 0, 50]})
    model.save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.classes.tolist() == names
    assert_array_equal(model.predict(X), y)
    powers = np.exp(model(X)[:, :2])
    assert_allclose(model.predict_proba(X), powers / powers.sum(1, keepdims=True), atol=1e-5)
    assert model.evaluate(X, y).confusion.tolist() == [[32, 0], [0, 16]]
    assert model.evaluate(X, np.eye(2)[Y % 2]).loss == pytest.approx(model.evaluate(X, y).loss)


def test_of_equal_scores_the_first_is_the_answer():
    model = Model([Dense(3, init="zeros")], X.shape[1:])
    history = model.fit(X[:8], [0] * 5 + [1, 2, 2], batch_size=8, optimizer=SGD(0))
    assert history[-1]["accuracy"] == 5 / 8


@pytest.mark.parametrize(("fraction", "steps"), [(0.5, 3), (0, 6)])
def test_a_fraction_is_held_back_even_from_repeats_of_one_sample_a_class(fraction, steps):
    model = linear()
    model.fit(X[Y], Y, batch_size=8, validation=fraction)
    assert model.state.optimizer_steps == steps


def test_regression():
    x = np.random.default_rng(0).normal(size=(64, 2))
    model, y = Model([Dense(1)], (2,), loss="mse"), x @ [2, -1] + 3
    history = model.fit(x, y, epochs=10, batch_size=8, optimizer=SGD(0.1), validation=0.2)
    assert history.keys() == ["loss", "validation_loss"]
    assert_allclose(model.predict(x)[:, 0], y, atol=1e-3)
    assert model.evaluate(x, y + 2).mean_absolute_error == pytest.approx(2, abs=1e-3)


def test_several_labels_a_sample():
    model, y = linear(loss="binary_cross_entropy"), 1 - np.eye(3, dtype=int)[Y]
    history = model.fit(X, y, epochs=10, batch_size=8, optimizer=SGD(1))
    assert history["accuracy"][-1] == model.evaluate(X, y).accuracy == 1
    assert_array_equal(model.predict(X), y)
    assert_allclose(model.predict_proba(X), 1 / (1 + np.exp(-model(X))), atol=1e-6)


def test_frozen_layers_keep_their_weights_and_statistics():
    model = convnet()
    before = model.weights
    model.freeze()
    with pytest.raises(ValueError, match="all are frozen"):
        model.fit(X, Y)
    model.unfreeze("dense1")
    model.fit(X, Y, batch_size=8)
    changed = [name for name in before if not np.array_equal(before[name], model.weights[name])]
    assert changed == list(model.gradients(X[:8], Y[:8])[1]) == ["dense1.kernel", "dense1.bias"]
    with pytest.raises(ValueError, match="Did you mean 'conv1'"):
        model.freeze("conv_1")


def test_batch_norm_does_not_lag_after_few_steps_or_suffer_from_a_last_batch_of_one():
    model = Model([Dense(8), BatchNorm(activation="relu"), Dense(3)], SHAPE)
    x = np.float32(X[:17] / 255 + 5)
    model.fit(x, Y[:17], batch_size=16, optimizer=SGD(0), shuffle=False)
    assert_allclose(model(x[:16]), model(x[:16], training=True), atol=1e-3)
    with pytest.raises(ValueError, match="batch_size of at least 2"):
        model.fit(x, Y[:17], batch_size=1)


@pytest.mark.parametrize(
    ("loss", "y", "rate"),
    [("mse", np.eye(3)[Y], 100), ("cross_entropy", Y, 1e9), ("mse", np.eye(3)[Y], 1e37)],
)
def test_divergence_stops_with_advice_and_finite_weights(loss, y, rate):
    model = linear(loss=loss)
    with pytest.raises(DivergenceError, match="lower learning rate"):
        model.fit(X, y, epochs=20, batch_size=8, optimizer=SGD(rate))
    assert all(np.isfinite(array).all() for array in model.weights.values())


def test_a_gradient_that_is_not_finite_does_not_go_unnoticed():
    @register_activation
    def root_of_nothing(x):
        return graph.sqrt(x * 0)

    x = Input(SHAPE)
    for model in (
        Model([Dense(3), Activation(root_of_nothing)], SHAPE),
        Model(x, Dense(3)(x) + Dense(3, activation=root_of_nothing)(x)),
    ):
        with pytest.raises(DivergenceError):
            model.fit(X, Y, batch_size=8)


def test_a_callback_sees_each_epoch_and_can_stop():
    model, seen = linear(), []

    def watch(given, history):
        seen.append((given, len(history)))
        return len(history) == 2

    assert len(model.fit(X, Y, epochs=5, batch_size=8, callbacks=[watch])) == 2
    assert seen == [(model, 1), (model, 2)]


@pytest.mark.parametrize(
    ("epochs", "error", "ran"), [(9, None, 3), (2, None, 2), (9, KeyboardInterrupt, 1)]
)
def test_early_stopping_restores_the_best_weights_however_training_ends(epochs, error, ran):
    def interrupt(model, history):
        if error and len(history) == 2:
            raise error

    model = linear()
    with pytest.raises(error) if error else nullcontext():
        model.fit(
            X,
            Y,
            epochs=epochs,
            batch_size=8,
            optimizer=SGD(0.2),
            validation=(X, (Y + 1) % 3),
            callbacks=[EarlyStopping(2), interrupt],
        )
    assert len(model.history) == ran
    assert model.evaluate(X, (Y + 1) % 3).loss == pytest.approx(model.history["validation_loss"][0])


def test_small_gains_do_not_renew_patience():
    def epochs(margin):
        stopper = EarlyStopping(2, monitor="Loss", min_delta=margin)
        return len(linear().fit(X, Y, epochs=9, optimizer=SGD(1e-4), callbacks=[stopper]))

    assert (epochs(0.01), epochs(0)) == (3, 9)


def test_early_stopping_looks_at_each_epoch_once():
    class Scores(dict):
        def __getitem__(self, name):
            looks.append(name)
            return 1 / len(looks)

    looks, record, history = [], Record("loss"), History()
    for _ in range(100):
        history.epochs.append(Scores())
        assert record.epochs_since(history) == 0
    assert len(looks) == 100


def test_progress_goes_to_standard_error_and_only_on_request(capsys):
    linear().fit(X, Y, batch_size=8)
    assert capsys.readouterr() == ("", "")
    linear().fit(X, Y, epochs=2, batch_size=8, progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert "epoch 2/2  loss" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X[:0], "y": Y[:0]}, "empty"),
        ({"y": Y[1:]}, "48 samples, but y has 47"),
        ({"y": np.where(np.arange(48), Y, 7)}, "to 7"),
        ({"epochs": 0}, "epochs"),
        ({"batch_size": 2.5}, "batch_size"),
        ({"optimizer": "adamm"}, "Did you mean"),
        ({"validation": 1.5}, "validation fraction"),
        ({"validation": X}, "a pair"),
        ({"augment": True}, "Augmentation"),
        ({"rows": [48]}, "rows"),
        ({"class_weights": {7: 1}}, "7, which is no class"),
        ({"callbacks": [EarlyStopping()]}, "only loss, accuracy.* pass validation"),
        ({"resume": True}, "needs the checkpoint"),
    ],
)
def test_wrong_arguments_are_named_before_anything_changes(arguments, message):
    model = linear()
    with pytest.raises(ValueError, match=message):
        model.fit(**{"x": X, "y": Y, **arguments})
    assert model.task.labels is model.pixels is None
