"""Each layer against its formula, written out as loops, and in a user's own model. It runs on JAX too."""

import json
from itertools import combinations
from pathlib import Path

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

from fm_keras import InputError, layers

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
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
    """The layer's gradient is what one step of SGD takes off. The formula's comes from central differences."""
    out, (kernel,) = run(layer, x)
    kernel = kernel.astype("float64")

    def formula(v):
        return sum(pair_weight(v, i, j) * x[:, i] * x[:, j] for i, j in combinations(range(x.shape[1]), 2))

    close(out, formula(kernel))
    model = keras.Sequential([keras.Input(x.shape[1:]), layer])
    model.compile(keras.optimizers.SGD(1.0), lambda _, scores: scores)
    model.train_on_batch(x, np.zeros(len(x)))
    nudges = np.eye(kernel.size).reshape(-1, *kernel.shape)
    close(kernel - layer.kernel.numpy(), [np.mean(formula(kernel + d) - formula(kernel - d)) / 2 for d in nudges])


@settings(max_examples=4)
@given(st.integers(2, 6), st.integers(1, 5), st.integers(0, 99))
def test_cross_layer(n, k, seed):
    x = np.random.default_rng(seed).normal(size=(3, n)).astype("float32")
    assert_same_value_and_gradients(layers.CrossLayer(n, k), x, lambda v, i, j: v[i] @ v[j])


@settings(max_examples=4)
@given(st.lists(st.integers(0, 3), min_size=2, max_size=6), st.integers(1, 4), st.integers(0, 99))
def test_field_aware_layer(fields, k, seed):
    x = np.random.default_rng(seed).normal(size=(3, len(fields))).astype("float32")
    layer = layers.FieldAwareCrossLayer(fields, k)
    assert_same_value_and_gradients(layer, x, lambda v, i, j: v[i, fields[j]] @ v[j, fields[i]])


def test_cross_layer_can_average():
    x = VECTORS[:, :, 0]
    total, _ = run(layers.crossLayer(input_dim=FIELDS, output_dim=K), x)
    close(run(layers.CrossLayer(FIELDS, K, reduction="mean"), x)[0], total / K)


MATRIX_LAYERS = [
    lambda **options: layers.CrossLayer(FIELDS, K, **options),
    lambda **options: layers.FieldAwareCrossLayer([0, 0, 1, 2, 2], **options),
]


@pytest.mark.skipif(not ON_TENSORFLOW, reason="sparse tensors are TensorFlow's")
@pytest.mark.parametrize("make", MATRIX_LAYERS)
@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_a_sparse_matrix_scores_as_a_dense_one(make, policy):
    import tensorflow as tf

    x = VECTORS[:, :, 0] * (VECTORS[:, :, 1] > 0)
    close(run(make(dtype=policy), tf.sparse.from_dense(x))[0], run(make(dtype=policy), x)[0])


@pytest.mark.parametrize("make", MATRIX_LAYERS)
def test_a_matrix_of_integers_holds_counts_and_not_ids(make):
    counts = np.array([[2, 0, 1, 4, 3]])
    close(run(make(), counts)[0], run(make(), counts.astype("float32"))[0])


@pytest.mark.slow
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


@pytest.mark.parametrize("n", [1, 7, 8, 12, 600])
def test_anova_kernel_is_exact_when_one_entry_dwarfs_the_rest(n):
    vectors = np.random.default_rng(0).uniform(0.1, 0.2, size=(1, n, 1)).astype("float32")
    vectors[0, n // 2] *= 100
    coefficients = np.poly(-vectors.ravel().astype("float64"))  # of prod (t + v_i), which are the kernels
    expected = coefficients[8] if n >= 8 else 0
    layer = layers.AnovaKernel(8)
    np.testing.assert_allclose(layer(vectors), [[expected]], rtol=1e-4)
    any_length = keras.Sequential([keras.Input((None, 1)), layer])
    np.testing.assert_allclose(any_length.predict_on_batch(vectors), [[expected]], rtol=1e-4)


def test_bi_interaction():
    close(layers.BiInteraction()(VECTORS), [sum(v[f] * v[g] for f, g in PAIRS) for v in VECTORS])


def test_attention():
    out, (w, b, h, p) = run(layers.AttentionalCross(3), VECTORS)
    for v, actual in zip(VECTORS, out, strict=True):
        attention = softmax([(np.maximum((v[f] * v[g]) @ w + b, 0) @ h).item() for f, g in PAIRS])
        close(actual, len(PAIRS) * sum(a * v[f] * v[g] for a, (f, g) in zip(attention, PAIRS, strict=True)) @ p)


@pytest.mark.parametrize("rates", [{"attention_dropout": 0.3}, {"dropout": 0.3}])
def test_attentions_dropouts_act_in_training_alone_and_keep_the_mean(rates):
    keras.utils.set_random_seed(0)
    layer, row = layers.AttentionalCross(3, **rates), np.abs(VECTORS[:1])
    expected = np.array(layer(row)).item()
    in_training = np.array(layer(np.repeat(row, 4000, axis=0), training=True))
    assert in_training.std() > 0.1 * expected and in_training.mean() == pytest.approx(expected, rel=0.03)
    close(layer(row), expected)


@pytest.mark.parametrize("rank", [None, 2])
def test_cross_network(rank):
    layer, rows = layers.CrossNetwork(3, rank), VECTORS[:, 0]
    out, _ = run(layer, rows)
    for first, actual in zip(rows, out, strict=True):
        x = first
        for level in range(3):
            w = (layer.downs[level].numpy() if rank else np.eye(K)) @ layer.kernels[level].numpy()
            b = layer.biases[level].numpy()
            x = np.array([first[j] * (sum(x[i] * w[i, j] for i in range(K)) + b[j]) + x[j] for j in range(K)])
        close(actual, x)


def test_field_attention():
    out, (query, key, value, residual) = run(layers.FieldAttention(6, heads=2), VECTORS)
    for row, f, head in np.ndindex(BATCH, FIELDS, 2):
        v, own = VECTORS[row], slice(3 * head, 3 * head + 3)
        attention = softmax([(v[f] @ query)[own] @ (v[g] @ key)[own] / np.sqrt(3) for g in range(FIELDS)])
        taken_in = sum(attention[g] * (v[g] @ value)[own] for g in range(FIELDS))
        close(out[row, f, own], np.maximum(taken_in + (v[f] @ residual)[own], 0))


def test_stream_gate():
    x, context = VECTORS[:, 0], VECTORS[:, 1, :2]
    out, (bias,) = run(layers.StreamGate(), x)
    close(out, 2 * expit(bias) * x)
    out, (bias, kernel) = run(of_two_inputs(layers.StreamGate(), K, 2), [x, context])
    close(out, 2 * expit(context @ kernel + bias) * x)


def test_bilinear_fusion(tmp_path):
    a, b = VECTORS[:, 0], VECTORS[:, 1:3, :3].reshape(BATCH, 6)
    model = of_two_inputs(layers.BilinearFusion(heads=2), K, 6)
    out, (u, w, matrices) = run(model, [a, b])
    heads = [
        sum(x[2 * h : 2 * h + 2] @ matrices[h] @ y[3 * h : 3 * h + 3] for h in (0, 1))
        for x, y in zip(a, b, strict=True)
    ]
    close(out, (a @ u + b @ w)[:, 0] + heads)
    model.save(tmp_path / "model.keras")
    close(keras.saving.load_model(tmp_path / "model.keras")([a, b]), out)


def of_two_inputs(layer, *widths):
    inputs = [keras.Input((width,)) for width in widths]
    return keras.Model(inputs, layer(*inputs))


def test_funnel():
    scores = VECTORS[:, 0]
    close(expit(layers.Funnel()(scores)), expit(scores).cumprod(axis=1))
    close(layers.Funnel()(np.array([[200, 300, -400]], "float32")), [200, 200, -400])


def test_compressed_interaction():
    out, filters = run(layers.CompressedInteraction([3, 2]), VECTORS)
    for v, actual in zip(VECTORS, out, strict=True):
        level, pooled = v, []
        for w in filters:
            crosses = [(i * FIELDS + j, level[i] * v[j]) for i in range(len(level)) for j in range(FIELDS)]
            level = np.array([sum(w[at, h] * cross for at, cross in crosses) for h in range(w.shape[1])])
            pooled.extend(level.sum(axis=1))
        close(actual, pooled)


@pytest.mark.parametrize(("name", "gate"), [("relu", lambda a: np.maximum(a, 0)), ("sigmoid", lambda a: 2 * expit(a))])
def test_squeeze_excitation(name, gate):
    out, (first, second) = run(layers.SqueezeExcitation(2, name), VECTORS)
    importance = [gate(np.maximum(v.mean(axis=1) @ first, 0) @ second) for v in VECTORS]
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


SIZES = [4, 3, 5]
IDS = np.random.default_rng(0).integers(SIZES, size=(16, 3)).astype("int32")
TABLE_LAYERS = {
    "Linear": lambda **options: layers.Linear(12, 2, "random_normal", **options),
    "FieldEmbedding": lambda **options: layers.FieldEmbedding(12, 3, 2, **options),
    "CrossLayer": lambda **options: layers.CrossLayer(12, 2, "mean", **options),
    "FieldAwareCrossLayer": lambda **options: layers.FieldAwareCrossLayer([0, 1, 1], 2, 12, **options),
    "HashedPairs": lambda **options: layers.HashedPairs(12, 101, **options),
}
VECTOR_LAYERS = {
    "AnovaKernel": lambda **options: layers.AnovaKernel(3, **options),
    "AttentionalCross": lambda **options: layers.AttentionalCross(3, **options),
    "BiInteraction": layers.BiInteraction,
    "BilinearCross": lambda **options: layers.BilinearCross("field", **options),
    "BilinearProducts": lambda **options: layers.BilinearProducts("all", **options),
    "CompressedInteraction": lambda **options: layers.CompressedInteraction([3, 2], **options),
    "FieldWeightedCross": layers.FieldWeightedCross,
    "SqueezeExcitation": lambda **options: layers.SqueezeExcitation(2, "sigmoid", **options),
    "FieldAttention": lambda **options: layers.FieldAttention(4, 2, **options),
}
FLAT_LAYERS = {
    "Mixture": lambda **options: layers.Mixture(False, **options),
    "CrossNetwork": lambda **options: layers.CrossNetwork(2, 3, **options),
    "StreamGate": layers.StreamGate,
    "Funnel": layers.Funnel,
}


def own_model(policy="float32", **options):
    """Every public layer, named by its class, with an output for each."""
    ids = keras.Input((3,), dtype="int32")
    entries = layers.EntriesFromIds(SIZES, dtype=policy)(ids)
    vectors = keras.layers.Embedding(5, K, dtype=policy)(ids)
    inputs = dict.fromkeys(TABLE_LAYERS, entries) | dict.fromkeys(VECTOR_LAYERS, vectors)
    inputs |= dict.fromkeys(FLAT_LAYERS, vectors[:, 0])
    makers = TABLE_LAYERS | VECTOR_LAYERS | FLAT_LAYERS
    outputs = {name: make(name=name, dtype=policy, **options)(inputs[name]) for name, make in makers.items()}
    model = keras.Model(ids, outputs)
    rng = np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(rng.normal(0, 0.5, weight.shape) if "float" in weight.dtype else rng.integers(1, 2**31 - 1, 12))
    return model


@pytest.fixture(scope="module")
def full_precision():
    return own_model().predict_on_batch(IDS)


def test_these_tests_know_every_public_layer():
    public = {thing.__name__ for thing in vars(layers).values() if isinstance(thing, type)}
    on_their_own = {"EntriesFromIds", "Dice", "HistoryAttention", "BilinearFusion"}
    assert public == {*TABLE_LAYERS, *VECTOR_LAYERS, *FLAT_LAYERS, *on_their_own}


@pytest.mark.slow
def test_every_layer_survives_cloning_and_saving(tmp_path):
    model = own_model("mixed_float16", trainable=False, activity_regularizer=keras.regularizers.L2(0.25))
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    model.save(tmp_path / "own.keras")
    expected = model.predict_on_batch(IDS)
    for copy in (clone, keras.saving.load_model(tmp_path / "own.keras")):
        for name, output in copy.predict_on_batch(IDS).items():
            np.testing.assert_array_equal(output, expected[name])
            layer = copy.get_layer(name)
            assert (layer.dtype_policy.name, layer.trainable) == ("mixed_float16", False)
            assert layer.activity_regularizer.l2 == 0.25


@pytest.mark.slow
@pytest.mark.parametrize(("policy", "tolerance"), [("mixed_float16", 0.01), ("mixed_bfloat16", 0.1), ("float64", 1e-5)])
def test_every_layer_scores_and_trains_under_a_policy(policy, tolerance, full_precision):
    if policy == "float64" and not ON_TENSORFLOW:
        pytest.skip("JAX has no float64 unless it is started with it")
    model, expected = own_model(policy), full_precision
    for name, output in model.predict_on_batch(IDS).items():
        assert keras.backend.standardize_dtype(output.dtype) == policy.removeprefix("mixed_"), name
        assert model.output[name].shape == (None, *output.shape[1:]), name
        np.testing.assert_allclose(np.asarray(output).astype(float), expected[name], tolerance, tolerance, err_msg=name)
    before = [weight.numpy() for weight in model.trainable_weights]
    model.compile(keras.optimizers.SGD(0.1), dict.fromkeys(expected, "mse"), jit_compile=True)
    model.fit(IDS, {name: np.ones(output.shape) for name, output in expected.items()}, verbose=0)
    for old, weight in zip(before, model.trainable_weights, strict=True):
        assert np.isfinite(weight.numpy()).all() and (weight.numpy() != old).any(), weight.path


@pytest.mark.skipif(not ON_TENSORFLOW, reason="JAX has no float64 unless it is started with it")
def test_float64_is_not_rounded_to_float32_on_the_way():
    model = own_model("float64")
    before = model(IDS)
    for weight in model.trainable_weights:
        weight.assign(weight.numpy() * (1 + 1e-11))
    for name, output in model(IDS).items():
        assert 0 < np.abs(output - before[name]).max() < 1e-8, name


def test_half_precision_does_not_overflow_on_a_large_value():
    layer = layers.CrossLayer(2, 1, kernel_initializer="ones", dtype="mixed_float16")
    close(layer(np.array([[300, 2]], "float32")), 600)
    close(layers.BiInteraction(dtype="mixed_float16")(np.array([[[300], [2]]], "float32")), 600)


def test_an_own_model_that_the_first_release_saved_keeps_its_scores():
    folder = Path(__file__).parents[1] / "own_model_format_1"
    known = json.loads((folder / "scores.json").read_text())
    model = keras.saving.load_model(folder / "own.keras")
    close(model.predict_on_batch({name: np.array(rows) for name, rows in known["inputs"].items()}), known["scores"])


def test_subclasses_keep_their_own_arguments_and_their_parents():
    class Shifted(layers.CrossLayer):
        def __init__(self, shift, **kwargs):
            super().__init__(**kwargs)
            self.shift = shift

        def call(self, x):
            return super().call(x) + self.shift

        def get_config(self):
            return super().get_config() | {"shift": self.shift}

    copy = Shifted.from_config(Shifted(0.5, output_dim=3, kernel_initializer="ones").get_config())
    close(copy(np.array([[2.0, 1.0]])), 6.5)


@pytest.mark.parametrize("seed", [lambda: None, lambda: keras.random.SeedGenerator(1)])
def test_tables_that_share_an_initializer_start_apart(seed):
    def two_tables():
        keras.utils.set_random_seed(0)
        shared = keras.initializers.RandomNormal(seed=seed())
        tables = [layers.FieldEmbedding(5, 3, K, shared) for _ in range(2)]
        return np.array([table(ENTRIES) for table in tables])

    first, second = two_tables()
    assert not np.allclose(first, second)
    close(two_tables(), [first, second])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "float32", "float64"])
def test_ids_score_as_their_one_hot_rows(dtype):
    values = np.random.default_rng(0).normal(size=IDS.shape).astype("float32")
    one_hot = np.hstack([np.eye(size)[IDS[:, f]] * values[:, [f]] for f, size in enumerate(SIZES)])
    expected, _ = run(layers.CrossLayer(12, K), one_hot)
    close(run(layers.CrossLayer(12, K), layers.EntriesFromIds(SIZES)(IDS.astype(dtype), values))[0], expected)
    rows = (IDS + [0, 4, 7]).astype(dtype)
    close(run(layers.CrossLayer(12, K), layers.EntriesFromIds()(rows, values))[0], expected)


@pytest.mark.slow
def test_a_sequential_model_learns_a_cross_from_ids():
    keras.utils.set_random_seed(0)
    ids = np.random.default_rng(0).integers(4, size=(320, 2))
    model = keras.Sequential([layers.EntriesFromIds([4, 4]), layers.CrossLayer(8, 2)])
    model.compile(keras.optimizers.Adam(0.1), "mse")
    assert model.fit(ids, 1.0 * (ids.sum(axis=1) % 2), epochs=8, verbose=0).history["loss"][-1] < 0.02


def assert_first_row_is_not_scored(layer, entries):
    """TensorFlow raises, unless it compiles. Otherwise that row is NaN, and the others are spared."""
    try:
        out = np.array(layer(entries))
    except Exception as error:
        assert ON_TENSORFLOW and "is not in [0, 12)" in str(error)
    else:
        assert np.isnan(out[0]).any() and np.isfinite(out[1:]).all()


@pytest.mark.parametrize("name", TABLE_LAYERS)
def test_an_id_outside_its_column_or_table_gets_no_score(name):
    layer = TABLE_LAYERS[name]()
    for sizes, wrong in [(SIZES, 4), (SIZES, -1), (SIZES, 1.5), (SIZES, np.nan), (None, 12), (None, -1)]:
        assert_first_row_is_not_scored(layer, layers.EntriesFromIds(sizes)(np.array([[wrong, 0, 0], [1, 2, 3]])))
    by_hand = layers.EntriesFromIds()(IDS[:2]) | {"ids": np.array([[-1, 0, 0], [1, 2, 3]], "int32")}
    assert_first_row_is_not_scored(layer, by_hand)


@pytest.mark.parametrize("name", ["FieldEmbedding", "FieldAwareCrossLayer"])
def test_an_unknown_field_does_not_spill_into_the_next_row(name):
    entries = layers.EntriesFromIds()(IDS[:2]) | {"fields": np.array([[0, 1, 3], [0, 1, 2]], "int32")}
    assert_first_row_is_not_scored(TABLE_LAYERS[name](), entries)


@pytest.mark.parametrize("name", TABLE_LAYERS)
def test_bare_ids_are_refused_with_the_way_to_make_entries(name):
    with pytest.raises(InputError, match="EntriesFromIds"):
        TABLE_LAYERS[name]()(IDS)


def test_ids_that_do_not_suit_the_sizes_are_refused():
    with pytest.raises(InputError, match="3 columns, but sizes has 2"):
        layers.EntriesFromIds([4, 3])(IDS)
    with pytest.raises(InputError, match="float16 cannot hold ids"):
        layers.EntriesFromIds()(IDS.astype("float16"))


def test_history_attention_and_its_round_trip(tmp_path):
    inputs = [VECTORS[:, 0], VECTORS, VECTORS[:, :, 0]]
    layer, placeholders = layers.HistoryAttention(3), [keras.Input(one.shape[1:]) for one in inputs]
    model = keras.Model(placeholders, layers.Dice()(layer(*placeholders)))
    (found, (w, b, slopes, out, dice_slopes, *_)), expected = run(model, inputs), np.zeros((BATCH, FIELDS))
    for row, place in np.ndindex(BATCH, FIELDS):
        c, h, r = inputs[0][row], inputs[1][row, place], inputs[2][row, place]
        hidden = np.concatenate([c, h, c * h, [c @ h / np.linalg.norm(c) / np.linalg.norm(h), r]]) @ w + b
        expected[row, place] = r * (1 + np.where(hidden > 0, hidden, slopes * hidden) @ out[:, 0])
    close(layer(*inputs), expected)

    def dice(standard_scores):
        return expected * (expit(standard_scores) + expit(-standard_scores) * dice_slopes)

    close(found, dice(expected / np.sqrt(1.001)))  # the running mean and variance start at 0 and 1
    model.save(tmp_path / "model.keras")
    close(keras.saving.load_model(tmp_path / "model.keras")(inputs), found)
    close(
        model(inputs, training=True), dice((expected - expected.mean(axis=0)) / np.sqrt(expected.var(axis=0) + 0.001))
    )
