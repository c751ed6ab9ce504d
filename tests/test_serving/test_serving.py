import json

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from conftest import python, randomize
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from serving_tools import request, serve, serve_in_c, signatures
from tensorflow.core.framework.tensor_pb2 import TensorProto

import fm_keras as fk
from fm_keras.serving import table_graph
from fm_keras.serving.checks import checked
from fm_keras.serving.export import next_version

pytestmark = pytest.mark.slow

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


def test_warm_up_requests_run_every_signature(exported, loader):
    folder, served = exported[2], set()
    for record in tf.data.TFRecordDataset(str(folder / "assets.extra/tf_serving_warmup_requests")):
        ((api, (log,)),) = fields_of(record.numpy()).items()
        call = fields_of(fields_of(log)[1][0])
        signature = fields_of(call[1][0])[3][0].decode()
        assert api == {"classify": 2, "regress": 3}.get(signature, 6)  # the numbers in prediction_log.proto
        if api == 6:
            entries = [fields_of(entry) for entry in call[2]]
            inputs = {one[1][0].decode(): tf.make_ndarray(TensorProto.FromString(one[2][0])) for one in entries}
        else:
            inputs = {"inputs": fields_of(fields_of(call[2][0])[1][0])[1]}
        assert set(inputs) == set(signatures(folder)[signature].inputs)
        output = {"classify": "scores", "regress": "outputs", "query": "query"}.get(signature, "prediction")
        assert np.isfinite(serve_in_c(loader, folder, inputs, signature, output)).all()
        served.add(signature)
    assert served == {"serving_default", "classify", "regress", "query", "rank"}


def fields_of(message):
    """A protobuf message's fields by their numbers, as protobuf's own parser finds them."""
    fields = {}
    for field in UnknownFieldSet(Empty.FromString(message)):
        fields.setdefault(field.field_number, []).append(field.data)
    return fields


def test_the_export_names_the_positive_class_and_clears_what_a_kill_left(tmp_path):
    (tmp_path / "rows.csv").write_text("word,kind\n" + "hello,Ham\noffer,Ham\noffer,Spam\n" * 20)
    model = fk.FMClassifier("lr", epochs=1, l2=0.01, verbose=False).fit(tmp_path / "rows.csv", "kind").model_
    killed = "from fm_keras.io.atomic import atomic\nimport os, sys\nwith atomic(sys.argv[1]) as draft:\n"
    python(killed + "    draft.mkdir()\n    (draft / 'saved_model.pb').touch()\n    os._exit(0)", tmp_path / "served/1")
    assert len(list((tmp_path / "served").iterdir())) == 1

    model.export(folder := tmp_path / "served/2")
    assert list((tmp_path / "served").iterdir()) == [folder]
    named = json.loads((folder / "assets.extra/classes.json").read_text())
    assert named == {"classes": ["Ham", "Spam"], "positive": "Spam"}
    loaded = tf.saved_model.load(str(folder))
    assert loaded.signatures["classify"](inputs=tf.constant([b""]))["classes"].numpy().tolist() == [[b"Ham", b"Spam"]]


def test_a_url_is_not_taken_for_a_folder(exported, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, retriever, _ = exported
    for write in (model.export, retriever.export, retriever.save, next_version):
        with pytest.raises(fk.InputError, match="URL"):
            write("ram://bucket/model")
    assert not list(tmp_path.iterdir())


def test_a_version_appears_whole_or_not_at_all(feats, tmp_path, monkeypatch):
    model = fk.LR(feats)
    (tmp_path / "1").mkdir()
    (tmp_path / "1/live").touch()
    with pytest.raises(fk.InputError, match="new version"):
        model.export(tmp_path / "1")
    monkeypatch.setattr(type(model), "serve", lambda self, entries: entries["values"][:, :1])
    with pytest.raises(fk.InputError, match="nothing was written"):
        model.export(tmp_path / "2")
    assert [path.name for path in tmp_path.iterdir()] == ["1"]


def test_a_vocabulary_is_saved_with_the_weights_and_not_in_the_graph(tmp_path, loader):
    rows = pd.DataFrame({"user": [f"user-{number:030}" for number in range(30_000)]})
    model = randomize(fk.LR(fk.FeatureEncoder(sparse=["user"], min_count=1).fit(rows)))
    model.export(tmp_path / "1")
    assert rows["user"][12_345].encode() not in (tmp_path / "1/saved_model.pb").read_bytes()
    served = serve_in_c(loader, tmp_path / "1", request(tmp_path / "1", rows[-3:]))
    np.testing.assert_allclose(served, model.predict(rows[-3:])[:, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("ids", "options"), [(range(50), {"hash_buckets": 100}), (range(4 * 10**15, 4 * 10**15 + 50), {})]
)
def test_whole_numbers_that_need_every_digit_may_be_missing(ids, options, tmp_path, loader):
    rows = pd.DataFrame({"id": pd.array([*ids, *ids, None], "Int64")})
    model = randomize(fk.LR(fk.FeatureEncoder(**options).fit(rows)))
    model.export(folder := tmp_path / "1")
    np.testing.assert_allclose(serve_in_c(loader, folder, request(folder, rows)), model.predict(rows)[:, 0], atol=1e-6)
    assert "000.0" not in (folder / "assets.extra/example_request.json").read_text()


def test_the_made_up_rows_hold_every_missing_value_and_the_awkward_ids():
    awkward = ["007", "1" * 19, "1.50", "[REC]", "a, b", "José"]
    rows = TRAIN.assign(item=(["x", "y", "z"] * 12)[:34] + awkward, vector=[[0.5, 1.5]] * 40)
    inputs, _ = table_graph.TableGraph(fk.FeatureEncoder(roles={"item": "category"}, buckets=999).fit(rows)).probe()
    assert set(inputs["item"]) >= {*awkward, "7"}
    assert all(values[1] == "" or np.isnan(values[1]).all() for values in inputs.values())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda raw: tf.where(tf.math.is_nan(raw), tf.zeros_like(raw), raw), "where column 'price' holds nan,"),
        (
            lambda raw: checked(raw, ~tf.math.is_nan(raw), "Column price has a gap."),
            "written: Column price has a gap.$",
        ),
    ],
    ids=["misread", "refused"],
)
def test_an_export_that_fails_its_check_names_the_column(fault, message, tmp_path, monkeypatch):
    model = randomize(fk.LR(fk.FeatureEncoder().fit({"city": ["a", "b"], "price": [0.5, 2.5]})))
    entries = table_graph.TableGraph.entries
    monkeypatch.setattr(
        table_graph.TableGraph, "entries", lambda graph, raw: entries(graph, raw | {"price": fault(raw["price"])})
    )
    with pytest.raises(fk.InputError, match=message):
        model.export(tmp_path / "1")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def mixed_precision():
    keras.config.set_dtype_policy("mixed_float16")
    yield
    keras.config.set_dtype_policy("float32")


def test_a_model_of_mixed_precision_is_exported_in_float32(mixed_precision, tmp_path):
    model = randomize(fk.DeepFM(fk.FeatureEncoder().fit(TRAIN[["城市", "价格"]])), spread=0.1)
    model.export(tmp_path / "1")
    assert keras.config.dtype_policy().name == model.dtype_policy.name == "mixed_float16"
    keras.config.set_dtype_policy("float32")
    exact = fk.DeepFM(model.encoder)
    exact.set_weights(model.get_weights())
    np.testing.assert_allclose(serve(tmp_path / "1", ROWS), exact.predict(ROWS)[:, 0], atol=1e-5)


def test_an_estimator_is_exported_in_float32_under_any_policy(mixed_precision, tmp_path):
    rows, options = TRAIN[["城市", "价格"]], {"epochs": 2, "l2": 0.01, "verbose": False}
    classifier = fk.FMClassifier("fm", **options).fit(rows, np.arange(40) % 3)
    expected = classifier.predict_proba(rows)
    classifier.model_.export(tmp_path / "1")
    np.testing.assert_allclose(serve(tmp_path / "1", rows), expected, atol=1e-5)


def test_each_weight_is_stored_once(exported):
    model, _, folder = exported
    stored = [shape for _, shape in tf.train.list_variables(str(folder / "variables/variables"))]
    assert stored.count(list(model.network.tables[0].kernel.shape)) == 1
