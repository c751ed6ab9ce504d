"""The contract that every model in the registry keeps."""

import inspect
import re

import keras
import numpy as np
import pandas as pd
import pytest
from conftest import planted
from serving_tools import serve
from sklearn.pipeline import make_pipeline

import fm_keras as fk
import fm_keras.models  # noqa: F401 (fills the registry)
from fm_keras.model.specs import SPECS
from fm_keras.tensorflow.builder import build

TABLE, Y = planted(1200)
FEATS = fk.process_feat(TABLE, [], ["a", "b"], ["tags"])


def trained(name, **options):
    model = build(SPECS[name], FEATS, seed=1, **options)
    model.fit(FEATS[:1000], Y[:1000], batch_size=32, epochs=6, verbose=0)
    return model


@pytest.fixture(scope="module", params=list(SPECS))
def model(request):
    return trained(request.param)


def test_the_registry_has_every_public_name():
    assert set(SPECS) == set(
        "lr poly2 fm ffm bilinear-ffm fwfm fmfm hofm nfm afm deepfm xdeepfm fibinet ls-plm din dcn-v2 autoint finalmlp "
        "mmoe esmm".split()
    )


def test_every_builder_and_layer_documents_its_arguments_and_its_result():
    public = [one for package in (fk.models, fk.layers) for one in vars(package).values() if callable(one)]
    assert fk.FM in public and fk.layers.CrossLayer in public
    for one in public:
        parameters = inspect.signature(one.__init__ if inspect.isclass(one) else one).parameters.values()
        is_inherited = inspect.isclass(one) and one.__init__ is keras.layers.Layer.__init__
        names = [] if is_inherited else [p.name for p in parameters if p.name not in ("self", "kwargs")]
        arguments, returns, _ = inspect.getdoc(one).partition("\nReturns:\n")
        assert returns and re.findall(r"^    (\w+): ", arguments, re.M) == names, one.__name__


@pytest.mark.slow
def test_learns_a_planted_interaction(model):
    auc = model.evaluate(FEATS[1000:], Y[1000:], verbose=0)[1]
    assert auc < 0.65 if model.spec.name == "lr" else auc > 0.97


@pytest.mark.slow
def test_the_same_seed_gives_the_same_model(model):
    np.testing.assert_array_equal(trained(model.spec.name).predict(FEATS), model.predict(FEATS))


@pytest.mark.slow
def test_the_layers_that_were_built_before_do_not_change_a_seeds_model():
    def scores_after(layers):
        keras.utils.clear_session(free_memory=False)
        for _ in range(layers):
            keras.layers.Dense(1)
        return trained("mmoe").predict(FEATS)

    np.testing.assert_array_equal(scores_after(1), scores_after(7))  # the second has dense_9 and dense_10


@pytest.mark.slow
def test_save_load_export_and_growth_keep_the_scores(model, tmp_path):
    rows = pd.concat([TABLE[:20], pd.DataFrame({"a": ["new", None], "b": "b1", "tags": [["x", "w"], []]})])
    expected = model.predict(rows)
    model.save(tmp_path / "model.keras")
    loaded = fk.load(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded.predict(rows), expected)
    loaded.export(tmp_path / "1")
    np.testing.assert_allclose(serve(tmp_path / "1", rows), expected[:, 0], atol=1e-5)
    np.testing.assert_allclose(loaded.extended(rows).predict(rows[:20]), expected[:20], atol=1e-6)


@pytest.mark.slow
def test_tables_get_sparse_updates(model):
    grown = model.extended(TABLE)
    grown.fit(FEATS[TABLE["a"] != "a0"], Y[TABLE["a"] != "a0"], verbose=0)
    unused = model.encoder.features().query("value == 'a0'").index
    for before, after in zip(model.get_weights(), grown.get_weights(), strict=True):
        if before.ndim and len(before) == model.encoder.n_features:
            np.testing.assert_array_equal(before[unused], after[unused])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:din has no history", "ignore:Column 'tags' gives the label away")
def test_works_as_an_estimator_of_numbers_from_a_multi_valued_field(model):
    y = np.array([500.0 + 100 * ("x" in tags) for tags in TABLE["tags"]])
    plain = {"l2": 0.001, "epochs": 6, "batch_size": 32} if model.spec.kernel is None else {}
    regressor = fk.FMRegressor(model.spec.name, random_state=0, **plain).fit(TABLE[:1000], y[:1000])
    assert regressor.score(TABLE[1000:], y[1000:]) > 0.84


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:din has no history")
@pytest.mark.parametrize("name", [name for name in SPECS if name != "lr"])
def test_with_a_linear_share_of_one_a_model_scores_as_lr(name):
    y = np.random.default_rng(0).random(len(TABLE)) < np.where(TABLE["a"] == "a0", 0.8, 0.2)
    own = fk.FMClassifier(name, linear_share=1, crosses=False, random_state=0).fit(TABLE, y)
    linear = fk.FMClassifier("lr", random_state=0).fit(TABLE, y)
    np.testing.assert_allclose(own.predict_proba(TABLE), linear.predict_proba(TABLE), atol=0.01)


@pytest.mark.slow
def test_the_command_finds_a_model_of_the_zoo_by_name(cli):
    TABLE[:200].assign(y=Y[:200]).to_csv("rows.csv", index=False)
    assert "model: ls-plm\n" in cli("train", "rows.csv", "--model", "LS_PLM", "--epochs", 1, "--l2", 0.01)


def without_interactions(seed):
    rng = np.random.default_rng(seed)
    rows = "v" + pd.DataFrame(rng.integers(20, size=(900, 4))).astype(str)
    return rows, rng.random(900) < np.where(rows[0] < "v2", 0.8, 0.2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The network of")
@pytest.mark.parametrize("name", ["deepfm", "ls-plm"])
def test_a_model_that_does_not_beat_lr_is_lr(name):
    rows, y = without_interactions(seed=0)
    deep, linear = (fk.FMClassifier(one, random_state=0).fit(rows, y) for one in (name, "lr"))
    again = fk.FMClassifier(name, random_state=0, **deep.chosen_).fit(rows, y)
    assert deep.chosen_["linear_share"] == 1 and deep.held_out_["model"] == pytest.approx(
        deep.held_out_["linear"], 0.005
    )
    for model in (deep, again):
        np.testing.assert_allclose(model.predict_proba(rows), linear.predict_proba(rows), atol=0.02)


@pytest.mark.slow
def test_a_deep_model_is_kept_for_a_true_gain_but_not_for_a_lucky_one():
    rows, y = without_interactions(seed=2)
    lucky = fk.FMClassifier("deepfm", linear_share=0, random_state=0).fit(rows, y).held_out_
    assert lucky["model"] < 0.99 * lucky["linear"]
    assert fk.FMClassifier("deepfm", random_state=0).fit(rows, y).chosen_["linear_share"] == 1
    assert fk.FMClassifier("deepfm", random_state=0).fit(TABLE[:400], Y[:400]).chosen_["linear_share"] == 0


def test_field_groups_shrink_ffm_and_stay_on_the_solver():
    model = trained("ffm", field_groups={"left": ["a", "tags"]})
    assert model.engine == "compiled" and model.get_layer("cross").kernel.shape[1] == 2
    assert model.evaluate(FEATS[1000:], Y[1000:], verbose=0)[1] > 0.97
    with pytest.raises(fk.InputError, match="'c'"):
        fk.FFM(FEATS, field_groups={"left": ["c"]})


def test_fm_on_user_and_item_is_matrix_factorization():
    ratings = fk.datasets.load_ratings()
    model = fk.FM(
        fk.process_feat(ratings, [], ["user", "item"]),
        task="regression",
        use_bias=False,
        use_linear=False,
        l2=0.01,
        seed=0,
    )
    model.fit(ratings, ratings["rating"], epochs=100, verbose=0)
    products = (fk.embeddings(model, "user") @ fk.embeddings(model, "item").T).stack() * model.scaling.unit
    np.testing.assert_allclose(
        model.predict(ratings)[:, 0], products[list(zip(ratings["user"], ratings["item"], strict=True))], atol=1e-4
    )


def test_tree_leaves_let_lr_learn_a_cross():
    pipeline = make_pipeline(fk.GBDTLeaves(random_state=0), fk.FMClassifier("lr", random_state=0))
    assert pipeline.fit(TABLE[:1000], Y[:1000]).score(TABLE[1000:], Y[1000:]) > 0.97


def test_compare_names_the_winners_or_says_that_there_are_none(capsys):
    table = fk.compare(TABLE.assign(y=Y), "y", ["fm"])
    assert table.index.tolist() == ["fm", "lr"] and table["beats_lr"].tolist() == [True, False]
    assert list(table) == ["log_loss", "auc", "calibration", "parameters", "seconds", "beats_lr"]
    assert fk.plots.comparison(table).get_title() == "Better than LR: fm."
    fk.compare(TABLE, np.random.default_rng(0).random(len(Y)) < 0.3, ["fm"])
    assert "Nothing beats LR" in capsys.readouterr().err
