"""Files number their ids from 0 or from 1, and scikit-learn guesses which when it makes a matrix of one."""

import json
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from conftest import randomize
from sklearn.datasets import load_svmlight_file

import fm_keras as fk
from fm_keras.features.encoders.base import Encoder


def write(path, *rows):
    path.write_text("".join("1 " + " ".join(f"{id}:1" for id in row) + "\n" for row in rows))
    return path


@pytest.fixture(params=[0, 1])
def first(request):
    return request.param


@pytest.fixture
def train(first, tmp_path):
    return write(tmp_path / "train.svm", [first, first + 2], [first + 1, first + 3])


def test_a_file_and_its_matrix_score_alike_whichever_trained(train):
    matrix, _ = load_svmlight_file(train)
    for rows in (train, matrix):
        model = randomize(fk.FM(fk.SparseEncoder().fit(rows)))
        assert model.predict(matrix).tolist() == model.predict(train).tolist()
        assert model.extended(matrix).encoder.n_features == model.extended(train).encoder.n_features == 4


def test_any_other_matrix_gives_the_same_entries_or_is_refused(first, train, tmp_path):
    on_text, on_matrix = fk.SparseEncoder().fit(train), fk.SparseEncoder().fit(load_svmlight_file(train)[0])
    accepted = 0
    for ids, width, zero_based in product([(0, 3), (1, 2), (1, 3), (0, 2), (0, 6), (2, 5)], [None, 8], ["auto", True]):
        test = write(tmp_path / "test.svm", np.add(ids, first))
        expected = on_text.entries(fk.read_sparse(test)[0]).ids.tolist()
        matrix, _ = load_svmlight_file(test, n_features=width, zero_based=zero_based)
        for encoder, rows in ((on_text, matrix), (on_matrix, fk.read_sparse(test)[0])):
            with suppress(fk.InputError):
                assert encoder.entries(rows).ids.tolist() == expected
                accepted += 1
    assert accepted >= 8


def test_the_refusal_names_a_setting_that_is_saved(first, train, tmp_path):
    model, test = randomize(fk.FM(fk.SparseEncoder().fit(train))), write(tmp_path / "test.svm", [first + 1, first + 2])
    matrix, _ = load_svmlight_file(test, zero_based=first == 0)
    with pytest.raises(fk.InputError, match="zero_based"):
        model.predict(matrix)
    model.encoder.zero_based = first == 0
    model.save(tmp_path / "model.keras")
    assert fk.load(tmp_path / "model.keras").predict(matrix).tolist() == model.predict(test).tolist()


def test_a_model_of_a_width_refuses_a_file_that_counts_from_one(tmp_path):
    path = write(tmp_path / "rows.svm", [1, 3], [2, 4])
    model = randomize(fk.FM(4))
    with pytest.raises(fk.InputError, match="numbered from 1"):
        model.predict(path)
    model.encoder.zero_based = False
    assert model.predict(path).tolist() == model.predict(load_svmlight_file(path)[0]).tolist()


def test_encoders_of_the_first_release_keep_their_text(tmp_path):
    sparse = {"kind": "sparse", "keys": [1, 4], "scales": [1.0, 1.0], "field_starts": [0], "has_fields": False}
    for text in map(json.dumps, (sparse, {"kind": "matrix", "width": 4, "fields": None, "scaling": None})):
        assert Encoder.from_json(text).to_json() == text
    path, encoder = write(Path(tmp_path, "rows.svm"), [1, 4]), Encoder.from_json(json.dumps(sparse))
    for rows in (fk.read_sparse(path)[0], load_svmlight_file(path)[0], load_svmlight_file(path, zero_based=True)[0]):
        assert encoder.entries(rows).ids.tolist() == [0, 1]
