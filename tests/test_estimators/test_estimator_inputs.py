"""The estimators, `compare` and `GBDTLeaves` take every kind of table alike."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import planted
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

import fm_keras as fk

TABLE, Y = planted(400)
TABLE = TABLE[["a", "b"]]
LOG = TABLE.assign(click=Y)
FORMS = {
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "records": lambda frame: frame.to_dict("records"),
}


def classifier(**options):
    return fk.FMClassifier(**{"epochs": 3, "l2": 0.001, "random_state": 0, **options})


def leaves(**options):
    return fk.GBDTLeaves(RandomForestClassifier(3, max_depth=3, random_state=0), **options)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_columns_are_found_by_name_in_any_kind_of_table(form):
    swapped = form(TABLE[["b", "a"]].rename(columns=str.upper))
    model = classifier().fit(form(LOG), "click")
    assert model.feature_names_in_.tolist() == ["a", "b"]
    np.testing.assert_array_equal(model.predict_proba(swapped), classifier().fit(TABLE, Y).predict_proba(TABLE))
    pd.testing.assert_frame_equal(
        leaves(keep_columns=True).fit(form(TABLE), Y).transform(swapped),
        leaves(keep_columns=True).fit(TABLE, Y).transform(TABLE),
        check_dtype=False,
    )
    options = {"models": ["lr"], "epochs": 2, "l2": 0.001, "verbose": False}
    assert fk.compare(form(LOG), "click", **options)["log_loss"].equals(fk.compare(TABLE, Y, **options)["log_loss"])


def test_a_record_may_lack_some_columns_but_not_all():
    model, trees = classifier().fit(TABLE, Y), leaves().fit(TABLE, Y)
    expected = model.predict_proba(pd.DataFrame({"a": ["a1"], "b": [None]}))
    np.testing.assert_array_equal(model.predict_proba({"A": "a1"}), expected)
    assert len(trees.transform([{"A": "a1"}])) == 1
    for function in (model.predict, trees.transform):
        with pytest.raises(fk.InputError, match="foo"):
            function([{"foo": 1}])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_leaves_follow_set_output(library):
    pipeline = make_pipeline(leaves(keep_columns=True), classifier()).set_output(transform=library).fit(TABLE, Y)
    result = pipeline[0].transform(TABLE[["b", "a"]])
    assert type(result).__module__.startswith(library) and list(result["a"]) == list(TABLE["a"])
    assert list(result.columns) == ["a", "b", "tree 0", "tree 1", "tree 2"] and pipeline.score(TABLE, Y) > 0.6


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_rows_of_weight_zero_in_a_file_have_no_effect(tmp_path, ending):
    price = np.random.default_rng(0).random(400)
    real = TABLE.assign(price=price, click=np.where(price > 0.5 + Y / 4, "buy", "skip"), w=1)
    junk = real.assign(a="junk", price=price + 1e6, click="buy", w=0)
    for name, rows in {"real": real, "all": pd.concat([junk, real, junk])}.items():
        getattr(rows, f"to_{ending}")(tmp_path / f"{name}.{ending}", index=False)
    with_junk, without = (
        classifier().fit(path, "click", "w").partial_fit(path, "click", sample_weight="w")
        for path in (tmp_path / f"all.{ending}", tmp_path / f"real.{ending}")
    )
    assert with_junk.roles_.equals(without.roles_)
    np.testing.assert_array_equal(with_junk.predict_proba(real), without.predict_proba(real))


def test_an_error_names_its_line_after_rows_of_weight_zero(tmp_path):
    (tmp_path / "f.csv").write_text("ad,y,w\na,1,0\na,0,1\nb,1,1\nb,,1\n")
    with pytest.raises(fk.InputError, match="line 5.*missing label"):
        classifier().fit(tmp_path / "f.csv", "y", "w")


@pytest.mark.parametrize("from_file", [False, True])
def test_validation_data_is_used_in_any_form(tmp_path, from_file):
    LOG.to_csv(tmp_path / "train.csv", index=False)
    valid = LOG.assign(click=1 - Y)[:100]
    valid.to_csv(path := str(tmp_path / "valid.csv"), index=False)
    forms = [(TABLE[:100], valid["click"]), [TABLE[:100].to_numpy(), valid["click"]], valid, path, (path, "click")]
    for form in forms:
        model = classifier().fit(tmp_path / "train.csv" if from_file else LOG, "click", validation_data=form)
        chances = model.predict_proba(valid)[np.arange(100), valid["click"]]
        assert model.history_["valid_loss"].iloc[-1] == pytest.approx(-np.log(chances).mean(), abs=1e-4)


def test_partial_fit_says_that_a_new_column_is_not_used():
    with pytest.warns(fk.DataWarning, match="does not use 'hour'"):
        classifier().fit(LOG, "click").partial_fit(LOG.assign(hour=1), "click")
