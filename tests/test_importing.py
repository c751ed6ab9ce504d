"""Other tools' models: from files built here to their formats, and from the tools themselves if they are on PATH."""

import json
import os
import shutil
import struct
import subprocess
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, ndtr

import fm_keras as fk

N, FIELDS, K = 6, 2, 3
RNG = np.random.default_rng(0)
B, W, V = 0.25, RNG.normal(size=N), RNG.normal(size=(N, FIELDS, K))
ROW = [(0, 1, 2.0), (1, 1, 1.0), (1, 4, 0.5)]
R = 1 / (sum(x * x for _, _, x in ROW) + 1)  # with the unknown id below
LINEAR = sum(W[j] * x for _, j, x in ROW)
FM_PAIRS = sum(V[i, 0] @ V[j, 0] * x * y for (_, i, x), (_, j, y) in combinations(ROW, 2))
FFM_PAIRS = sum(V[i, g] @ V[j, f] * x * y for (f, i, x), (g, j, y) in combinations(ROW, 2))


def with_state(weights):
    """Four weights, then four numbers of optimizer state."""
    return (
        np.concatenate([weights, np.zeros((*weights.shape[:-1], 1)), np.ones((*weights.shape[:-1], 4))], -1)
        .astype("<f4")
        .tobytes()
    )


def xlearn(kind, vectors):
    words = b"".join(struct.pack("<Q", len(word)) + word for word in (kind, b"cross-entropy"))
    linear = np.column_stack([np.append(W, B), np.ones(N + 1)]).astype("<f4").tobytes()
    return words + struct.pack("<6I", N, FIELDS, K, 2, 2 * N, len(vectors) // 4) + linear + vectors


LIBFM = f"#global bias W0\n{B}\n#unary interactions Wj\n" + "".join(f"{w}\n" for w in W)
LIBFM += "#pairwise interactions Vj,f\n" + "".join(" ".join(map(str, v)) + "\n" for v in V[:, 0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "ending", "score"),
    [
        (struct.pack("<iii?", N, FIELDS, K, True) + with_state(V), "ffm", R * FFM_PAIRS),
        (xlearn(b"ffm", with_state(V)), "ffm", B + R**0.5 * LINEAR + R * FFM_PAIRS),
        (xlearn(b"fm", with_state(V[:, 0])), "svm", B + R**0.5 * LINEAR + R**2 * FM_PAIRS),
        (xlearn(b"fm", with_state(V[:, 0])), "ffm", B + R**0.5 * LINEAR + R**2 * FM_PAIRS),
        (LIBFM.encode(), "svm", B + LINEAR + FM_PAIRS),
    ],
    ids=["libffm", "xlearn-ffm", "xlearn-fm", "xlearn-fm-on-libffm-text", "libfm"],
)
def test_import_serve_and_go_on_training(content, ending, score, cli):
    Path("theirs").write_bytes(content)
    rows = Path(f"rows.{ending}")
    rows.write_text("1 " + " ".join(f"{f}:" * (ending == "ffm") + f"{j}:{x}" for f, j, x in [*ROW, (0, 70, 1)]))
    cli("import", "theirs", "--task", "binary", *(["--method", "sgd"] if content.startswith(b"#") else []))
    assert fk.load("model.keras").predict(rows).item() == pytest.approx(expit(score), abs=1e-6)
    cli("export", "model.keras", "serving")
    cli("train", rows, "--resume", "model.keras", "--learning-rate", 0.01)
    assert 0 < fk.load("model.keras").predict(rows).item() - expit(score) < 0.05
    Path("theirs").write_bytes(content[:-30])
    assert "cut short" in cli("import", "theirs", "--task", "binary", status=2)


def libffm(vectors, lanes):
    """Each `lanes` weights are followed by as many of AdaGrad's sums."""
    weights = np.pad(vectors, [(0, 0), (0, 0), (0, -vectors.shape[-1] % lanes)]).reshape(-1, lanes)
    return struct.pack("<iii?", *vectors.shape, False) + np.hstack([weights, 1 + weights**2]).astype("<f4").tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [4, 1], ids=["sse", "plain"])
@pytest.mark.parametrize(("features", "k"), [(6, 1), (6, 4), (ord("#"), 5), (256 + ord("#"), 8)])
def test_libffm_is_imported_from_any_build_and_at_any_size(features, k, lanes, tmp_path):
    vectors = np.random.default_rng(0).normal(0, 0.6, size=(features, FIELDS, k))
    (tmp_path / "theirs").write_bytes(libffm(vectors, lanes))
    (tmp_path / "rows.ffm").write_text("1 0:2:1 1:5:1\n")
    score = fk.import_model(tmp_path / "theirs").predict(tmp_path / "rows.ffm").item()
    assert score == pytest.approx(expit(vectors[2, 1] @ vectors[5, 0]), abs=1e-6)


@pytest.mark.parametrize("weight", [2, np.nan], ids=["both-layouts-fit", "neither-fits"])
def test_a_libffm_model_whose_layout_is_unclear_is_refused(weight, tmp_path):
    (tmp_path / "theirs").write_bytes(libffm(np.full((N, FIELDS, 4), weight), lanes=4))
    with pytest.raises(fk.InputError, match="has diverged"):
        fk.import_model(tmp_path / "theirs")


def test_an_id_in_an_unseen_field_keeps_its_linear_term_as_in_xlearn(tmp_path):
    (tmp_path / "theirs").write_bytes(xlearn(b"ffm", with_state(V)))
    (tmp_path / "rows.ffm").write_text("1 " + " ".join(f"{f}:{j}:{x}" for f, j, x in [*ROW, (7, 3, 1)]))
    expected = expit(B + R**0.5 * (LINEAR + W[3]) + R * FFM_PAIRS)
    assert fk.import_model(tmp_path / "theirs").predict(tmp_path / "rows.ffm").item() == pytest.approx(expected, 1e-5)


@pytest.mark.slow
def test_a_classifier_from_als_keeps_its_probit_link(cli):
    Path("theirs").write_text(LIBFM)
    Path("rows.svm").write_text("1 1:0.5 4:0.25\n0 1:0.5 4:0.25\n")
    expected = ndtr(B + W[1] * 0.5 + W[4] * 0.25 + V[1, 0] @ V[4, 0] / 8)
    assert "--method" in cli("import", "theirs", "--task", "binary", status=2)
    with pytest.raises(fk.InputError, match="one of sgd"):
        fk.import_model("theirs", "binary", method="adam")
    fk.import_model("theirs", "binary", method="als").save("model.keras")

    model = fk.load("model.keras")
    model.export("serving")
    loaded = tf.saved_model.load("serving")
    inputs = {"ids": tf.constant([[1, 4]], tf.int64), "values": tf.constant([[0.5, 0.25]])}
    served = loaded.signatures["serving_default"](**inputs)["prediction"]
    for scores in (model.predict("rows.svm"), model(np.array([[0, 0.5, 0, 0, 0.25, 0]])), served):
        np.testing.assert_allclose(scores, expected, atol=1e-6)
    loss = pytest.approx(-np.log(expected * (1 - expected)) / 2, abs=1e-5)
    assert model.evaluate("rows.svm", verbose=0)[0] == loss
    assert json.loads(cli("evaluate", "model.keras", "rows.svm", "--json"))["log_loss"] == loss
    assert "cannot train" in cli("train", "rows.svm", "--resume", "model.keras", status=2)


XLEARN = (
    "xlearn_train {rows} -s %s -k 5 -e 3 -m model --dis-es %s && xlearn_predict {rows} model --sigmoid -o scores %s"
)
PEERS = [
    ("ffm-train -k 5 -t 3 {rows} model && ffm-predict {rows} model scores", "ffm"),
    ("ffm-train -k 4 -t 3 --no-norm {rows} model && ffm-predict {rows} model scores", "ffm"),
    (XLEARN % (2, "", ""), "ffm"),
    (XLEARN % (2, "-p ftrl --no-norm", "--no-norm"), "ffm"),
    (XLEARN % (1, "", ""), "svm"),
    (XLEARN % (1, "-p sgd", ""), "svm"),
    (XLEARN % (1, "", ""), "ffm"),
    (XLEARN % (0, "", ""), "svm"),
    (XLEARN % (0, "", ""), "ffm"),
    (XLEARN % (2, "", ""), "svm"),
    ("libFM -task c -method als -regular 5 -iter 3 -train {rows} -test {rows} -out scores -save_model model", "svm"),
    (
        "libFM -task c -method sgd -learn_rate 0.01 -iter 3 -train {rows} -test {rows} -out scores -save_model model",
        "svm",
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("command", "ending"), PEERS)
def test_scores_equal_the_tools_own(command, ending, cli, ads):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"{command.split()[0]} is not on PATH")
    ads.to_csv("ads.csv", index=False)
    cli("convert", "ads.csv", rows := f"rows.{ending}")
    subprocess.run(command.format(rows=rows), shell=True, check=True, env={"USER": "test", **os.environ})
    method = command.split()[4] if command.startswith("libFM") else None
    model = fk.import_model("model", "binary", normalize="--no-norm" not in command, method=method)
    np.testing.assert_allclose(model.predict(rows)[:, 0], np.loadtxt("scores"), atol=1e-5)
