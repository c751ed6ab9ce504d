"""Each layer against its formula, written out as loops."""

from itertools import combinations

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from fm_keras import layers

BATCH, FIELDS, K = 3, 5, 4
PAIRS = list(combinations(range(FIELDS), 2))
VECTORS = np.random.default_rng(0).normal(size=(BATCH, FIELDS, K)).astype("float32")


def run(layer, x):
    """The output with random weights, and those weights."""
    layer(x)
    rng = np.random.default_rng(1)
    for weight in layer.trainable_weights:
        weight.assign(rng.normal(size=weight.shape))
    return np.array(layer(x)), layer.get_weights()


def close(actual, expected):
    np.testing.assert_allclose(actual, np.reshape(expected, np.shape(actual)), rtol=2e-4, atol=2e-4)


def assert_same_value_and_gradients(layer, x, pair_weight):
    x = tf.constant(x)
    run(layer, x)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        fast = layer(x)[:, 0]
        slow = sum(
            pair_weight(1 * layer.kernel, i, j) * x[:, i] * x[:, j] for i, j in combinations(range(x.shape[1]), 2)
        )
    close(fast, slow)
    for ours, theirs in zip(*(tape.gradient(y, [x, layer.kernel.value]) for y in (fast, slow)), strict=True):
        close(tf.convert_to_tensor(ours), theirs)


@given(st.integers(2, 6), st.integers(1, 5), st.integers(0, 99))
def test_cross_layer(n, k, seed):
    x = np.random.default_rng(seed).normal(size=(3, n)).astype("float32")
    assert_same_value_and_gradients(layers.CrossLayer(n, k), x, lambda v, i, j: tf.reduce_sum(v[i] * v[j]))


@given(st.lists(st.integers(0, 3), min_size=2, max_size=6), st.integers(1, 4), st.integers(0, 99))
def test_field_aware_layer(fields, k, seed):
    x = np.random.default_rng(seed).normal(size=(3, len(fields))).astype("float32")
    layer = layers.FieldAwareCrossLayer(fields, k)
    assert_same_value_and_gradients(layer, x, lambda v, i, j: tf.reduce_sum(v[i, fields[j]] * v[j, fields[i]]))


def test_cross_layer_takes_sparse_input_and_can_average():
    x = VECTORS[:, :, 0] * (VECTORS[:, :, 1] > 0)
    total, _ = run(layers.crossLayer(input_dim=FIELDS, output_dim=K), x)
    close(run(layers.CrossLayer(FIELDS, K), tf.sparse.from_dense(x))[0], total)
    close(run(layers.CrossLayer(FIELDS, K, reduction="mean"), x)[0], total / K)


@pytest.mark.parametrize(
    "make", [lambda: layers.CrossLayer(output_dim=2), lambda: layers.FieldAwareCrossLayer([0, 1, 1])]
)
def test_layers_train_and_save_in_a_users_own_model(make, tmp_path):
    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(400, 3)).astype("float32")
    model = keras.Sequential([keras.Input((3,)), make()])
    model.compile(keras.optimizers.Adam(0.1), "mse")
    assert model.fit(x, x[:, 0] * x[:, 1], epochs=8, verbose=0).history["loss"][-1] < 0.05
    model.save(tmp_path / "own.keras")
    close(keras.saving.load_model(tmp_path / "own.keras")(x), model(x))


def test_field_weighted():
    out, (r,) = run(layers.FieldWeightedCross(), VECTORS)
    close(out, [sum(r[p] * v[f] @ v[g] for p, (f, g) in enumerate(PAIRS)) for v in VECTORS])


@pytest.mark.parametrize("sharing", ["all", "field", "pair"])
def test_bilinear(sharing):
    which = [{"all": 0, "field": f, "pair": p}[sharing] for p, (f, _) in enumerate(PAIRS)]
    products, (w,) = run(layers.BilinearProducts(sharing), VECTORS)
    slow = np.array([[v[f] @ w[m] * v[g] for m, (f, g) in zip(which, PAIRS, strict=True)] for v in VECTORS])
    close(products, slow)
    close(run(layers.BilinearCross(sharing), VECTORS)[0], slow.sum(axis=(1, 2)))


@pytest.mark.parametrize("order", [2, 3, 4])
def test_anova_kernel(order):
    slow = [sum(v[list(subset)].prod(axis=0).sum() for subset in combinations(range(FIELDS), order)) for v in VECTORS]
    close(layers.AnovaKernel(order)(VECTORS), slow)


def test_bi_interaction():
    close(layers.BiInteraction()(VECTORS), [sum(v[f] * v[g] for f, g in PAIRS) for v in VECTORS])


def test_attention():
    out, (w, b, h, p) = run(layers.AttentionalCross(3), VECTORS)
    for v, actual in zip(VECTORS, out, strict=True):
        attention = softmax([(np.maximum((v[f] * v[g]) @ w + b, 0) @ h).item() for f, g in PAIRS])
        close(actual, len(PAIRS) * sum(a * v[f] * v[g] for a, (f, g) in zip(attention, PAIRS, strict=True)) @ p)


def test_compressed_interaction():
    out, filters = run(layers.CompressedInteraction([3, 2]), VECTORS)
    for v, actual in zip(VECTORS, out, strict=True):
        level, pooled = v, []
        for w in filters:
            crosses = [(i * FIELDS + j, level[i] * v[j]) for i in range(len(level)) for j in range(FIELDS)]
            level = np.array([sum(w[at, h] * cross for at, cross in crosses) for h in range(w.shape[1])])
            pooled.extend(level.sum(axis=1))
        close(actual, pooled)


def test_squeeze_excitation():
    out, (first, second) = run(layers.SqueezeExcitation(2), VECTORS)
    importance = [np.maximum(np.maximum(v.mean(axis=1) @ first, 0) @ second, 0) for v in VECTORS]
    close(out, [[a[f] * v[f] for f in range(FIELDS)] for a, v in zip(importance, VECTORS, strict=True)])


def test_mixture():
    scores = VECTORS[:, 0]
    gates, experts = softmax(scores[:, :2], axis=1), scores[:, 2:]
    close(expit(layers.Mixture()(scores)), (gates * expit(experts)).sum(axis=1))
    close(layers.Mixture(logistic=False)(scores), (gates * experts).sum(axis=1))
    close(layers.Mixture()(np.array([[0, 0, 200, 200]], "float32")), 200)


ENTRIES = {
    "ids": np.array([[3, 1, 4, 0]], "int32"),
    "fields": np.array([[0, 2, 2, 0]], "int32"),
    "values": np.array([[2, 0.5, -1, 0]], "float32"),
}


def test_tables_equal_a_product_with_the_one_hot_row():
    out, (w, b) = run(layers.Linear(5), ENTRIES)
    close(out, np.array([0, 0.5, 0, 2, -1]) @ w + b)
    out, (v,) = run(layers.FieldEmbedding(5, 3, K), ENTRIES)
    close(out, [2 * v[3], np.zeros(K), 0.5 * v[1] - v[4]])


def test_hashed_pairs():
    layer = layers.HashedPairs(5, buckets=11)
    out, _ = run(layer, ENTRIES)
    keys, w, x = layer.keys.numpy()[ENTRIES["ids"][0]].tolist(), layer.pair_weights.numpy(), ENTRIES["values"][0]
    close(out, sum(w[keys[i] * keys[j] % (2**31 - 1) % 11] * x[i] * x[j] for i, j in combinations(range(4), 2)))
