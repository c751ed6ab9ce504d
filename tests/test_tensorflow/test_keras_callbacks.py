"""Keras's own callbacks work as they do in Keras, also in a run that was stopped and resumed."""

import itertools
from contextlib import suppress

import keras
import numpy as np
import pytest
from conftest import planted
from keras import callbacks

import fm_keras as fk
from fm_keras.training.checkpoint import Checkpoint

TABLE, Y = planted(300)
FEATS = fk.process_feat(TABLE, [], ["a", "b"])
NOISY = np.where(np.random.default_rng(0).random(len(Y)) < 0.4, 1 - Y, Y)  # on which training soon goes too far


def run(folder, stop_at=None, optimizer=None, append=False, **options):
    """Everything that a run leaves behind. It is killed at the batch `stop_at`."""
    folder.mkdir(exist_ok=True)
    model, batches = fk.FM(FEATS, l2=0, learning_rate=0.05, seed=0), []
    if optimizer:
        model.compile(optimizer(), model.loss, metrics=["auc"], run_eagerly=True)

    def count(batch, logs):
        batches.append(batch)
        if len(batches) == stop_at:
            raise KeyboardInterrupt

    watchers = [
        callbacks.ModelCheckpoint(folder / "best.keras", save_best_only=True),
        callbacks.ModelCheckpoint(folder / "{epoch}-{batch}.weights.h5", save_weights_only=True, save_freq=7),
        callbacks.CSVLogger(folder / "log.csv", separator=";", append=append),
        callbacks.LearningRateScheduler(lambda epoch, rate: 0.9 * rate),
        callbacks.ReduceLROnPlateau(patience=2, factor=0.7, cooldown=1),
        callbacks.EarlyStopping(patience=5, min_delta=1e-4, restore_best_weights=True),
        callbacks.LambdaCallback(on_train_batch_begin=count),
    ]
    options |= {"validation_data": (FEATS, NOISY), "checkpoint": folder, "callbacks": watchers}
    history = model.fit(FEATS, Y, batch_size=100, epochs=8, verbose=0, **options)
    return len(batches), {
        "scores": model.predict(FEATS).tolist(),
        "best scores": fk.load(folder / "best.keras").predict(FEATS).tolist(),
        "history": (history.epoch, history.history),
        "log": (folder / "log.csv").read_bytes(),
        "files": sorted(path.name for path in folder.glob("*.h5")),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("last_saved", "options"),
    [
        ((4, 0), {}),
        ((2, 0), {"append": True}),
        ((3, 200), {}),
        ((0, 100), {}),
        ((2, 0), {"steps_per_epoch": 4}),
        ((3, 100), {"optimizer": lambda: keras.optimizers.Adam(0.05)}),
    ],
    ids=["after-an-epoch", "appending", "within-an-epoch", "within-the-first", "steps-per-epoch", "in-tensorflow"],
)
def test_a_resumed_run_ends_as_an_undisturbed_one(last_saved, options, tmp_path, monkeypatch):
    save = Checkpoint._save
    monkeypatch.setattr(Checkpoint, "is_due", lambda self, ends_epoch: True)
    monkeypatch.setattr(
        Checkpoint, "_save", lambda self, run: (run.position.epoch, run.position.rows) == last_saved and save(self, run)
    )
    all_batches, expected = run(tmp_path / "undisturbed", **options)
    assert expected["history"][1]["val_loss"][-1] > min(expected["history"][1]["val_loss"])
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "stopped", stop_at=all_batches - 3, **options)
    later_batches, resumed = run(tmp_path / "stopped", **options)
    assert later_batches < all_batches and resumed == expected


def test_resuming_keeps_what_other_runs_appended_to_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoint, "is_due", lambda self, ends_epoch: True)
    with suppress(KeyboardInterrupt):
        run(tmp_path, stop_at=8, append=True)
    with (tmp_path / "log.csv").open("a") as log:
        log.write("0;another run\n")
    lines = run(tmp_path, append=True)[1]["log"].decode().splitlines()
    assert [line.split(";")[0] for line in lines[:5]] == ["epoch", "0", "1", "0", "2"]


@pytest.mark.slow
def test_early_stopping_knows_which_way_the_metric_of_a_label_improves():
    y = TABLE[[]].assign(buy=Y, spent=3.0 * Y)
    model = fk.MMoE(FEATS, labels={"buy": "binary", "spent": "regression"}, seed=0)
    stoppers = [callbacks.EarlyStopping(name, patience=9) for name in ("val_buy_auc", "val_spent_rmse")]
    history = model.fit(FEATS, y, epochs=3, validation_data=(FEATS, y), callbacks=stoppers, verbose=0).history
    assert [stopper.best for stopper in stoppers] == [max(history["val_buy_auc"]), min(history["val_spent_rmse"])]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "y", "monitor"), [("fm", Y, "val_auc"), ("mmoe", TABLE[[]].assign(click=NOISY, buy=Y), "val_buy_auc")]
)
def test_an_estimators_callbacks_see_the_names_and_directions_of_a_builders(name, y, monitor):
    stopper, history = callbacks.EarlyStopping(monitor, patience=9), callbacks.History()
    clf = fk.FMClassifier(name, epochs=3, l2=0, random_state=0, callbacks=[stopper, history])
    clf.fit(TABLE, y, validation_data=(TABLE, y[::-1].copy()))
    assert stopper.best == max(history.history[monitor]) > min(history.history[monitor])


def test_tensorboard_profiles_the_batches_that_it_is_given(tmp_path):
    board = callbacks.TensorBoard(tmp_path, profile_batch=(2, 4))
    fk.FM(FEATS).fit(FEATS, Y, batch_size=50, callbacks=[board], verbose=0)
    assert list(tmp_path.glob("train/plugins/profile/*/*"))


def test_a_subclass_of_a_keras_callback_sees_every_batch(tmp_path):
    class Counting(callbacks.CSVLogger):
        def on_train_batch_end(self, batch, logs=None):
            seen.append(batch)

    seen = []
    fk.FM(FEATS).fit(FEATS, Y, batch_size=100, callbacks=[Counting(tmp_path / "log.csv")], verbose=0)
    assert seen == [0, 1, 2]


def test_a_callback_can_stop_evaluating_validating_and_predicting():
    class AfterTwoBatches(callbacks.Callback):
        def on_test_batch_end(self, batch, logs=None):
            if batch == 1:
                self.model.stop_evaluating = True

        def on_predict_batch_end(self, batch, logs=None):
            self.model.stop_predicting = batch == 1

    model, options = fk.FM(FEATS, seed=0), {"batch_size": 20, "callbacks": [AfterTwoBatches()], "verbose": 0}
    history = model.fit(FEATS, Y, epochs=2, validation_data=(FEATS, NOISY), **options).history
    first_rows = model.evaluate(FEATS[:40], NOISY[:40], verbose=0)
    assert model.evaluate(FEATS, NOISY, **options) == pytest.approx(first_rows)
    assert history["val_loss"][-1] == pytest.approx(first_rows[0])
    batches = (FEATS.to_numpy()[:20] for _ in itertools.count())
    assert len(model.predict(batches, **options)) == 40
