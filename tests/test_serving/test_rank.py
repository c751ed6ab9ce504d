"""The signature `rank` scores as Python does on the repeated rows."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from conftest import randomize
from serving_tools import request, serve_in_c, signatures

import fm_keras as fk
from fm_keras.serving import rank_graph, saved_model
from fm_keras.serving.sides import item_fields_of
from fm_keras.serving.table_graph import TableGraph
from fm_keras.tensorflow.joined import ByLabel, OneVsRest

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
IDS = ["007", "Café", "b", "c", "d", "e"]
ITEMS = pd.DataFrame(
    {
        "Item ID": IDS,
        "kind": list("xyzxyz"),
        "price": np.linspace(0.5, 9, 6),
        "tags": [["p"], ["p", "q"], [], ["r"], ["q", "r", "p"], ["q"]],
        "look": RNG.normal(size=(6, 2)).tolist(),
    }
)
USERS = pd.DataFrame(
    {"user": list("uvwu"), "age": [20, 31, 45, 20], "city": list("mnnm"), "past": [IDS[:3], [], IDS[4:], IDS[1:2]]}
)
ROWS = USERS.merge(ITEMS, how="cross")
LOG = ROWS.sample(600, replace=True, random_state=0, ignore_index=True)
SIGNAL = RNG.normal(size=len(ROWS))[ROWS.sample(600, replace=True, random_state=0).index] + RNG.normal(0, 0.3, 600)
HISTORY = {"history": {"past": "Item ID"}}
CROSSES = [("user", "kind"), ("city", "age"), ("kind", "price"), ("city", "kind", "price")]
OPTIONS = {"crosses": CROSSES, "epochs": 2, "factors": 4, "verbose": False, "random_state": 0, **HISTORY}


@pytest.fixture(scope="module")
def encoder():
    return fk.FeatureEncoder(**HISTORY).fit(LOG)


@pytest.fixture(scope="module")
def by_columns(tmp_path_factory):
    """A regression far from 0, with crosses of each side and of both."""
    model, folder = fk.FMRegressor("fm", **OPTIONS).fit(LOG, 5 * SIGNAL + 20).model_, tmp_path_factory.mktemp("1")
    model.export(folder, item_columns=list(ITEMS))
    return model, folder


@pytest.fixture(scope="module")
def by_ids(tmp_path_factory):
    model, folder = fk.FMClassifier("ffm", **OPTIONS).fit(LOG, SIGNAL > 0).model_, tmp_path_factory.mktemp("1")
    with pytest.warns(fk.DataWarning, match="leave out the model's crosses"):
        fk.Retriever(model, ITEMS, "Item ID").export(folder)
    return model, folder


def ranking_request(folder, users, items):
    """The inputs of `rank`, with the same candidates for each user."""
    inputs, wanted = request(folder, users.merge(items, how="cross")), signatures(folder)["rank"].inputs
    lists = {name: inputs[name].reshape(len(users), len(items), *inputs[name].shape[1:]) for name in wanted}
    return {name: one if len(wanted[name].tensor_shape.dim) > 1 else one[:, 0] for name, one in lists.items()}


def batched(requests):
    """As TF Serving's batcher joins requests: each input is padded with its own first element."""
    joined = {}
    for name in requests[0]:
        arrays = [one[name] for one in requests]
        sizes = np.max([array.shape for array in arrays], axis=0)
        widths = [[(0, 0), *((0, gap) for gap in (sizes - array.shape)[1:])] for array in arrays]
        joined[name] = np.concatenate(
            [np.pad(one, width, constant_values=one.flat[0]) for one, width in zip(arrays, widths, strict=True)]
        )
    return joined


def ranked_in_a_graph(model, columns):
    """What `rank` gives for made-up requests, and Python for their rows, without the time that an export takes."""
    rank = rank_graph.RankGraph(model, TableGraph(model.encoder), item_fields_of(model.encoder, columns))
    requests, _, expected = rank.probe()
    served = rank({name: tf.constant(requests[name], spec.dtype) for name, spec in rank.inputs.items()})
    return served.numpy().reshape(expected.shape), expected


@pytest.mark.parametrize("export", ["by_columns", "by_ids"])
def test_the_cpp_loader_ranks_requests_that_the_batcher_has_padded(export, loader, request):
    model, folder = request.getfixturevalue(export)
    inputs = batched([ranking_request(folder, USERS[:3], ITEMS[:2]), ranking_request(folder, USERS[3:], ITEMS)])
    served, expected = serve_in_c(loader, folder, inputs, "rank").reshape(4, 6), model.predict(ROWS).reshape(4, 6)
    assert np.ptp(expected, axis=1).min() > 0.1
    np.testing.assert_allclose(served[:3, :2], expected[:3, :2], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(served[3], expected[3], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("export", "lists"), [("by_columns", 5), ("by_ids", 1)])
def test_the_example_request_has_a_list_for_each_item_column(export, lists, request):
    folder = request.getfixturevalue(export)[1]
    example = json.loads((folder / "assets.extra/example_rank_request.json").read_text())
    (instance,), inputs = example["instances"], signatures(folder)[example["signature_name"]].inputs
    assert {name: np.ndim(one) + 1 for name, one in instance.items()} == {
        name: len(one.tensor_shape.dim) for name, one in inputs.items()
    }
    assert sum(isinstance(one, list) for one in instance.values()) == lists
    with saved_model.loaded(folder) as calls:
        served = calls["rank"]({name: [one] for name, one in instance.items()})["prediction"]
        assert served.shape == (1, len(instance["Item_ID"]))
        nothing = {
            name: one[:, :0] if one.ndim > 1 else one for name, one in ranking_request(folder, USERS, ITEMS).items()
        }
        assert calls["rank"](nothing)["prediction"].shape == (4, 0)


@pytest.mark.parametrize(
    ("name", "shape"), [("age", (4, 6)), ("age", (1,)), ("price", (4,)), ("price", (4, 1)), ("look", (4, 6, 1))]
)
def test_a_wrong_shape_is_refused_by_name(by_columns, loader, name, shape):
    inputs = ranking_request(by_columns[1], USERS, ITEMS) | {name: np.ones(shape)}
    with pytest.raises(AssertionError, match=f"Column {name} takes"):
        serve_in_c(loader, by_columns[1], inputs, "rank")


def test_ids_are_matched_as_in_python_and_an_unknown_one_is_named(by_ids):
    model, folder = by_ids
    inputs = ranking_request(folder, USERS[:1], ITEMS)
    with saved_model.loaded(folder) as calls:
        served = calls["rank"](inputs | {"Item_ID": [["7", " CAFE\u0301"]]})["prediction"]
        np.testing.assert_allclose(served[0], model.predict(ROWS[:2])[:, 0], atol=1e-5)
        for unknown in ("new", ""):
            with pytest.raises(tf.errors.InvalidArgumentError, match=f"Column Item ID .* not known: {unknown}]"):
                calls["rank"](inputs | {"Item_ID": [["b", unknown, "other"]]})


@pytest.mark.parametrize("name", ["LR", "FwFM", "FmFM", "BilinearFFM", "Poly2", "DIN"])
def test_every_kind_of_model_ranks_as_it_predicts(encoder, name):
    model = randomize(getattr(fk, name)(encoder), spread=0.1)
    np.testing.assert_allclose(*ranked_in_a_graph(model, ["Item ID", "tags", "age"]), atol=1e-5)


def test_a_combination_may_have_columns_of_both_sides():
    rng = np.random.default_rng(0)
    people = (
        pd.DataFrame(rng.choice(list("abcd"), (200, 12))).add_prefix("answer").assign(age=rng.integers(30, size=200))
    )
    log = people.sample(4000, replace=True, random_state=0).assign(offer=rng.choice(list("uvwxyz"), 4000))
    encoder = fk.FeatureEncoder(combine=True).fit(log)
    ((first, *_),) = encoder.combinations_.values()
    for build in (fk.FFM, fk.DeepFM):
        np.testing.assert_allclose(*ranked_in_a_graph(randomize(build(encoder), spread=0.1), [first]), atol=1e-5)


def test_several_classes_have_an_axis_and_several_labels_an_output_each(tmp_path):
    rows, options = LOG[["user", "kind"]], {"epochs": 1, "l2": 0.01, "verbose": False}
    labels = pd.DataFrame({"click": SIGNAL > 0, "like": SIGNAL > 1})
    for y, shapes in [
        (np.digitize(SIGNAL, [-0.5, 0.5]), {"prediction": (1, 2, 3)}),
        (labels, {"click": (1, 2), "like": (1, 2)}),
    ]:
        model, folder = fk.FMClassifier("fm", **options).fit(rows, y).model_, tmp_path / str(len(shapes))
        model.export(folder, item_columns=["kind"])
        with saved_model.loaded(folder) as calls:
            served = calls["rank"]({"user": ["v"], "kind": [["x", "z"]]})
        assert {name: one.shape for name, one in served.items()} == shapes
        expected = model.predict({"user": ["v", "v"], "kind": ["x", "z"]})
        np.testing.assert_allclose(np.column_stack([served[name][0] for name in shapes]), expected, atol=1e-5)


def test_a_rank_that_differs_is_not_written(tmp_path, monkeypatch):
    model = randomize(fk.FM(fk.FeatureEncoder().fit(LOG[["user", "kind"]])))
    form = model.pairwise()
    monkeypatch.setattr(type(model), "pairwise", lambda self: replace(form, bias=form.bias + 1))
    with pytest.raises(fk.InputError, match="'rank' differs from the model for {'user'"):
        model.export(tmp_path / "1", item_columns=["kind"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("columns", "message"), [(["sort"], "no column 'sort'"), ([], "some of"), (list(ROWS), "but not all")]
)
def test_item_columns_are_some_of_the_models(encoder, columns, message, tmp_path):
    with pytest.raises(fk.InputError, match=message):
        fk.LR(encoder).export(tmp_path / "1", item_columns=columns)


def test_the_command_says_why_a_deep_model_has_no_query(cli, tmp_path):
    fk.DeepFM(fk.FeatureEncoder().fit(LOG[["user", "kind"]])).save("model.keras")
    cli("export", "model.keras", tmp_path / "serving", "--item-columns", "kind")
    assert "but no 'query'" in cli.stderr
    assert {"rank", "query"} & set(signatures(tmp_path / "serving/1")) == {"rank"}


@pytest.mark.parametrize(("joined", "classes"), [(OneVsRest, ["a", "b", "c"]), (ByLabel, [])])
def test_only_the_chief_exports_joined_models(encoder, joined, classes, tmp_path):
    member = fk.LR(encoder)
    member.workers = SimpleNamespace(is_chief=False)
    joined([member] * 3, classes).export(tmp_path / "1")
    assert not list(tmp_path.iterdir())
