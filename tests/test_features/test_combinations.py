"""Columns that together act as an id."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import PINNED
from serving_tools import serve

import fm_keras as fk

ANSWERS = ["age", *(f"answer_{number}" for number in range(11))]
QUICK = {"epochs": 8, "l2": 0.002, "factors": 2, "random_state": 0}


def survey(seed=0, rows=4000):
    """Each of 200 people has a mood that their answers do not tell, and sees many offers."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(rng.choice(["a", "b", "c", None], (200, len(ANSWERS))), columns=ANSWERS)
    people["age"], moods = rng.integers(20, 50, 200), rng.normal(0, 2, 200)
    who = rng.integers(200, size=rows)
    log = people.iloc[who].reset_index(drop=True).assign(offer=rng.choice(list("uvwxyz"), rows))
    return log, rng.random(rows) < 1 / (1 + np.exp(-moods[who])), who


def found(table, **options):
    return list(fk.FeatureEncoder(combine=True, **options).fit(table).combinations_.values())


@pytest.fixture(scope="module")
def fitted():
    log, clicks, _ = survey()
    return fk.FMClassifier(**QUICK).fit(log[:3000], clicks[:3000])


@pytest.mark.parametrize("seed", range(5))
def test_the_columns_that_are_found_tell_the_people_apart(seed):
    log, _, who = survey(seed)
    (columns,) = found(log)
    assert set(columns) <= set(ANSWERS)
    assert len(log[columns].drop_duplicates()) >= 0.97 * len(set(who))


def test_each_known_combination_has_one_feature_of_its_own(fitted):
    log, encoder = survey()[0], fitted.model_.encoder
    entries = encoder.entries(log)
    ids = entries.ids[entries.fields == len(log.columns)]
    (columns,) = encoder.combinations_.values()
    groups = log.groupby(columns, dropna=False).ngroup()
    assert len(set(zip(ids, groups, strict=True))) == len(set(ids)) == groups.nunique()


def test_nothing_is_combined_where_an_id_is_there_or_none_is_hidden(ads):
    log, _, who = survey()
    shuffled = log.apply(lambda column: np.random.default_rng(list(column.name.encode())).permutation(column))
    repeated = pd.concat([shuffled[:400]] * 10)
    for table in (log.assign(user=who), shuffled, repeated, log[:900], ads):
        assert found(table) == []
    assert found(log, hash_buckets=64) == [] and fk.FeatureEncoder().fit(log).combinations_ == {}


def test_it_learns_what_pairs_of_columns_cannot(fitted):
    log, clicks, _ = survey()
    plain = fk.FMClassifier(**QUICK, encoder_options={"combine": False}).fit(log[:3000], clicks[:3000])
    with_it, without = (fk.evaluate(model, log[3000:], clicks[3000:]).log_loss["all"] for model in (fitted, plain))
    assert with_it < without - 0.02


def test_frames_importances_and_explanations_still_go_by_column(fitted):
    log, model = survey()[0], fitted.model_
    codes = model.encoder.transform(log)
    assert list(codes) == list(fitted.feature_importances_.index) == list(model.encoder.get_feature_names_out())
    assert fitted.feature_importances_.sum() == pytest.approx(1) and fitted.roles_["role"].iloc[-1] == "combination"
    np.testing.assert_array_equal(model.predict(codes.to_numpy()), model.predict(log))
    assert fk.FM(codes).encoder.combinations_ == model.encoder.combinations_
    logits = fk.explain(fitted, log[:20]).sum(axis=1)
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), model.predict(log[:20])[:, 0], atol=1e-5)


@pytest.mark.parametrize("shared", [ANSWERS[:2], [*ANSWERS, "age"], ["offer"]])
def test_a_context_may_hold_some_all_or_none_of_the_combined_columns(fitted, shared):
    log = survey()[0][:300]
    context, candidates = log[shared].iloc[0].to_dict(), log.drop(columns=shared)
    expected = fitted.predict_proba(candidates.assign(**context))
    np.testing.assert_allclose(fitted.predict_proba(candidates, context=context), expected, atol=1e-6)


def test_more_training_adds_new_people_and_keeps_the_old(fitted):
    log, model = survey()[0], fitted.model_
    grown = model.extended(survey(seed=1)[0])
    np.testing.assert_allclose(grown.predict(log), model.predict(log), atol=1e-6)
    assert grown.encoder.describe()["features"].iloc[-1] > 1.9 * model.encoder.describe()["features"].iloc[-1]


@pytest.mark.slow
def test_recall_and_the_export_give_the_models_scores_for_known_and_new_people(fitted, tmp_path):
    rows = pd.concat([survey()[0][:20], survey(seed=1)[0][:20]], ignore_index=True)
    retriever = fk.Retriever(fitted, pd.DataFrame({"offer": list("uvwxyz")}), "offer")
    best = retriever.recommend(rows[ANSWERS], k=1)
    expected = fitted.predict_proba(rows.assign(offer=best["item"]))[:, 1]
    np.testing.assert_allclose(best["score"], expected, atol=1e-5)

    retriever.export(tmp_path / "1")
    np.testing.assert_allclose(serve(tmp_path / "1", rows.assign(offer=best["item"])), expected, atol=1e-5)
    np.testing.assert_allclose(serve(tmp_path / "1", rows, "query"), retriever.query_vectors(rows), atol=1e-5)


def test_recall_takes_a_combination_on_the_items_side_but_not_across_the_sides(fitted):
    items = survey()[0][ANSWERS].drop_duplicates().assign(name=lambda table: range(len(table)))
    best = fk.Retriever(fitted, items, "name").recommend([{"offer": "u"}], k=1)
    assert best["score"][0] == pytest.approx(fitted.predict_proba(items.assign(offer="u"))[:, 1].max(), abs=1e-5)
    with pytest.raises(fk.InputError, match="together as one id, but the items have only age"):
        fk.Retriever(fitted, items[["name", "age"]], "name")


def test_the_command_says_what_it_combines_and_can_be_told_not_to(cli):
    log, clicks, _ = survey()
    log.assign(click=clicks).to_csv("log.csv", index=False)
    cli("train", "log.csv", "--epochs", 1, "--l2", 0.01)
    assert "Together they act as an id: age, answer_" in cli.stderr
    assert "combination" in [
        column["role"] for column in json.loads(cli("inspect", "model.keras", "--json"))["columns"]
    ]
    cli("train", "log.csv", "--epochs", 1, "--l2", 0.01, "--no-combine")
    assert fk.load("model.keras").encoder.combinations_ == {}


def test_a_saved_model_of_format_2_keeps_its_combination():
    """These files must never be written again."""
    folder = PINNED / "format_2_combinations"
    rows, model = pd.read_csv(folder / "rows.csv"), fk.load(folder / "fm.keras")
    assert len(model.encoder.combinations_) == 1
    np.testing.assert_allclose(model.predict(rows[[*ANSWERS, "offer"]])[:, 0], rows["prediction"], atol=1e-5)
