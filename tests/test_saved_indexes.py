"""Indexes that 0.1.0 saved, with their models and the lists that it gave. These files are never written again."""

import json
from pathlib import Path

import pandas as pd
import pytest

import fm_keras as fk

FOLDER = Path(__file__).parent / "format_1_indexes"
LISTS = json.loads((FOLDER / "lists.json").read_text())


@pytest.mark.parametrize("name", LISTS)
def test_an_index_of_the_first_release_gives_the_same_lists(name):
    saved = LISTS[name]
    retriever = fk.Retriever.load(FOLDER / f"{name}.index", fk.load(FOLDER / f"{name}.keras"))
    found = {
        "recommend": retriever.recommend(pd.DataFrame(saved["users"]), 10, saved["exclude"]),
        "similar": retriever.similar(saved["similar_to"], 3),
    }
    for method, frame in found.items():
        assert frame["item"].tolist() == saved[method]["item"]
        assert frame["score"].tolist() == pytest.approx(saved[method]["score"], abs=1e-6)
