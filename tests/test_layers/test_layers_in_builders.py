"""What the builders need of their layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from conftest import planted

import fm_keras as fk

TABLE, Y = planted(600)
FEATS = fk.process_feat(TABLE, [], ["a", "b"], ["tags"])


def test_hofm_starts_each_order_apart_and_a_seed_fixes_them():
    def tables():
        model = fk.HOFM(FEATS, order=4, seed=0)
        return [layer.kernel.numpy() for layer in model.layers if isinstance(layer, fk.layers.FieldEmbedding)]

    first = tables()
    assert len({table.tobytes() for table in first}) == 3
    np.testing.assert_array_equal(tables(), first)


@pytest.mark.slow
def test_the_squeeze_and_excitation_branch_carries_signal_after_a_default_fit():
    model = fk.FiBiNET(FEATS, seed=0)
    model.fit(FEATS, Y, epochs=3, verbose=0)
    plain, weighed = (layer for layer in model.layers if isinstance(layer, fk.layers.BilinearProducts))
    outputs = keras.Model(model.input, [plain.output, weighed.output])(model.encoder.entries(FEATS).padded())
    assert np.std(outputs[1]) > 0.3 * np.std(outputs[0])
    scores = model.predict(FEATS)
    weighed.matrices.assign(np.zeros(weighed.matrices.shape))
    assert np.std(model.predict(FEATS) - scores) > 0.1 * np.std(scores)


@pytest.mark.parametrize("builder", ["HOFM", "DeepFM", "Poly2", "FFM"])
def test_the_gradients_of_tables_hold_only_the_rows_that_were_read(builder):
    model = getattr(fk, builder)(FEATS)
    tables = [weight.value for weight in model.trainable_weights if weight.shape[0] == model.encoder.n_features]
    tables += [weight.value for weight in model.trainable_weights if weight.name == "pair_weights"]
    with tf.GradientTape() as tape:
        scores = model(FEATS[:4])
    assert len(tables) >= 2
    assert all(isinstance(gradient, tf.IndexedSlices) for gradient in tape.gradient(scores, tables))


@pytest.mark.parametrize("n", [2, 9, 600])
def test_anova_kernel_in_a_graph_of_open_width(n):
    layer = fk.layers.AnovaKernel(3)
    traced = tf.function(layer, input_signature=[tf.TensorSpec((None, None, 1))])
    np.testing.assert_allclose(traced(np.ones((1, n, 1), "float32")), [[n * (n - 1) * (n - 2) / 6]], rtol=1e-5)


def test_every_epoch_of_a_fit_has_its_seconds():
    model = fk.FM(FEATS)
    model.fit(FEATS, Y, epochs=3, verbose=0)
    assert len(model.epoch_seconds) == 3 and min(model.epoch_seconds) > 0
