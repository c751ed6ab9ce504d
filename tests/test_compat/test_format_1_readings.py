"""Encoders that 0.1.0 saved read every value as they did then, although new ones read many of them otherwise.

The files were written by 0.1.0 and must never be written again. It fitted an encoder, once with a vocabulary and once
with `hash_buckets=31`, on 40 rows of awkward values, with `tags` and `count` declared. It built `fk.FM(encoder,
factors=2)`, drew the weights from N(0, 0.2), and saved it. expected.json has the rows to be scored, and what 0.1.0 gave
for them: the scores, also with the times of `ZONED`, and the fingerprint and the ids after `extended` on those rows.
"""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from conftest import PINNED

import fm_keras as fk
from fm_keras.features.encoders.base import Encoder
from fm_keras.serving.table_graph import TableGraph

FOLDER = PINNED / "format_1_readings"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
ROWS = pd.DataFrame(EXPECTED["rows"])
ZONED = pd.date_range("2023-03-01", periods=10, freq="31h", tz="Asia/Shanghai")

pytestmark = pytest.mark.filterwarnings("error::fm_keras.DataWarning")


@pytest.fixture(scope="module", params=["vocabulary", "hashed"])
def old(request):
    return fk.load(FOLDER / f"{request.param}.keras"), EXPECTED[request.param]


def test_awkward_values_keep_their_scores(old):
    model, expected = old
    assert model.encoder.fingerprint() == expected["fingerprint"]
    np.testing.assert_allclose(model.predict(ROWS)[:, 0], expected["scores"], atol=1e-6)
    np.testing.assert_allclose(model.predict(ROWS.to_dict("records"))[:, 0], expected["scores"], atol=1e-6)
    np.testing.assert_allclose(model.predict(ROWS.assign(when=ZONED))[:, 0], expected["zoned_scores"], atol=1e-6)


def test_an_extended_encoder_saved_again_still_reads_the_old_way(old):
    model, expected = old
    grown = Encoder.from_json(model.extended(ROWS).encoder.to_json())
    assert grown.fingerprint() == expected["extended_fingerprint"]
    assert grown.entries(ROWS).ids.tolist() == expected["extended_ids"]


def test_words_among_numbers_are_still_refused(old):
    with pytest.raises(fk.InputError, match="column 'price': '6.18%' is not a number"):
        old[0].predict(ROWS.assign(price="6.18%"))


def test_the_graph_reads_the_old_way_too(old):
    model, _ = old
    rows = ROWS.assign(when=[*ROWS["when"][:5]] * 2, count=np.arange(10), nested=ROWS["tags"])
    graph = TableGraph(model.encoder)
    raw = {name: tf.constant(rows[name].tolist(), spec.dtype) for name, spec in graph.inputs.items()}
    np.testing.assert_allclose(model.serve(graph.entries(raw)), model.predict(rows), atol=1e-5)
