"""A builder's model does what Keras users expect of any model. An argument is honoured or refused, never ignored."""

import itertools
import os

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from conftest import PINNED, planted, python, randomize
from sklearn.metrics import log_loss

import fm_keras as fk
from fm_keras.model.specs import SPECS
from fm_keras.tensorflow import streams

TABLE, Y = planted(600)
FEATS = fk.process_feat(TABLE, [], ["a", "b"])
CODES = FEATS.to_numpy()


@pytest.fixture(autouse=True)
def forget_own_builders():
    fk.FM(2)
    known = set(SPECS)
    yield
    for name in set(SPECS) - known:
        del SPECS[name]


def batches(size=100):
    return ((CODES[start : start + size], Y[start : start + size]) for start in range(0, len(Y), size))


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return fk.load(folder / "model.keras")


def test_a_subclass_of_a_layer_is_scored_by_its_own_call():
    class Doubled(fk.layers.CrossLayer):
        def call(self, x):
            return 2 * super().call(x)

    @fk.builder("doubled", optimizer=fk.RowAdagrad)
    def Model(graph):
        return [graph.linear(), Doubled(graph.encoder.n_features, 4)(graph.inputs)]

    model = randomize(Model(FEATS))
    np.testing.assert_allclose(model.predict(FEATS), model(FEATS), atol=1e-6)
    assert model.engine == "tensorflow"
    with pytest.raises(fk.InputError, match="not a sum"):
        fk.explain(model, TABLE)


def test_a_builder_with_any_name_opens_again(tmp_path):
    @fk.builder("My_FM")
    def Model(graph, factors=2):
        return [graph.linear(), fk.layers.AnovaKernel(2)(graph.field_vectors(factors))]

    model = randomize(Model(FEATS))
    np.testing.assert_array_equal(reloaded(model, tmp_path).predict(FEATS), model.predict(FEATS))


@pytest.mark.slow
@pytest.mark.parametrize("freezes_first", [True, False])
def test_a_frozen_layer_stays_frozen_when_saved_or_extended(freezes_first, tmp_path):
    model = fk.FM(FEATS, seed=0)
    model.get_layer("cross").trainable = not freezes_first
    model.compile("adam", "binary_crossentropy")
    model.fit(FEATS, Y, verbose=0)
    model.get_layer("cross").trainable = False
    for copy in (reloaded(model, tmp_path), model.extended(TABLE)):
        assert len(copy.optimizer.variables) == len(model.optimizer.variables)
        copy.fit(FEATS, Y, verbose=0)
        assert not copy.get_layer("cross").trainable and fk.embeddings(copy).equals(fk.embeddings(model))


def test_a_file_of_format_1_with_a_frozen_layer_opens_frozen():
    model = fk.load(PINNED / "format_1_extras/frozen-cross.keras")
    assert not model.get_layer("cross").trainable and model.get_layer("linear").trainable
    assert int(model.optimizer.iterations) > 0 and model.optimizer.variables[2].numpy().any()


class Sorted(keras.utils.PyDataset):
    def __init__(self, labels, **options):
        super().__init__(**options)
        self.labels, self.hooks = np.sort(labels), []

    def __len__(self):
        return len(self.labels) // 50

    def __getitem__(self, index):
        return CODES[:50], self.labels[50 * index : 50 * index + 50]

    def on_epoch_begin(self):
        self.hooks.append("begin")

    def on_epoch_end(self):
        self.hooks.append("end")


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_pydataset_is_shuffled_and_its_hooks_are_called(workers):
    model, dataset = fk.FM(FEATS, seed=0), Sorted(np.arange(5000) % 10 < 3, workers=workers)
    model.fit(dataset, epochs=2, verbose=0)
    assert dataset.hooks == ["begin", "end"] * 2
    assert model.predict(FEATS).mean() == pytest.approx(0.3, abs=0.05)


def test_a_dataset_that_runs_only_once_trains():
    generator, signature = batches(), (tf.TensorSpec((None, 2), tf.int64), tf.TensorSpec((None,), tf.int64))
    model, twin = fk.FM(FEATS, seed=0), fk.FM(FEATS, seed=0)
    model.fit(tf.data.Dataset.from_generator(lambda: generator, output_signature=signature), epochs=2, verbose=0)
    twin.fit(FEATS, Y, batch_size=100, epochs=2, shuffle=False, verbose=0)
    np.testing.assert_array_equal(model.predict(FEATS), twin.predict(FEATS))


def test_an_endless_generator_streams_until_a_callback_stops_it(monkeypatch):
    monkeypatch.setattr(streams, "MOST_BATCHES_AHEAD", 3)
    model, taken = fk.FM(FEATS, seed=0), itertools.count()
    endless = ((CODES, Y) for _ in taken)
    stop = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda step, logs: setattr(model, "stop_training", step > 40)
    )
    model.fit(endless, callbacks=[stop], verbose=0)
    assert next(taken) < 70 and model.evaluate(FEATS, Y, verbose=0)[1] > 0.99


def test_a_long_generator_is_counted_whole_and_says_when_it_has_run_out(monkeypatch):
    monkeypatch.setattr(streams, "MOST_BATCHES_AHEAD", 1)
    monkeypatch.setattr(streams, "ROWS_PER_BLOCK", 100)
    model = fk.FM(FEATS)
    with pytest.warns(fk.DataWarning, match="ran out before epoch 2"):
        assert model.fit(batches(), epochs=3, verbose=0).epoch == [0]
    assert model.state.counts.sum() == 2 * len(Y)


@pytest.mark.slow
@pytest.mark.parametrize("reshuffles", [False, True])
def test_passes_by_train_on_batch_end_where_fit_does(reshuffles):
    ads = fk.datasets.load_ads()
    train, test, rng = ads[:2000], ads[2000:6000], np.random.default_rng(0)
    feats, y = fk.process_feat(train.drop(columns="click")), train["click"].to_numpy()
    by_batch, whole = fk.FM(feats, seed=0), fk.FM(feats, seed=0)
    whole.fit(feats, y, epochs=10, verbose=0)
    for _ in range(10):
        for rows in np.split(rng.permutation(2000) if reshuffles else np.arange(2000), 4):
            by_batch.train_on_batch(feats.iloc[rows], y[rows])
    assert by_batch.state.counts.sum() == whole.state.counts.sum()
    losses = [log_loss(test["click"], model.predict(test)) for model in (by_batch, whole)]
    assert losses[0] == pytest.approx(losses[1], abs=0.004)


@pytest.mark.slow
@pytest.mark.parametrize("build", [fk.FM, fk.FwFM, fk.Poly2])
def test_weights_that_sum_to_one_change_nothing(build):
    plain, weighted = build(FEATS, seed=0), build(FEATS, seed=0)
    plain.fit(FEATS, Y, epochs=2, verbose=0)
    weighted.fit(FEATS, Y, sample_weight=np.full(len(Y), 1 / len(Y)), epochs=2, verbose=0)
    np.testing.assert_allclose(weighted.predict(FEATS), plain.predict(FEATS), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("width", [None, 4])
def test_both_engines_minimise_one_objective(width):
    rng = np.random.default_rng(0)
    x = FEATS[:60] if width is None else np.eye(width)[rng.integers(width, size=60)]
    y, weights, results = rng.random(60) < 0.3, rng.choice([0, 0.5, 4], 60), []
    for optimizer in (fk.RowAdagrad(0.3), keras.optimizers.Adam(0.03)):
        model = fk.LR(width or FEATS, l2=fk.Penalty(linear_l2=0.1, linear_prior=3), use_bias=False, seed=0)
        model.compile(optimizer, "binary_crossentropy")
        model.fit(x, y, sample_weight=weights, epochs=200, verbose=0)
        results.append(model.predict(x))
    np.testing.assert_allclose(*results, atol=0.01)


@pytest.mark.slow
def test_keras_opens_a_model_whichever_was_imported_first(tmp_path):
    fk.FMRegressor(epochs=1, l2=0).fit(TABLE, Y).save(tmp_path / "model.keras")
    code = "import sys, fm_keras, keras\nprint(keras.saving.load_model(sys.argv[1]).spec.name)"
    assert python(code, tmp_path / "model.keras") == "fm\n"


def test_every_class_that_keras_may_meet_has_a_stand_in():
    from fm_keras.registration import MODULE_OF

    registered = {name for name in keras.saving.get_custom_objects() if name.startswith("fm_keras>")}
    assert registered == {f"fm_keras>{name}" for name in MODULE_OF}


@pytest.mark.slow
@pytest.mark.parametrize("build", [fk.FFM, lambda feats: fk.DeepFM(feats, hidden=[4], task="regression")])
def test_a_clone_is_a_whole_model(build, tmp_path):
    model = randomize(build(FEATS))
    clone = keras.models.clone_model(model)
    assert not np.array_equal(clone.predict(TABLE), model.predict(TABLE))
    clone.set_weights(model.get_weights())
    np.testing.assert_array_equal(reloaded(clone, tmp_path).predict(TABLE), model.predict(TABLE))
    clone.compile("adam", model.loss)
    assert clone.fit(FEATS, Y, verbose=0).history["loss"]


def test_tensorboard_can_log_embeddings(tmp_path):
    board = keras.callbacks.TensorBoard(tmp_path, embeddings_freq=1)
    model = fk.FM(FEATS)
    model.fit(FEATS, Y, callbacks=[board], verbose=0)
    (weights,) = tmp_path.glob("train/*.weights.h5")
    twin = fk.FM(FEATS)
    twin.optimizer.build(twin.trainable_variables)
    twin.load_weights(weights)
    np.testing.assert_array_equal(twin.predict(FEATS), model.predict(FEATS))


def test_run_eagerly_allows_a_numpy_metric():
    def largest(y_true, y_pred):
        return np.max(y_pred.numpy())

    model = fk.FM(FEATS)
    model.compile(model.optimizer, model.loss, metrics=[largest], run_eagerly=True)
    model.fit(FEATS, Y, verbose=0)
    assert model.evaluate(FEATS, Y, verbose=0)[1] == pytest.approx(model.predict(FEATS).max())


def test_an_activity_regularizer_counts_in_training_and_in_the_loss():
    plain, regularized = (randomize(fk.FM(FEATS, seed=0)) for _ in range(2))
    regularized.get_layer("cross").activity_regularizer = keras.regularizers.L2(10)
    assert regularized.evaluate(FEATS, Y, verbose=0)[0] > plain.evaluate(FEATS, Y, verbose=0)[0] + 0.1
    for model in (plain, regularized):
        model.fit(FEATS, Y, epochs=10, verbose=0)
    assert regularized.predict(FEATS).std() < plain.predict(FEATS).std() / 3


def test_a_model_loaded_without_its_optimizer_can_be_extended(tmp_path):
    model = randomize(fk.FM(FEATS))
    model.save(tmp_path / "model.keras")
    grown = fk.load(tmp_path / "model.keras", compile=False).extended(TABLE.assign(a="new"))
    np.testing.assert_array_equal(grown.predict(TABLE), model.predict(TABLE))


def test_an_extended_model_has_settings_and_a_state_of_its_own():
    model = fk.FM(FEATS)
    grown = model.extended(TABLE)
    assert grown.settings == model.settings and grown.settings is not model.settings
    grown.fit(FEATS, Y, verbose=0)
    assert not model.state.counts.any()


def test_a_model_that_diverged_is_not_saved_until_it_is_given_weights(tmp_path):
    model = fk.FM(FEATS, task="regression", l2=0, learning_rate=1e30)
    start = model.get_weights()
    with pytest.raises(fk.DivergenceError):
        model.fit(FEATS, Y, verbose=0)
    for write in (lambda: model.save(tmp_path / "model.keras"), lambda: model.export(tmp_path / "1")):
        with pytest.raises(fk.DivergenceError):
            write()
    assert not list(tmp_path.iterdir())
    model.set_weights(start)
    model.save(tmp_path / "model.keras")


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_refused_rather_than_left_to_hang():
    code = """
import os, signal, fm_keras as fk
ads = fk.datasets.load_ads()[:500]
clf = fk.FMClassifier(epochs=1, l2=0).fit(ads, "click")
models = [fk.FM(fk.process_feat(ads)), fk.DeepFM(fk.process_feat(ads), hidden=[2])]
calls = [clf.predict, *(model.predict for model in models)]
for call in calls:
    call(ads)
if not os.fork():
    signal.alarm(20)
    for call in calls:
        try:
            print(len(call(ads)), flush=True)
        except RuntimeError as error:
            print("spawn" in str(error), flush=True)
    os._exit(0)
os.wait()"""
    assert python(code).split() == ["500", "500", "True"]


class Steps(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.seen = {"train": [], "test": [], "predict": []}

    def on_train_batch_end(self, batch, logs=None):
        self.seen["train"].append(batch)

    def on_test_batch_end(self, batch, logs=None):
        self.seen["test"].append(batch)

    def on_predict_batch_end(self, batch, logs=None):
        self.seen["predict"].append(batch)


def test_batch_sizes_and_steps_are_honoured():
    model, steps = fk.FM(FEATS, seed=0), Steps()
    model.compile(model.optimizer, model.loss, steps_per_execution=2)
    options = {"validation_data": (FEATS, Y), "validation_batch_size": 40, "validation_steps": 3}
    history = model.fit(FEATS, Y, batch_size=100, callbacks=[steps], verbose=0, **options).history
    first_rows = model.evaluate(FEATS[:120], Y[:120], verbose=0)
    assert history["val_loss"] == pytest.approx(first_rows[:1])
    assert model.evaluate(FEATS, Y, batch_size=60, steps=2, verbose=0) == pytest.approx(first_rows)
    some = model.predict(FEATS, batch_size=7, steps=2, callbacks=[steps])
    np.testing.assert_array_equal(some, model.predict(FEATS)[:14])
    assert steps.seen == {"train": [1, 3, 5], "test": [0, 1, 2], "predict": [0, 1]}


def test_loss_weights_and_constraints_are_honoured_and_xla_is_refused():
    model = fk.FM(FEATS, seed=0)
    model.compile(fk.RowAdagrad(), model.loss, loss_weights=0.5)
    assert model.engine == "tensorflow"
    model = fk.FM(FEATS, seed=0)
    model.get_layer("cross").kernel.constraint = keras.constraints.MaxNorm(0.01, axis=-1)
    model.fit(FEATS, Y, verbose=0)
    assert abs(fk.embeddings(model)).max().max() <= 0.01
    with pytest.raises(fk.InputError, match="jit_compile"):
        model.compile("adam", model.loss, jit_compile=True)


@pytest.mark.slow
@pytest.mark.parametrize("build", [fk.FM, fk.FwFM])
def test_targets_far_from_zero_keep_their_differences(build, tmp_path):
    from serving_tools import serve

    near, far = (build(FEATS, task="regression", seed=0) for _ in range(2))
    near.fit(FEATS, 600.0 * Y - 300, epochs=5, verbose=0)
    far.fit(FEATS, 600.0 * Y - 300 + 1.7e9, epochs=5, verbose=0)
    np.testing.assert_allclose(reloaded(far, tmp_path).predict(TABLE) - 1.7e9, near.predict(TABLE), atol=0.1)
    assert far.evaluate(FEATS, 600.0 * Y - 300 + 1.7e9, verbose=0) == pytest.approx(
        near.evaluate(FEATS, 600.0 * Y - 300, verbose=0), rel=1e-3
    )
    far.export(tmp_path / "1")
    np.testing.assert_allclose(serve(tmp_path / "1", TABLE), far.predict(TABLE)[:, 0], rtol=0, atol=0.01)


def test_a_builders_model_keeps_the_spelling_of_its_labels():
    model = fk.LR(FEATS)
    model.fit(FEATS, pd.Series(Y).map({0: "No", 1: "Yes"}), verbose=0)
    assert model.class_names == ["No", "Yes"]
