"""The export gives Python's entries, or an error: never other entries."""

import contextlib
import json
import warnings
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from conftest import PINNED, randomize
from hypothesis import given, settings
from hypothesis import strategies as st
from serving_tools import request, serve, serve_in_c

import fm_keras as fk
from fm_keras.core.entries import Entries
from fm_keras.features.encoders.base import Encoder
from fm_keras.io.table import Table
from fm_keras.serving.table_graph import TableGraph

TIMES = pd.date_range("2022-01-01", periods=40, freq="401h")
TRAIN = pd.DataFrame(
    {
        "id": np.arange(40) * 10**9,
        "name": ["北京", "Café", "7", "true", "Việt"] * 8,
        "padded": ["007", "07", "0012", "5", "1.50", "1e3", "2024-01-31", "512345678.1695001234"] * 5,
        "cased": ["ab", "AB", "é", "É"] * 10,
        "price": np.linspace(-2, 50, 40) + 0.1,
        "log": np.arange(40.0),
        "bucket": np.arange(40.0) // 8,
        "class": [1, 2] * 20,
        "tags": [["a", "b"], ["É"], [], ["7"]] * 10,
        "carets": ["a^b", "7^a,b"] * 20,
        "past": [["Café", "7"], [], ["true"], ["北京"]] * 10,
        "when": TIMES,
        "ts": TIMES.as_unit("ms").astype("int64"),
        "hour": TIMES.strftime("%y%m%d%H").astype(int),
        "short": np.random.default_rng(0).normal(size=(40, 3)).tolist(),
        "long": np.random.default_rng(1).normal(size=(40, 20)).tolist(),
    }
)
OPTIONS = {
    "roles": {"log": "log", "bucket": "quantile"},
    "list_separators": {"carets": "^"},
    "history": {"past": "name"},
}

WORDS = [
    "北京",
    " 7.0",
    "７.０",
    "TRUE",
    "CAFE\u0301\u00a0",
    "Vie\u0302\u0323t",
    "\u200b",
    "[['a'], [\"É\"]]",
    "('a', 'b')",
]
TEXT = st.one_of(
    st.sampled_from(WORDS),
    st.text("abAB7.0|,^ '[](){}éÉß\n\x1f北한，\u0301\u0323\u0345\u00a0\ufeff", max_size=8),
    st.text(max_size=4),
)
EDGES = [np.nan, np.inf, -1.0, -0.0, 1e-40, 1e-320, 2.0, 3e9, 2.0**53, 1e19, 3.4028235e38, 1e39, *TRAIN["price"]]
NUMBER = st.one_of(st.floats(-1e9, 1e9), st.sampled_from(EDGES), st.floats())
MOMENT = st.datetimes(pd.Timestamp("2010"), pd.Timestamp("2035")).map(pd.Timestamp)
TIME_AS_NUMBER = st.one_of(
    NUMBER,
    st.builds(lambda time, unit: time.timestamp() * unit, MOMENT, st.sampled_from([1, 1e3, 1e6, 1e9])),
    MOMENT.map(lambda time: float(time.strftime("%y%m%d%H"))),
    st.integers(22010100, 23123199).map(float),
)
TIME_AS_TEXT = st.one_of(
    st.sampled_from(["", "NA", "soon", "24/03/17", "1700000000"]),
    st.builds(
        "{}{}{}".format,
        st.dates().map(str) | st.from_regex(r"(2023|2024|1900|0000)-[01][0-3]-[023][019]", fullmatch=True),
        st.just("") | st.from_regex(r"[T ][012][0349]:[036]0(:[056][09](\.9)?)?", fullmatch=True),
        st.sampled_from(["", "", "Z", " UTC", "+08:00", "-0330", " -11", "+24:00", " PM", " AM", " PST", "x"]),
    ),
)
VALUES = dict.fromkeys(["id", "price", "log", "bucket", "class"], NUMBER)
VALUES |= dict.fromkeys(["name", "cased", "tags", "carets"], TEXT)
VALUES["past"] = TEXT | st.sampled_from(["7|0|0", "-1| 0.0|true", "0"])
VALUES["padded"] = st.one_of(
    st.sampled_from(["7", "+12", "05", "1.5", "1000", "2024-01-31T00:00:00.0", "512345678.1695001", "-0.0", "9e99"]),
    st.text("01257.+-eE:\n", max_size=6),
    st.floats().map(str),
)
VALUES |= {"when": TIME_AS_TEXT, "ts": TIME_AS_NUMBER, "hour": TIME_AS_NUMBER}
VALUES |= {name: st.lists(NUMBER, min_size=width, max_size=width) for name, width in (("short", 3), ("long", 20))}


def format_1_encoder():
    with ZipFile(PINNED / "format_1_readings" / "vocabulary.keras") as file:
        return Encoder.from_json(json.loads(file.read("config.json"))["config"]["encoder"])


CASES = [("new", name) for name in TRAIN]
CASES += [("hashed", name) for name in ("id", "name", "padded", "cased", "tags", "past")]
CASES += [("format 1", name) for name in ("name", "tags", "when")]


@pytest.fixture(scope="module")
def encoders():
    return {
        "new": fk.FeatureEncoder(**OPTIONS).fit(TRAIN),
        "hashed": fk.FeatureEncoder(**OPTIONS, hash_buckets=1009).fit(TRAIN),
        "format 1": format_1_encoder(),
    }


def matrix(batch, encoder):
    rows, width = batch["ids"].shape
    flat = (batch[name].numpy().ravel() for name in ("fields", "ids", "values"))
    return Entries(np.arange(rows + 1) * width, *flat).to_matrix(encoder.n_features).toarray()


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), CASES)
def test_the_graph_encodes_as_the_arrays_do_or_refuses(encoders, kind, name):
    encoder, agreed = encoders[kind], []
    field = encoder.field_names.index(name)
    graph = TableGraph(encoder).part([field])
    served = tf.function(graph.entries, input_signature=[graph.inputs], autograph=False)

    @settings(max_examples=200 if name == "when" else 50)
    @given(st.lists(VALUES[name], min_size=1, max_size=2))
    def check(values):
        if (kind, name) == ("format 1", "when") and pd.__version__ < "3":  # which refuses years outside 1678 to 2261
            values = [value for value in values if "1678" < value.strip() < "2262"] or [""]
        with contextlib.suppress(tf.errors.InvalidArgumentError), warnings.catch_warnings(action="ignore"):
            batch = served({name: tf.constant(values, graph.inputs[name].dtype)})
            expected = encoder.some_entries(Table.from_frame(pd.DataFrame({name: values})), [field])
            np.testing.assert_allclose(
                matrix(batch, encoder), expected.to_matrix(encoder.n_features).toarray(), atol=1e-5
            )
            agreed.append(values)

    check()
    assert len(agreed) >= 3


@pytest.mark.parametrize("options", [{}, {"hash_buckets": 1009}])
def test_columns_that_share_their_ops_keep_their_own_vocabularies_and_buckets(options):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({f"word{n}": rng.integers(3 * n, size=300).astype(str) + "x" for n in (1, 2, 3)})
    for n in (1, 2):
        rows[f"few{n}"], rows[f"count{n}"] = rng.integers(3 * n, size=300), rng.geometric(0.02 / n, 300)
        rows[f"real{n}"], rows[f"log{n}"], rows[f"bucket{n}"] = rng.normal(n, n, (3, 300)).round(2 - n) + 0.5
    roles = {"log1": "log", "log2": "log", "bucket1": "quantile", "bucket2": "quantile"}
    encoder = fk.FeatureEncoder(roles=roles, **options).fit(rows)
    graph, others = TableGraph(encoder), rows.assign(word1=rows["word3"], few1=rows["few2"], count1=rows["count2"])
    batch = graph.entries({name: tf.constant(others[name].tolist(), one.dtype) for name, one in graph.inputs.items()})
    expected = encoder.entries(others).to_matrix(encoder.n_features).toarray()
    np.testing.assert_allclose(matrix(batch, encoder), expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["new", "format 1"])
@pytest.mark.parametrize("value", ["2024-01-31 09:30 PM", "2024-02-30", "2024-01-31T23:30:00 PST", "2024-01-31T09:61"])
def test_times_that_the_graph_could_misread_are_refused_by_name(encoders, kind, value):
    graph = TableGraph(encoders[kind]).part([encoders[kind].field_names.index("when")])
    with pytest.raises(tf.errors.InvalidArgumentError, match="Column when "):
        graph.entries({"when": tf.constant([value])})


def example(row):
    """As TF Serving makes it from JSON: the kind of each list follows from how its values are written."""
    message = tf.train.Example()
    for name, value in row.items():
        feature = message.features.feature[name]
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str):
                feature.bytes_list.value.append(item.encode())
            else:
                (feature.float_list if isinstance(item, float) else feature.int64_list).value.append(item)
    return message.SerializeToString()


JSON_ROWS = [
    {"price": 3, "class": 2.0, "name": 7, "tags": [7, 8], "short": [1, 0, -1], "ts": 1_650_000_000_123, "log": -5},
    {"price": 3.5, "class": 1, "name": "CAFE\u0301", "tags": ["a", "é"], "short": [0.5, 0.25, -1.0], "hour": 22030109},
    {
        "carets": ["a", "a,b"],
        "past": ["7", "x", "Café"],
        "when": "2022-05-01T23:30:00+08:00",
        "id": 3 * 10**9,
        "tags": [],
        "other": "x",
    },
]


@pytest.mark.slow
def test_an_export_of_every_role_takes_requests_and_examples_of_any_number_type(encoders, loader, tmp_path):
    model, folder = randomize(fk.FM(encoders["new"]), spread=0.05), tmp_path / "1"
    model.export(folder)
    rows = TRAIN[:5].assign(name=["北京", "ＣＡＦÉ", "7", "x", None])
    np.testing.assert_allclose(serve_in_c(loader, folder, request(folder, rows)), model.predict(rows)[:, 0], atol=1e-5)
    served = serve_in_c(loader, folder, {"inputs": [example(row) for row in JSON_ROWS]}, "regress", "outputs")
    np.testing.assert_allclose(served, model.predict(JSON_ROWS)[:, 0], atol=1e-5)
    for name, shape in (("long", (5, 1)), ("short", (5,)), ("price", (5, 1))):  # TF Serving takes any shape
        with pytest.raises(AssertionError, match=f"Column {name} takes"):
            serve_in_c(loader, folder, request(folder, rows) | {name: np.full(shape, 0.7)})


@pytest.mark.slow
def test_ids_with_brackets_and_quotes_stay_whole_in_a_history(tmp_path):
    films = ["[REC]", "Amelie [2001]", "'71", '"Heat"', "(500) Days, Summer"]
    rows = pd.DataFrame({"film": films, "past": [films[:1], films[1:], [], films[::-1], films[2:3]]})
    model = randomize(fk.FM(fk.FeatureEncoder(history={"past": "film"}).fit(rows)))
    model.export(tmp_path / "1")
    expected = model.predict(rows)[:, 0]
    np.testing.assert_allclose(model.predict(rows.astype({"past": str}))[:, 0], expected, atol=1e-6)
    np.testing.assert_allclose(serve(tmp_path / "1", rows), expected, atol=1e-5)
    loaded, examples = tf.saved_model.load(str(tmp_path / "1")), list(map(example, rows.to_dict("records")))
    np.testing.assert_allclose(
        loaded.signatures["regress"](tf.constant(examples))["outputs"][:, 0], expected, atol=1e-5
    )
    with pytest.warns(fk.DataWarning, match="history 'past'.*such as 'This;That'"):
        model.extended(rows.assign(film="This;That")).export(tmp_path / "2")


@pytest.mark.parametrize(
    "row",
    [
        {"price": "3"},
        {"price": [1, 2]},
        {"name": ["a", "b"]},
        {"name": 0.5},
        {"name": 1},
        {"ts": 1.65e12},
        {"short": 1},
    ],
)
def test_examples_that_could_be_misread_are_refused_by_name(encoders, row):
    (name,) = row
    graph = TableGraph(encoders["new"]).part([encoders["new"].field_names.index(name)])
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"Column {name} "):
        graph.parse_examples(tf.constant([example(row)]))


def test_a_context_that_is_joined_to_an_example_counts(encoders):
    graph = TableGraph(encoders["new"]).part([encoders["new"].field_names.index(name) for name in ("price", "log")])
    raw = graph.parse_examples(tf.constant([example({"price": 1, "log": 2}) + example({"price": 3.5}), b""]))
    np.testing.assert_equal([raw["price"].numpy(), raw["log"].numpy()], [[3.5, np.nan], [2, np.nan]])
