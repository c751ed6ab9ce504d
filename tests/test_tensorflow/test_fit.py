"""`fit` as Keras users know it, on both engines."""

import random

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
from conftest import planted, randomize

import fm_keras as fk


@pytest.fixture(scope="module")
def data():
    table, y = planted(600)
    return fk.process_feat(table, [], ["a", "b"]), y


@pytest.fixture(params=["compiled", "tensorflow"])
def make(request, data):
    def build(**options):
        model = fk.FM(data[0], **{"seed": 0, **options})
        if request.param == "tensorflow":
            model.compile(keras.optimizers.Adam(0.05), model.loss, metrics=[keras.metrics.AUC(name="auc")])
        assert model.engine == request.param
        return model

    return build


def same_weights(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def test_history_validation_and_progress(make, data, capsys):
    model, (x, y) = make(), data
    history = model.fit(x, y, epochs=6, batch_size=100, validation_split=0.25, validation_freq=2, initial_epoch=2)
    assert history.epoch == [2, 3, 4, 5]
    assert {name: len(values) for name, values in history.history.items()} == {
        "loss": 4,
        "auc": 4,
        "val_loss": 2,
        "val_auc": 2,
    }
    assert "Epoch 6/6" in (shown := capsys.readouterr().out) and "5/5" in shown
    loss, auc = model.evaluate(x[450:], y[450:])
    assert loss == pytest.approx(history.history["val_loss"][-1], abs=1e-6) and auc > 0.99


@pytest.mark.slow
def test_every_kind_of_input_trains_alike(make, data):
    x, y = data
    arrays = tf.data.Dataset.from_tensor_slices((x.to_numpy(), y)).batch(100)
    columns = tf.data.Dataset.from_tensor_slices((dict(x), y, np.ones(len(y)))).batch(100)
    raw = planted(600)[0][["b", "a"]]
    text = tf.data.Dataset.from_tensor_slices((raw.to_dict("list"), y)).batch(100)
    generator = ((x[i : i + 100], y[i : i + 100]) for i in range(0, 600, 100))
    results = []
    for arguments in [(x, y), (x.to_numpy(), y[:, None]), (raw, list(y)), (arrays,), (columns,), (text,), (generator,)]:
        model = make()
        model.fit(*arguments, batch_size=100, shuffle=False, verbose=0)
        results.append(model.predict(x))
    np.testing.assert_allclose(results, [results[0]] * len(results), atol=1e-6)
    np.testing.assert_array_equal(model.predict(arrays), results[-1])


def test_endless_datasets_need_steps(make, data):
    model, endless = make(), tf.data.Dataset.from_tensor_slices((data[0].to_numpy(), data[1])).batch(50).repeat()
    with pytest.raises(fk.InputError, match="steps_per_epoch"):
        model.fit(endless)
    model.fit(endless, epochs=3, steps_per_epoch=5, verbose=0)
    assert int(model.optimizer.iterations) == 15


def test_early_stopping_restores_the_monitored_epoch(make, data):
    model, weights = make(), []

    def script(epoch, logs):
        weights.append(model.get_weights())
        logs.update(val_loss=abs(epoch - 2), val_auc=-abs(epoch - 4))

    stopper = keras.callbacks.EarlyStopping("val_auc", patience=2, restore_best_weights=True)
    model.fit(
        *data,
        epochs=20,
        validation_data=data,
        verbose=0,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=script), stopper],
    )
    assert (
        len(weights) == 7 and same_weights(model.get_weights(), weights[4]) and not same_weights(weights[4], weights[6])
    )


@pytest.mark.slow
def test_checkpoints_and_learning_rate_callbacks(make, data, tmp_path):
    model = make()
    freeze = keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 * (epoch == 0))
    model.fit(
        *data, epochs=3, verbose=0, callbacks=[freeze, keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras")]
    )
    np.testing.assert_allclose(fk.load(tmp_path / "1.keras").predict(data[0]), model.predict(data[0]), atol=1e-6)
    assert abs(model.predict(data[0]) - make().predict(data[0])).max() > 0.01


def test_weights_that_a_callback_sets_last_are_kept(make, data):
    model = make()
    start = model.get_weights()
    model.fit(
        *data, verbose=0, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: model.set_weights(start))]
    )
    assert same_weights(model.get_weights(), start)


def test_a_schedule_is_followed_batch_by_batch(data):
    scheduled = fk.FM(
        data[0], l2=0, seed=0, learning_rate=keras.optimizers.schedules.PiecewiseConstantDecay([1], [0.1, 0.0])
    )
    scheduled.fit(*data, batch_size=100, shuffle=False, verbose=0)
    short = fk.FM(data[0], l2=0, seed=0, learning_rate=0.1)
    short.fit(*data, batch_size=100, steps_per_epoch=2, shuffle=False, verbose=0)
    np.testing.assert_allclose(scheduled.predict(data[0]), short.predict(data[0]), atol=1e-6)


def test_ctrl_c_keeps_what_was_learnt(data, monkeypatch):
    from fm_keras.tensorflow.metrics import KerasMetrics

    def interrupt(*_):
        raise KeyboardInterrupt

    model, whole = fk.FM(data[0], seed=0), fk.FM(data[0], seed=0)
    whole.fit(*data, verbose=0)
    monkeypatch.setattr(KerasMetrics, "add", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data, epochs=5, verbose=0)
    assert same_weights(model.get_weights(), whole.get_weights())


@pytest.mark.slow
def test_rows_of_weight_zero_have_no_effect_and_class_weights_shift(make, data):
    (x, y), weights = data, np.arange(600) % 2
    models = make(), make(), make()
    models[0].fit(x, y, sample_weight=weights, verbose=0)
    models[1].fit(x, np.where(weights, y, 1 - y), sample_weight=weights, verbose=0)
    assert same_weights(models[0].get_weights(), models[1].get_weights())
    models[2].fit(x, np.arange(600) % 2, class_weight={1: 9}, epochs=15, verbose=0)
    assert models[2].predict(x).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.slow
def test_a_seed_fixes_the_model_and_leaves_the_global_state_alone(make, data):
    def trained(seed):
        model = make(seed=seed)
        model.fit(*data, epochs=2, verbose=0)
        return model.get_weights()

    before = random.getstate(), np.random.get_state()[1].tolist()
    first, second, third = map(trained, (1, 2, 1))
    assert same_weights(first, third) and not same_weights(first, second)
    assert before == (random.getstate(), np.random.get_state()[1].tolist())


def test_wild_prices_train_and_divergence_is_an_error(tmp_path):
    feats = fk.process_feat(
        pd.DataFrame({"price": [0.3, 9567, 31835, -2, None] * 20, "c": list("ab") * 50}), ["price"], ["c"]
    )
    y = np.arange(100) % 3
    model = fk.FM(feats, task="regression")
    model.fit(feats, y, epochs=5, verbose=0)
    assert np.isfinite(model.predict(feats)).all()
    with pytest.raises(fk.DivergenceError, match="epoch 1"):
        fk.FM(feats, task="regression", l2=0, learning_rate=1e30).fit(feats, y, verbose=0)
    model.compile(keras.optimizers.SGD(1e9), "mse")
    with pytest.raises(fk.DivergenceError, match="epoch 1"):
        model.fit(feats, y, batch_size=5, verbose=0)
    with pytest.raises(fk.DivergenceError):
        model.save(tmp_path / "nan.keras")
    assert not list(tmp_path.iterdir())


def test_numbers_take_part_in_interactions():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(2000), "group": rng.choice(["a", "b"], 2000)})
    feats, y = fk.process_feat(table, ["x"], ["group"]), np.where(table["group"] == "a", 1, -1) * table["x"]
    fm, lr = (
        build(feats, task="regression", seed=0).fit(feats, y, epochs=20, verbose=0).history["rmse"][-1]
        for build in (fk.FM, fk.LR)
    )
    assert fm < 0.1 and lr > 0.27


def test_a_score_depends_on_its_own_tags_alone():
    model = randomize(
        fk.DeepFM(fk.process_feat(planted(50)[0], [], ["a"], ["tags"]), hidden=[4], batch_norm=False), spread=0.1
    )
    rows = pd.DataFrame({"a": "a1", "tags": [["x", "y"], ["y", "x"], [], ["x"] * 99, ["x"] * 99 + ["z"]]})
    together = model.predict(rows)[:, 0]
    assert together[0] == together[1] and together[3] != together[4] and np.isfinite(together).all()
    assert [model.predict(rows[i : i + 1]).item() for i in range(5)] == pytest.approx(together, abs=1e-6)


def test_a_table_too_large_is_refused():
    encoder = fk.FeatureEncoder(hash_buckets=10**7).fit(pd.DataFrame([["a"] * 100]))
    with pytest.raises(fk.InputError, match=r"1600\.0 GB.*min_count, hash_buckets.*field_groups"):
        fk.FFM(encoder)


def test_the_loss_is_exact_for_extreme_logits(make, data):
    model = make(init_stddev=1e-6)
    model.get_layer("linear").bias.assign([200])
    assert model.evaluate(data[0], 0 * data[1], verbose=0)[0] == pytest.approx(200)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", [None, "adam"])
def test_fm_of_a_width_is_the_literal_graph(optimizer):
    x = np.random.default_rng(0).normal(size=(300, 4)) * (np.random.default_rng(1).random((300, 4)) < 0.6)
    y, results = x[:, 0] * x[:, 1] > 0, []
    for matrix in (x, scipy.sparse.csr_matrix(x), scipy.sparse.coo_array(x)):
        model = fk.FM(4, seed=0)
        if optimizer:
            model.compile(optimizer, "binary_crossentropy")
        model.fit(matrix, y, epochs=3, verbose=0)
        results.append(model.predict(matrix))
    assert [type(layer).__name__ for layer in model.layers] == [
        "InputLayer",
        "Dense",
        "CrossLayer",
        "Add",
        "Activation",
    ]
    np.testing.assert_allclose(results, [model(x)] * 3, atol=1e-6)


@pytest.mark.slow
def test_which_engine_runs(data):
    model = fk.FM(data[0])
    for optimizer, loss, engine in [
        (fk.RowAdagrad(0.1), keras.losses.BinaryCrossentropy(), "compiled"),
        (fk.RowAdagrad(0.1), "mse", "tensorflow"),
        (fk.RowAdagrad(0.1), keras.losses.BinaryCrossentropy(label_smoothing=0.1), "tensorflow"),
        (fk.RowAdagrad(0.1, clipnorm=1), "binary_crossentropy", "tensorflow"),
        ("adagrad", "binary_crossentropy", "tensorflow"),
    ]:
        model.compile(optimizer, loss, metrics=["accuracy"])
        assert model.engine == engine
        assert set(model.train_on_batch(*data, return_dict=True)) == {"loss", "accuracy"}


@pytest.mark.parametrize("engine", ["compiled", "tensorflow"])
def test_switches_freeze_bias_and_linear_weights(engine, data):
    model = fk.FM(data[0], use_bias=False, use_linear=False)
    if engine == "tensorflow":
        model.compile("adam", model.loss)
    model.fit(*data, verbose=0)
    assert not any(weight.any() for weight in model.get_layer("linear").get_weights())


NAMES = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "RMSprop",
    "Ftrl",
    "Adadelta",
    "Adamax",
    "Nadam",
    "Lion",
    "Lamb",
    "Adafactor",
]
EXTRAS = [
    ("SGD", {"momentum": 0.9}),
    ("Adam", {"amsgrad": True, "global_clipnorm": 0.01}),
    ("RMSprop", {"centered": True}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), [(name, {}) for name in NAMES] + EXTRAS + [("Adam", {"use_ema": True})])
def test_sparse_updates_equal_dense_ones_when_ids_repeat(name, options, data):
    x, y = data[0][:100], data[1][:100]
    model, twin = (randomize(fk.FM(x, factors=3, l2=0)) for _ in range(2))
    start = model.get_weights()
    model.compile(getattr(keras.optimizers, name)(0.1, **options), "binary_crossentropy")
    model.fit(x, y, batch_size=100, epochs=3, verbose=0)

    dense, entries = getattr(keras.optimizers, name)(0.1, **options), model.encoder.entries(x)
    for _ in range(3):
        with tf.GradientTape() as tape:
            loss = keras.losses.BinaryCrossentropy()(y[:, None], twin(entries.padded()))
        dense.apply(
            [tf.convert_to_tensor(g) for g in tape.gradient(loss, twin.trainable_variables)], twin.trainable_variables
        )
    dense.finalize_variable_values(twin.trainable_variables)

    seen = np.isin(np.arange(model.encoder.n_features), entries.ids)
    for ours, theirs, before in zip(model.get_weights(), twin.get_weights(), start, strict=True):
        rows = seen if len(ours) == len(seen) else slice(None)
        np.testing.assert_allclose(ours[rows], theirs[rows], atol=2e-4)
        if len(ours) == len(seen) and name in NAMES[:10] and "use_ema" not in options:
            np.testing.assert_array_equal(ours[~seen], before[~seen])
