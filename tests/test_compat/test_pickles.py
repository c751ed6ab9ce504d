"""Pickles and files that each release wrote, with what that release answered. They are never written again."""

import json
import pickle

import pandas as pd
import pytest
from conftest import PINNED, python
from pickle_tools import answers

import fm_keras as fk

PICKLES = sorted(PINNED.glob("format_*_pickles/*.pickle"))


def assert_answers_as_pinned(thing, folder, name):
    expected = json.loads((folder / "answers.json").read_text())[name]
    found = answers(thing, pd.read_csv(folder / "rows.csv"))
    assert found.keys() == expected.keys()
    for call in expected:
        pd.testing.assert_frame_equal(pd.DataFrame(found[call]), pd.DataFrame(expected[call]), atol=1e-5, obj=call)


@pytest.mark.slow
@pytest.mark.parametrize("path", PICKLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_pickle_of_every_release_keeps_its_answers_and_pickles_again(path):
    thing = pickle.loads(path.read_bytes())
    assert_answers_as_pinned(thing, path.parent, path.stem)
    assert_answers_as_pinned(pickle.loads(pickle.dumps(thing)), path.parent, path.stem)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format_1_pickles/three-classes", "format_2_pickles/deepfm"])
def test_a_pickle_opens_in_a_process_that_has_imported_nothing(name):
    folder, kind = name.split("/")
    code = "import pickle, sys; print(type(pickle.load(open(sys.argv[1], 'rb'))).__name__)"
    assert python(code, PINNED / folder / f"classifier-{kind}.pickle") == "FMClassifier\n"


def test_files_of_format_2_keep_their_answers():
    folder = PINNED / "format_2_pickles"
    for name in ("recommender.keras", "regressor.keras"):
        assert_answers_as_pinned(fk.load(folder / name), folder, name)
    retriever = fk.Retriever.load(folder / "retriever.index", fk.load(folder / "retriever.keras"))
    assert_answers_as_pinned(retriever, folder, "retriever.index")
