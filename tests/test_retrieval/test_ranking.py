"""The top-k search against a full sort."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from fm_keras.retrieval import ranking


@pytest.mark.parametrize("candidates", ["all", "shared", "own"])
@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(0, 6), st.sampled_from([0, 1, 7, 300, 1500])),
    k=st.sampled_from([1, 3, 40]),
    excluded_share=st.sampled_from([0, 0.2, 0.99]),
    batch=st.sampled_from([700, 10**6]),
)
def test_the_search_equals_a_stable_sort_in_tiles_of_any_size(candidates, seed, shape, k, excluded_share, batch):
    rng = np.random.default_rng(seed)
    queries, items = (rng.integers(-4, 5, (count, 3)).astype(np.float32) for count in shape)  # which makes many ties
    is_excluded, is_own, is_shared = (
        rng.random(shape) < excluded_share,
        rng.random(shape) < 0.5,
        rng.random(shape[1]) < 0.5,
    )
    given, is_allowed = {
        "all": (None, True),
        "shared": (np.flatnonzero(is_shared), is_shared),
        "own": (scipy.sparse.csr_array(is_own), is_own),
    }[candidates]
    with pytest.MonkeyPatch.context() as patch:
        for name, size in {"SCORES_PER_TILE": batch, "PAIRS_PER_BATCH": batch, "TILE_WIDTH_PER_RANK": 100}.items():
            patch.setattr(ranking, name, size)
        excluded = scipy.sparse.csr_array(is_excluded) if excluded_share else None
        found = ranking.best_items(ranking.ScoreMatrix(queries, items), k, excluded, given)

    scores = np.where(is_allowed & ~is_excluded, queries @ items.T, -np.inf)
    expected = [
        (query, item, row[item], rank)
        for query, row in enumerate(scores)
        for rank, item in enumerate(np.argsort(-row, kind="stable")[:k], 1)
        if row[item] > -np.inf
    ]
    assert list(zip(*found, strict=True)) == expected
