import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import train_test_split

import fm_keras as fk
from fm_keras.features.encoders.columns import ROLES
from fm_keras.io.table import Table


def codes(train, test=None, **options):
    encoder = fk.FeatureEncoder(**options).fit(pd.DataFrame({"x": train}))
    return encoder.transform(pd.DataFrame({"x": train if test is None else test}))["x"].tolist()


def test_process_feat_keeps_index_names_and_input():
    data = pd.DataFrame({"n": [0.3, None, -2, -1], "c": ["a", None, "b", "a"], "other": 1}, index=[7, 5, 3, 1])
    before = data.copy()
    feats = fk.process_feat(data, ["n"], ["c"])
    assert feats.to_dict() == {"n": {7: np.log1p(0.3), 5: 0, 3: -1, 1: -1}, "c": {7: 2, 5: 0, 3: 3, 1: 2}}
    pd.testing.assert_frame_equal(data, before)


def test_infinity_names_column_and_row():
    with pytest.raises(fk.InputError, match="Row 11, column 'price'"):
        fk.process_feat(pd.DataFrame({"price": [0.3, np.inf]}, index=[10, 11]), ["price"])


def test_unseen_values_share_a_code_of_their_own():
    assert codes(["a", "b"], ["a", "b", "z", "y", None, ""]) == [2, 3, 1, 1, 0, 0]


@pytest.mark.parametrize("options", [{}, {"sparse": ["x"]}, {"hash_buckets": 1000}])
def test_an_id_is_the_same_as_integer_float_or_text(options):
    spellings = [[7], [7.0, None], ["7"], ["7.0"], [" 7 "], pd.Series([7, "8"], dtype=object), pd.Categorical([7])]
    (code,) = {codes([7, 8], spelling, **options)[0] for spelling in spellings}
    assert code == codes([7, 8], **options)[0] != codes([7, 8], [9], **options)[0]


@pytest.mark.parametrize(
    "ids", [["007", "7", "1e5", "NA", "1" * 20], [2**53, 2**53 + 1], [10**20, 10**20 + 1], ["007", "7"]]
)
def test_distinct_ids_stay_distinct(ids):
    assert sorted(codes(ids)) == list(range(2, 2 + len(ids)))


def test_rare_values_fold_and_the_vocabulary_is_capped():
    assert codes(["a"] * 500 + ["b", "b", "c"], list("abc")) == [2, 3, 1]
    assert codes(list("aaabbc"), list("abc"), max_categories=1) == [2, 1, 1]


def test_quantile_buckets_are_even():
    buckets = codes(
        [*np.random.default_rng(0).lognormal(size=400), None], dense=["x"], dense_transform="quantile", buckets=4
    )
    assert np.bincount(buckets).tolist() == [1, 100, 100, 100, 100]


def test_tags_are_the_same_in_every_spelling():
    spellings = [["b", "a"], ("a", "b"), {"a", "b"}, "a|b", "b, a", "a;b", "['a', 'b']", '["a","b"]']
    assert codes([["a", "b"]], [*spellings, [], None]) == [[2, 3]] * len(spellings) + [[0], [0]]


@pytest.mark.parametrize(
    ("values", "role"),
    [
        (range(50), "integer"),
        (["1", "2", "NA", ""], "integer"),
        ([1.0, 2.0, None], "integer"),
        ([0.5, 2], "number"),
        (["0,5", "2"], "number"),
        (["a", "1"], "category"),
        ([True, False], "category"),
        ([None, None], "category"),
        (["1.2.3", "1.2.10"], "category"),
        (pd.cut([1, 5, np.nan], 2), "category"),
        (pd.to_timedelta([1.5, 2], "s"), "number"),
        (["a|b", "c"], "tags"),
        ([[1, 2], []], "tags"),
        (["2024-01-31", None], "date"),
        (pd.date_range("2024", periods=3, tz="Asia/Tokyo"), "date"),
    ],
)
def test_roles(values, role):
    encoder = fk.FeatureEncoder().fit(pd.DataFrame({"x": values}))
    assert encoder.describe().loc["x", "role"] == role
    assert len(encoder.features()) == encoder.n_features >= encoder.entries(pd.DataFrame({"x": values})).id_bound


def test_an_integer_has_a_bucket_a_rank_and_its_own_feature():
    encoder = fk.FeatureEncoder(buckets=4, roles={"x": "integer"}).fit(pd.DataFrame({"x": [*range(600), 5, 5]}))
    entries = encoder.entries(pd.DataFrame({"x": [5, 9000, None]}))
    labels = encoder.features()["value"].to_numpy()[entries.ids].reshape(3, 3)
    assert labels[:, 2].tolist() == ["5", "<rare>", "<missing>"]
    assert labels[0, 0].startswith("(-inf") and labels[1, 0].endswith("inf]")
    assert np.sign(entries.values[1::3]).tolist() == [-1, 1, 0]


@pytest.mark.parametrize(
    "spelling", ["%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ"]
)
def test_date_spellings(spelling):
    days = pd.date_range("2023-01-01", periods=40, freq="11D")
    assert codes(days, days.strftime(spelling)) == codes(days.strftime(spelling)) == codes(days)


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        (["2024-01-31"], ["01/02/2024"], "day or the month"),
        (["2024-01-31"], ["soon"], "not a date"),
        ([0.5], ["1,234"], "decimal mark or a thousands"),
        ([0.5], ["1.020", "950", "1.100", "12.345"], "decimal mark or a thousands"),
        ([0.5], ["cheap"], "not a number"),
    ],
)
def test_ambiguous_and_wrong_cells_are_named(train, test, message):
    with pytest.raises(fk.InputError, match=f"Row 0, column 'x'.*{message}"):
        codes(train, test)


@pytest.mark.parametrize(
    "spelled", [["1234,5", "0,25"], ["1.234,5", "0,25"], ["1,234.5", "0.25"], ["1 234,5", "0,25"], ["$1234.5", "$.25"]]
)
def test_number_spellings(spelled):
    assert codes([0.5], spelled) == [1234.5, 0.25]


def test_chunks_give_the_same_encoder_as_the_whole(ads):
    chunks = [Table.from_frame(ads[start : start + 700]) for start in range(0, len(ads), 700)]
    whole = fk.FeatureEncoder().fit(ads)
    assert fk.FeatureEncoder().fit_chunks(chunks).to_json() == whole.to_json()
    assert fk.FeatureEncoder.from_json(whole.to_json()).transform(ads).equals(whole.transform(ads))


def test_frames_that_would_be_misread_are_refused(ads, feats):
    model = fk.FM(train_test_split(feats)[0])
    other = fk.process_feat(ads[:100], ["price"], ["user", "country", "day", "ad", "ad_type"], ["tags"])
    with pytest.raises(fk.InputError, match=r"model\.encoder\.transform"):
        model.predict(other)
    with pytest.raises(fk.InputError, match="looks encoded"):
        model.predict(pd.DataFrame(feats.to_dict("list")))
    with pytest.raises(fk.InputError, match="not a code of column 'user'"):
        model.predict(feats.assign(user=10**6))
    with pytest.raises(fk.InputError, match="already encoded"):
        model.encoder.transform(feats)
    with pytest.raises(fk.InputError, match=r"FM\(feats\)"):
        fk.FM(feats.shape[1]).fit(feats, ads["click"])


def test_a_dict_of_raw_ids_is_not_taken_for_codes():
    raw = pd.DataFrame({"user": [3, 2, 2], "movie": [1, 1, 2]})
    feats = fk.process_feat(raw)
    encoder = fk.LR(feats).encoder
    ids = [
        encoder.entries(rows).ids.tolist()
        for rows in (raw, feats, raw.to_dict("list"), dict(feats), raw.astype("int32"))
    ]
    assert ids == [ids[0]] * 5


@pytest.mark.parametrize("role", ROLES)
def test_every_role_is_fitted_and_saved_with_features_that_agree(role):
    values = [[n / 7, -n / 3] for n in range(200)] if role == "vector" else 1_700_000_000 + 9_000 * np.arange(200)
    rows = pd.DataFrame({"x": values})
    encoder = fk.FeatureEncoder(roles={"x": role}).fit(rows)
    assert encoder.describe().role.tolist() == [role]
    grouped = sum(len(group.features) for group in encoder.groups())
    assert len(encoder.features()) == len(encoder.prior_groups().of_feature) == grouped == encoder.n_features
    reopened = fk.FeatureEncoder.from_json(encoder.to_json())
    assert reopened.entries(rows).ids.tolist() == encoder.entries(rows).ids.tolist()
