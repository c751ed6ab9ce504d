"""`FeatureEncoder` and `GBDTLeaves` follow scikit-learn's conventions, and an encoder pickles as plain data."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import PINNED, planted
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import fm_keras as fk

TABLE, Y = planted(200)
TREES = RandomForestClassifier(3, max_depth=3, random_state=0)
WORDS = "It compares the output as numbers, and leaves are words."
EXCEPTIONS = {
    fk.FeatureEncoder: {
        "check_dont_overwrite_parameters": "`fitted_rows` is shared with the encoders that are no transformers.",
        "check_estimators_empty_data_messages": "The refusal has other words.",
    },
    fk.GBDTLeaves: {"check_estimators_empty_data_messages": "The refusal has other words."}
    | dict.fromkeys(
        "check_pipeline_consistency check_estimators_pickle check_transformer_data_not_an_array check_fit_idempotent "
        "check_transformer_general check_methods_sample_order_invariance check_methods_subset_invariance".split(),
        WORDS,
    ),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::fm_keras.DataWarning")
@pytest.mark.parametrize("transformer", [fk.FeatureEncoder(), fk.GBDTLeaves(TREES)], ids=["encoder", "leaves"])
def test_scikit_learns_checks(transformer):
    name = type(transformer).__name__
    estimator_checks.check_estimator(transformer, expected_failed_checks=EXCEPTIONS[type(transformer)], on_skip=None)
    estimator_checks.check_transformer_get_feature_names_out(name, transformer)
    estimator_checks.check_transformer_get_feature_names_out_pandas(name, transformer)


def test_a_pipeline_knows_the_columns_that_its_encoder_was_given():
    pipeline = make_pipeline(fk.FeatureEncoder(ignore=["tags"]), LogisticRegression()).fit(TABLE, Y)
    assert (pipeline.n_features_in_, pipeline.feature_names_in_.tolist()) == (3, ["a", "b", "tags"])
    np.testing.assert_array_equal(pipeline.predict(TABLE.to_numpy()), pipeline.predict(TABLE))
    with pytest.raises(fk.InputError, match="X has 2 features"):
        pipeline.predict(TABLE.to_numpy()[:, 1:])


def test_names_pass_through_a_step_that_gives_an_array():
    rows = pd.DataFrame({"size": [1.5, None, 3], "weight": [2, 4.5, 8]})
    pipeline = make_pipeline(SimpleImputer(), fk.FeatureEncoder()).fit(rows)
    assert pipeline.get_feature_names_out().tolist() == ["size", "weight"]


def test_an_encoders_pickle_names_no_other_class_and_keeps_its_arguments():
    rows = TABLE.assign(when=pd.date_range("2024", periods=200), past=TABLE["a"].shift())
    encoder = fk.FeatureEncoder(sparse=["b"], history={"past": "a"}, buckets=4).set_output(transform="pandas").fit(rows)
    named = set()

    class Listener(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    again = Listener(io.BytesIO(pickle.dumps(encoder))).load()
    assert [name for name in named if "numpy" not in name] == ["fm_keras.preprocessing.feature_encoder.FeatureEncoder"]
    assert (again.get_params(), again.to_json(), again.n_features_in_) == (encoder.get_params(), encoder.to_json(), 5)
    assert again.entries(encoder.transform(rows)).ids.tolist() == encoder.entries(rows).ids.tolist()
    assert pickle.loads(pickle.dumps(fk.FeatureEncoder(buckets=4))).fit(rows).buckets == 4


def test_transformers_that_the_first_release_pickled_have_all_of_todays_calls():
    folder = PINNED / "format_1_pickles"
    encoder, leaves = (pickle.loads((folder / f"{name}.pickle").read_bytes()) for name in ("encoder", "leaves"))
    rows = pd.read_csv(folder / "rows.csv")
    assert encoder.dropped_ == [] and encoder.get_params()["list_separators"] is None
    assert leaves.get_feature_names_out().tolist() == list(leaves.transform(rows))
    assert set(leaves.set_params(keep_columns=True).transform(rows)) >= set(leaves.feature_names_in_)
