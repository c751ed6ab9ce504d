import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from conftest import randomize
from hypothesis import given
from hypothesis import strategies as st
from serving_tools import build_loader, request, serve, serve_in_c, signatures

import fm_keras as fk
from fm_keras.core.entries import Entries
from fm_keras.serving.table_graph import TableGraph

TRAIN = pd.DataFrame(
    {
        "User ID": np.arange(40) * 10**9,
        "城市": ["北京", "上海", "7", "true"] * 10,
        "价格": np.linspace(-2, 50, 40) + 0.1,
        "log": np.arange(40.0),
        "bucket": np.arange(40.0),
        "class": [1, 2] * 20,
        "tags": [["a", "b"], ["c"], [], ["7"]] * 10,
        "when": pd.date_range("2022-01-01", periods=40, freq="401h"),
    }
)
ROLES = {"log": "log", "bucket": "quantile"}
ROWS = pd.concat([TRAIN[:6], pd.DataFrame({"User ID": [5, None], "城市": ["深圳", None], "tags": [["z", "a"], None]})])


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    return build_loader(tmp_path_factory.mktemp("loader"))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    model, folder = (
        randomize(fk.FFM(fk.FeatureEncoder(roles=ROLES).fit(TRAIN)), spread=0.1),
        tmp_path_factory.mktemp("export"),
    )
    retriever = fk.Retriever(model, TRAIN[["tags", "价格"]].reset_index(), "index")
    retriever.export(folder / "first/1")
    return model, retriever, (folder / "first/1").rename(folder / "moved")


def test_the_cpp_loader_scores_raw_values(exported, loader):
    model, _, folder = exported
    np.testing.assert_allclose(serve_in_c(loader, folder, request(folder, ROWS)), model.predict(ROWS)[:, 0], atol=1e-5)


def test_the_example_request_obeys_tf_servings_rules(exported, loader):
    folder = exported[2]
    (instance,) = json.loads((folder / "assets.extra/example_request.json").read_text())["instances"]
    inputs = signatures(folder)["serving_default"].inputs
    assert set(instance) == set(inputs) >= {"User_ID", "column_1", "class_"}
    for name, value in instance.items():
        assert [size.size for size in inputs[name].tensor_shape.dim] == [-1]
        assert isinstance(value, str if inputs[name].dtype == tf.string.as_datatype_enum else float)
    assert 0 < serve_in_c(loader, folder, {name: [value] for name, value in instance.items()}).item() < 1


def test_classify_and_regress_take_examples(exported, loader):
    model, _, folder = exported
    examples = []
    for row in ROWS.to_dict("records"):
        example = tf.train.Example()
        for name, value in row.items():
            if isinstance(value, list) or not pd.isna(value):
                feature = example.features.feature[name]
                if name in ("User ID", "class"):
                    feature.int64_list.value.append(int(value))
                elif isinstance(value, float):
                    feature.float_list.value.append(value)
                else:
                    feature.bytes_list.value.extend(
                        str(one).encode() for one in (value if isinstance(value, list) else [value])
                    )
        examples.append(example.SerializeToString())
    expected = model.predict(ROWS)[:, 0]
    np.testing.assert_allclose(
        serve_in_c(loader, folder, {"inputs": examples}, "regress", "outputs"), expected, atol=1e-5
    )
    np.testing.assert_allclose(
        serve_in_c(loader, folder, {"inputs": examples}, "classify", "scores")[1::2], expected, atol=1e-5
    )
    for name, outputs in (("classify", {"classes", "scores"}), ("regress", {"outputs"})):
        signature = signatures(folder)[name]
        assert (signature.method_name, set(signature.inputs), set(signature.outputs)) == (
            f"tensorflow/serving/{name}",
            {"inputs"},
            outputs,
        )


def test_the_query_signature_needs_no_item_columns(exported, loader):
    _, retriever, folder = exported
    inputs = request(folder, ROWS, "query")
    assert "tags" not in inputs
    np.testing.assert_allclose(
        serve_in_c(loader, folder, inputs, "query", "query"), retriever.query_vectors(ROWS).ravel(), atol=1e-5
    )


@pytest.mark.parametrize("bad", [{"log": np.inf}, {"when": "31/01/2024"}])
def test_bad_values_are_refused_by_name(exported, bad):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"Column {next(iter(bad))} "):
        serve(exported[2], ROWS.assign(**bad))


TEXT = st.one_of(
    st.sampled_from(["北京", " 7.0", "TRUE", "", "['a', 'c']", "b; a,"]), st.text("ab7.0|, '[]é\n北", max_size=8)
)
NUMBER = st.one_of(st.floats(-1e9, 1e9), st.sampled_from([np.nan, -1.0, -0.0, 2.0, 3e9, *TRAIN["价格"]]))
WHEN = st.one_of(
    st.just(""),
    st.datetimes(pd.Timestamp("1900"), pd.Timestamp("2200")).map(str),
    st.dates(pd.Timestamp("1900").date()).map(str),
)


@pytest.fixture(scope="module", params=[None, 13])
def twins(request):
    encoder = fk.FeatureEncoder(roles=ROLES, hash_buckets=request.param).fit(TRAIN)
    return encoder, TableGraph(encoder)


@given(st.lists(st.tuples(NUMBER, TEXT, NUMBER, NUMBER, NUMBER, NUMBER, TEXT, WHEN), min_size=1, max_size=5))
def test_the_graph_encodes_as_the_arrays_do(twins, rows):
    (encoder, graph), frame = twins, pd.DataFrame(rows, columns=TRAIN.columns)
    batch = graph.entries({name: tf.constant(frame[name].tolist(), spec.dtype) for name, spec in graph.inputs.items()})
    served = Entries(
        np.arange(len(rows) + 1) * batch["ids"].shape[1],
        *(batch[name].numpy().ravel() for name in ("fields", "ids", "values")),
    )
    matrices = [entries.to_matrix(encoder.n_features).toarray() for entries in (served, encoder.entries(frame))]
    np.testing.assert_allclose(*matrices, atol=1e-5)


def test_a_version_appears_whole_or_not_at_all(feats, tmp_path, monkeypatch):
    model = fk.LR(feats)
    (tmp_path / "1").mkdir()
    (tmp_path / "1/live").touch()
    with pytest.raises(fk.InputError, match="new version"):
        model.export(tmp_path / "1")
    monkeypatch.setattr(type(model), "serve", lambda self, entries: entries["values"][:, :1])
    with pytest.raises(ArithmeticError, match="nothing was written"):
        model.export(tmp_path / "2")
    assert [path.name for path in tmp_path.iterdir()] == ["1"]


def test_sparse_models_take_ids_and_values(tmp_path):
    (path := tmp_path / "rows.ffm").write_text("1 0:5:2 3:1:1\n0 0:6:1\n")
    model = randomize(fk.FFM(fk.SparseEncoder().fit(path)))
    model.export(tmp_path / "1")
    loaded = tf.saved_model.load(str(tmp_path / "1"))
    fields, ids = tf.constant([[0, 3], [0, 0]], tf.int64), tf.constant([[5, 1], [6, 0]], tf.int64)
    served = loaded.signatures["serving_default"](fields=fields, ids=ids, values=tf.constant([[2.0, 1], [1, 0]]))
    np.testing.assert_allclose(served["prediction"], model.predict(path)[:, 0], atol=1e-5)
