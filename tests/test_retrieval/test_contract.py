"""What `Recommender` and `Retriever` both promise."""

import numpy as np
import pandas as pd
import pytest
from conftest import PINNED, python
from recall_tools import walks

import fm_keras as fk

LOG = walks(30, 6).assign(who=lambda log: "u" + log["user"].astype(str), what=lambda log: log["item"] + 100)
LOG = LOG[["who", "what"]]
ITEMS = LOG[["what"]].drop_duplicates()
USERS = ["u2", "u1", "stranger", "u2"]


class OfRecommender:
    """Gives a recommender the calls of these tests. Its lists leave out what a user has in `LOG`."""

    def __init__(self):
        self.model = fk.Recommender("who", "what", factors=8, epochs=1, random_state=0).fit(LOG)

    def recommend(self, users=USERS, k=10, candidates=None):
        return self.model.recommend(users, k, allowed=candidates)

    def reload(self, path):
        self.model.save(path)
        self.model = fk.load(path)


class OfRetriever:
    """Gives a retriever the calls of these tests, and names each list by its user."""

    def __init__(self, index):
        rows, labels = fk.sample_negatives(LOG, ITEMS, "who", "what", seed=0)
        encoder_options = {"sparse": ["who", "what"], "min_count": 1}
        self.classifier = fk.FMClassifier(
            "fm", factors=4, epochs=3, l2=0.001, encoder_options=encoder_options, random_state=0
        )
        self.model = fk.Retriever(self.classifier.fit(rows, labels), ITEMS, "what", index)

    def recommend(self, users=USERS, k=10, candidates=None):
        found = self.model.recommend({"who": users}, k, LOG, candidates=candidates)
        return found.assign(query=np.array(users, object)[found["query"]]).rename(columns={"query": "user"})

    def reload(self, path):
        self.model.save(path)
        self.model = fk.Retriever.load(path, self.classifier)


@pytest.fixture(scope="module", params=["recommender", "exact", "hnsw"])
def ranker(request):
    return OfRecommender() if request.param == "recommender" else OfRetriever(request.param)


def lists(found):
    return [one for _, one in found.groupby((found["rank"] == 1).cumsum())]


@pytest.mark.slow
def test_each_user_gets_every_unseen_item_once_and_the_best_first(ranker):
    found = ranker.recommend(k=999)
    assert list(found) == ["user", "item", "rank", "score"] and found["item"].dtype == ITEMS["what"].dtype
    for user, own in zip(USERS, lists(found), strict=True):
        assert sorted(own["item"]) == sorted(set(ITEMS["what"]) - set(LOG["what"][LOG["who"] == user]))
        assert set(own["user"]) == {user} and own["rank"].tolist() == list(range(1, len(own) + 1))
        assert own["score"].is_monotonic_decreasing


def test_a_short_list_is_the_start_of_a_long_one_and_no_users_get_none(ranker):
    long = ranker.recommend(k=999)
    pd.testing.assert_frame_equal(ranker.recommend(k=3), long[long["rank"] <= 3].reset_index(drop=True))
    assert ranker.recommend([]).empty


def kept(found, is_kept):
    """The lists without the other items, ranked again."""
    numbers = (found["rank"] == 1).cumsum()[is_kept]
    return found[is_kept].assign(rank=numbers.groupby(numbers).cumcount() + 1).reset_index(drop=True)


@pytest.mark.filterwarnings("error::fm_keras.DataWarning")
@pytest.mark.parametrize(
    "form", [list, set, np.array, pd.Series, lambda ids: [*map(str, ids)], lambda ids: {"what": ids}]
)
def test_one_list_of_candidates_narrows_every_list_and_changes_no_score(ranker, form):
    ids, everything = ITEMS["what"][::2].tolist(), ranker.recommend(k=999)
    found = ranker.recommend(k=999, candidates=form(ids + ids[:3]))
    pd.testing.assert_frame_equal(found, kept(everything, everything["item"].isin(ids)), atol=1e-6)
    assert ranker.recommend(candidates=form([])).empty


@pytest.mark.parametrize("form", ["table", "lists", "dict", "series", "result"])
def test_each_user_keeps_to_their_own_candidates(ranker, form):
    everything = ranker.recommend(k=999)
    pairs = pd.concat([ITEMS[:20].assign(who="u1"), ITEMS[10:].assign(who="u2"), ITEMS.assign(who="u9"), LOG])
    by_user = pairs.groupby("who")["what"].agg(list)
    candidates = {
        "table": pairs,
        "lists": by_user.reset_index(),
        "dict": by_user.to_dict(),
        "series": by_user,
        "result": pairs.rename(columns={"what": "item"}).assign(user=pairs["who"], rank=1),
    }
    is_candidate = pd.MultiIndex.from_frame(everything[["item", "user"]]).isin(pd.MultiIndex.from_frame(pairs))
    found = ranker.recommend(k=999, candidates=candidates[form])
    pd.testing.assert_frame_equal(found, kept(everything, is_candidate), atol=1e-6)


def test_an_unknown_candidate_is_named_and_a_missing_one_refused(ranker):
    known = int(ITEMS["what"].iloc[0])
    with pytest.warns(fk.DataWarning, match="1 of the .* are not known, such as 999.* Add them with"):
        assert ranker.recommend(["stranger"], candidates=[known, 999])["item"].tolist() == [known]
    with pytest.raises(fk.InputError, match="not an id"):
        ranker.recommend(candidates=[known, None])


def test_candidates_whose_user_column_is_misnamed_come_with_a_warning(ranker):
    with pytest.warns(fk.DataWarning, match=r"lacks the users' columns \(who\), so its items hold for every user"):
        ranker.recommend(candidates=LOG.rename(columns={"who": "customer"}))


def test_similar_items_are_the_others_by_cosine_however_the_ids_are_given(ranker):
    first, second = ITEMS["what"][:2].tolist()
    found = ranker.model.similar([first, second], k=999)
    for item, own in zip((first, second), lists(found), strict=True):
        assert sorted(own["item"]) == sorted(set(ITEMS["what"]) - {item})
        assert own["score"].is_monotonic_decreasing and own["score"].abs().max() <= 1 + 1e-6
    there, back = found["score"][found["item"].isin([first, second])]
    assert there == pytest.approx(back, abs=1e-6)
    for same in (ITEMS[:2], np.array([first, second], float), [str(first), second]):
        assert ranker.model.similar(same, k=999)["item"].equals(found["item"])
    with pytest.raises(fk.InputError, match="item 999 is not known. Add it with"):
        ranker.model.similar([first, 999])


@pytest.mark.parametrize("k", [0, 2.5, None])
def test_k_must_be_a_whole_number_above_zero(ranker, k):
    for call in (lambda: ranker.recommend(k=k), lambda: ranker.model.similar(ITEMS, k)):
        with pytest.raises(fk.InputError, match="k must be"):
            call()


def test_the_lists_survive_saving(ranker, tmp_path):
    before = ranker.recommend()
    ranker.reload(tmp_path / "saved")
    pd.testing.assert_frame_equal(ranker.recommend(), before, check_exact=True)


def test_both_evaluators_give_the_same_figures():
    recommender, test = OfRecommender().model, LOG.assign(what=LOG["what"] + 9)[:60]  # Some items are unknown.
    users = test[["who"]].drop_duplicates()
    found = recommender.recommend(users)
    found["query"] = pd.Index(users["who"]).get_indexer(found["user"])
    figures = fk.ranking_metrics(found, users, test, "what")
    assert 0 < figures["ndcg@10"] < 1
    assert figures == pytest.approx(recommender.evaluate(test).loc["model", list(figures)].to_dict())


@pytest.mark.slow
def test_an_exact_search_needs_no_faiss_even_for_an_index_that_faiss_wrote(tmp_path):
    code = """
import sys
sys.modules["faiss"] = None
import fm_keras as fk
from fm_keras import backend
model = backend.open_model(sys.argv[1] + ".keras")
old = fk.Retriever.load(sys.argv[1] + ".index", model)
old.save(sys.argv[2])
print(len(fk.Retriever.load(sys.argv[2], model).similar(old.item_ids[0], 2)))
try:
    fk.Retriever(model, {"item": old.item_ids}, "item", "hnsw")
except ImportError as error:
    print(error)
"""
    printed = python(code, PINNED / "format_2_indexes" / "fm-exact", tmp_path / "index")
    assert printed.startswith("2\nThis needs faiss")
