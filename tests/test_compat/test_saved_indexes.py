"""Indexes that each release saved, with their models and their lists. These files are never written again."""

import json

import pandas as pd
import pytest
from conftest import PINNED

import fm_keras as fk

INDEXES = sorted(PINNED.glob("format_*_indexes/*.index"))


@pytest.mark.parametrize("path", INDEXES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_an_index_of_every_format_gives_the_same_lists(path):
    saved = json.loads(path.with_name("lists.json").read_text())[path.stem]
    retriever = fk.Retriever.load(path, fk.load(path.with_suffix(".keras")))
    found = {
        "recommend": retriever.recommend(pd.DataFrame(saved["users"]), 10, saved["exclude"]),
        "similar": retriever.similar(saved["similar_to"], 3),
    }
    for method, frame in found.items():
        assert frame["item"].tolist() == saved[method]["item"]
        assert frame["score"].tolist() == pytest.approx(saved[method]["score"], abs=1e-6)


@pytest.mark.parametrize("name", ["ordered", "unordered"])
def test_recommenders_of_format_2_keep_their_lists(name):
    folder = PINNED / "format_2_recommenders"
    saved = json.loads((folder / "lists.json").read_text("utf-8"))[name]
    found = fk.load(folder / f"{name}.keras").recommend(**saved["arguments"])
    assert found["score"].tolist() == pytest.approx(saved["lists"]["score"], abs=1e-5)
    assert found["item"][:12].tolist() == saved["lists"]["item"][:12]  # the last user's popular items have ties


def test_a_sampled_model_of_format_2_keeps_its_spread():
    folder = PINNED / "format_2"
    _, stddevs = fk.load(folder / "sampled.keras").predict(folder / "rows.csv", return_std=True)
    assert stddevs[:, 0].tolist() == pytest.approx(
        [one for (one,) in json.loads((folder / "stddevs.json").read_text())]
    )
