"""Exports of models that take sparse rows."""

import json

import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from conftest import randomize

import fm_keras as fk
from fm_keras.io.sparse_rows import ID_BITS, SparseRows
from fm_keras.serving.sparse_graph import SparseGraph

WIDTH, FIELDS = 12, 3


def parsed(rows, has_fields):
    """Rows of (field, id, value), as a file gives them."""
    entries = [entry for row in rows for entry in row]
    keys = np.array([field * has_fields << ID_BITS | id for field, id, _ in entries], np.int64)
    indptr = np.cumsum([0, *map(len, rows)])
    return SparseRows.of(indptr, keys, np.array([value for *_, value in entries]), has_fields=has_fields)


def tensors(rows, lead=()):
    """One request, in which short rows are padded with the value 0."""
    rows = [[*lead, *row] for row in rows]
    width = max(1, *map(len, rows))
    table = np.array([row + [(0, 0, 0)] * (width - len(row)) for row in rows])
    return {"fields": table[..., 0].astype(int), "ids": table[..., 1].astype(int), "values": table[..., 2].astype("f")}


def batched(requests):
    """As TF Serving's batcher joins them: each tensor is padded with its own first element."""
    width = max(request["ids"].shape[1] for request in requests)

    def padded(tensor):
        return np.pad(tensor, [(0, 0), (0, width - tensor.shape[1])], constant_values=tensor[0, 0])

    return {name: np.concatenate([padded(request[name]) for request in requests]) for name in requests[0]}


class Export:
    def __init__(self, model, folder):
        model.export(folder)
        self.model, self.folder, self.loaded = model, folder, tf.saved_model.load(str(folder))
        self.names = ["fields", "ids", "values"] if model.encoder.has_fields else ["ids", "values"]

    def serve(self, request):
        inputs = {name: tf.constant(request[name]) for name in self.names}
        return self.loaded.signatures["serving_default"](**inputs)["prediction"].numpy()

    def regress(self, *examples):
        """Each list is typed by its spelling, as TF Serving types JSON."""
        messages = [tf.train.Example() for _ in examples]
        for message, example in zip(messages, examples, strict=True):
            for name, values in example.items():
                kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
                getattr(message.features.feature[name], kind).value.extend(values)
        inputs = tf.constant([message.SerializeToString() for message in messages])
        return self.loaded.signatures["regress"](inputs=inputs)["outputs"].numpy()[:, 0]

    def predict(self, rows):
        return self.model.predict(parsed(rows, self.model.encoder.has_fields))[:, 0]


@pytest.fixture(scope="module", params=["learnt", "matrix", "scaled"])
def export(request, tmp_path_factory):
    if request.param == "learnt":
        every_entry = [[(field, id, 2.0) for field in range(FIELDS) for id in range(WIDTH)]]
        model = fk.FFM(fk.SparseEncoder().fit(parsed(every_entry, True)))
    elif request.param == "matrix":
        model = fk.FM(fk.MatrixEncoder(WIDTH, zero_based=True))
    else:
        model = fk.FFM(fk.MatrixEncoder(WIDTH, FIELDS, "unit", other_fields="keep"))
    return Export(randomize(model, spread=0.2), tmp_path_factory.mktemp("export") / "1")


def entries(rng, ids):
    return [(int(id) % (FIELDS + 1), int(id), rng.choice([1, 1, 1, 0.5])) for id in ids]


@pytest.mark.slow
def test_the_batchers_padding_changes_no_score(export):
    rng = np.random.default_rng(0)

    def row():  # as in one-hot data, its first entry ends no longer row. It may be empty, and hold unknown ids
        ids = [rng.integers(3), *rng.choice(range(3, WIDTH + 3), 4)]
        return entries(rng, ids[: rng.integers(6)])

    for _ in range(150):
        requests = [[row() for _ in range(rng.integers(1, 4))] for _ in range(rng.integers(1, 5))]
        served = export.serve(batched([tensors(rows) for rows in requests]))
        np.testing.assert_allclose(served, export.predict([row for rows in requests for row in rows]), atol=1e-5)


def test_rows_that_begin_with_a_zero_may_hold_anything(export):
    rng = np.random.default_rng(0)
    for _ in range(60):
        requests = [[entries(rng, rng.integers(3, size=rng.integers(5))) for _ in range(2)] for _ in range(3)]
        served = export.serve(batched([tensors(rows, lead=[(0, 0, 0)]) for rows in requests]))
        np.testing.assert_allclose(served, export.predict([row for rows in requests for row in rows]), atol=1e-5)
    (instance,) = json.loads((export.folder / "assets.extra/example_request.json").read_text())["instances"]
    assert instance["values"][0] == 0


def test_an_entry_that_is_there_twice_counts_twice(export):
    a, b = (1, 1, 1.0), (2, 2, 1.0)
    for rows in ([[a, a]], [[a, b, a]], [[a, a, b], [b]], [[a, b, (1, 1, 0.5)], [b]], [[a, a], [b, b]]):
        np.testing.assert_allclose(export.serve(tensors(rows)), export.predict(rows), atol=1e-5)


def test_a_request_may_have_no_entries(export):
    nothing = {name: tensor[:, :0] for name, tensor in tensors([[], []]).items()}
    np.testing.assert_allclose(export.serve(nothing), export.predict([[], []]), atol=1e-5)


@pytest.mark.slow
def test_examples_may_spell_numbers_either_way(export):
    whole = {"fields": [1, 2, 1], "ids": [4, 7, 4], "values": [1, 2, 1]}
    floats = {name: list(map(float, numbers)) for name, numbers in whole.items()}
    row = list(zip(*whole.values(), strict=True))
    np.testing.assert_allclose(export.regress(whole, floats, {}), export.predict([row, row, []]), atol=1e-5)
    for fault, message in (
        ({"ids": [4.5, 7.0, 4.0]}, "whole numbers"),
        ({"values": [1]}, "same length"),
        ({"ids": [b"4", b"7", b"4"]}, "must be numbers"),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            export.regress(whole | fault)


def test_a_context_is_merged_with_each_example():
    def example(**lists):
        listed = {name: tf.train.Feature(int64_list={"value": values}) for name, values in lists.items()}
        return tf.train.Example(features={"feature": listed}).SerializeToString()

    context = example(ids=[1, 2], values=[1, 1])
    joined = [context + example(values=[3, 4]), context + example(ids=[0], values=[5]), context]
    raw = SparseGraph(fk.MatrixEncoder(3)).parse_examples(tf.constant(joined))
    assert raw["ids"].numpy().tolist() == [[0, 1, 2], [0, 0, 0], [0, 1, 2]]
    assert raw["values"].numpy().tolist() == [[0, 3, 4], [0, 5, 0], [0, 1, 1]]


@pytest.mark.slow
def test_values_are_not_spread_over_more_ids(tmp_path):
    fk.LR(3).export(tmp_path / "1")
    loaded = tf.saved_model.load(str(tmp_path / "1"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="Column values takes a list that is as long"):
        loaded.signatures["serving_default"](ids=tf.constant([[0, 1, 2]], tf.int64), values=tf.constant([[1.0]]))


@pytest.mark.slow
def test_the_graph_does_not_grow_with_the_features(tmp_path):
    model = fk.LR(fk.SparseEncoder().fit(scipy.sparse.random(2, 1_000_000, 0.5, random_state=0)))
    model.export(tmp_path / "1")
    assert (tmp_path / "1/saved_model.pb").stat().st_size < model.encoder.n_features
