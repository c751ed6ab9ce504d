"""These need FM_KERAS_DATA, a folder laid out as benchmarks/README.md says."""

import json
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from conftest import run_daily_job
from serving_tools import serve
from sklearn.model_selection import train_test_split

import fm_keras as fk
from fm_keras.data.cache import encode_rows
from fm_keras.data.labelled_rows import LabelledRows
from fm_keras.diagnostics.training_rows import check_training_rows
from fm_keras.io.sparse_rows import split_keys


@pytest.mark.parametrize("seed", range(6))
def test_the_keras_flow_on_criteo(real_data, seed):
    data = pd.read_csv(real_data / "criteo/article_train.csv")
    feats = fk.process_feat(data, [f"I{i}" for i in range(1, 14)], [f"C{i}" for i in range(1, 27)])
    x_trn, x_tst, y_trn, y_tst = train_test_split(feats, data["Label"], test_size=0.2, random_state=2020)
    model = fk.FM(feats, seed=seed)
    model.fit(
        x_trn, y_trn, epochs=100, validation_data=(x_tst, y_tst), callbacks=[keras.callbacks.EarlyStopping()], verbose=0
    )
    assert model.evaluate(x_tst, y_tst, verbose=0)[0] <= 0.435


def test_the_command_line_on_criteo(real_data, cli):
    test = real_data / "criteo/test.csv.gz"
    cli("train", real_data / "criteo/train.csv.gz", "--label", "Label", "--model", "ffm")
    assert json.loads(cli("evaluate", "model.keras", test, "--json"))["log_loss"] <= 0.485
    cli("export", "model.keras", "serving")
    rows = pd.read_csv(test, dtype={f"C{i}": str for i in range(1, 27)}, nrows=500)
    expected = fk.load("model.keras").predict(rows)[:, 0]
    np.testing.assert_allclose(serve(Path("serving/1"), rows), expected, atol=1e-5)


def test_published_sparse_files(real_data):
    for path in sorted((real_data / "formats").iterdir()):
        lines, (rows, labels) = [line.split() for line in path.read_text().splitlines()], fk.read_sparse(path)
        words = np.array([word.split(":") for line in lines for word in line[1:]], float)
        assert labels.tolist() == [float(line[0]) for line in lines] and np.diff(rows.indptr).tolist() == [
            len(line) - 1 for line in lines
        ]
        read = [*split_keys(rows.keys[rows.index]), np.ones(len(words)) if rows.values is None else rows.values]
        np.testing.assert_allclose(np.column_stack(read[-words.shape[1] :]), words, rtol=1e-7)


def test_the_main_job_on_a_partitioned_log_with_unix_times(real_data, cli):
    log = pd.read_csv(real_data / "kuairand/train.csv.gz").drop(columns=["long_view", "is_like"])
    log["time"] = (pd.to_datetime(log["time"]) - pd.Timestamp(0)) // pd.Timedelta(seconds=1)
    log.to_parquet("log", partition_cols=["tab"])

    cli("train", "log", "--label", "is_click", "--model", "ffm", "--epochs", 1, "--l2", 0.01)
    assert "Warning" not in cli.stderr
    roles = fk.load("model.keras").encoder.describe()["role"]
    assert roles["time"] == "date" and "tab" in roles
    cli("predict", "model.keras", "log", "--keep", "user_id,video_id", "--out", "scores.csv")
    assert "Warning" not in cli.stderr
    cli("export", "model.keras", "serving")

    scores, in_folder_order = pd.read_csv("scores.csv"), log.sort_values("tab", kind="stable")
    assert scores.columns.tolist() == ["user_id", "video_id", "prediction"]
    np.testing.assert_array_equal(scores[["user_id", "video_id"]], in_folder_order[["user_id", "video_id"]])
    np.testing.assert_allclose(serve(Path("serving/1"), in_folder_order[::9]), scores["prediction"][::9], atol=1e-5)


@pytest.mark.filterwarnings("error:.*gives the label away")
@pytest.mark.parametrize(
    ("name", "label"),
    {
        "adult": "income",
        "coupon": "Y",
        "criteo": "Label",
        "frappe": "label",
        "kuairand": "is_click",
        "ml-100k": "rating",
        "ml-100k-u1": "rating",
        "ml-1m": "rating",
    }.items(),
)
def test_no_real_column_is_taken_for_a_leak_and_only_the_survey_hides_an_id(real_data, name, label):
    rows = LabelledRows(real_data / name / "train.csv.gz", label)
    other_labels = ["long_view", "is_like"] if name == "kuairand" else None
    encoder, (counts,) = rows.profile(fk.FeatureEncoder(ignore=other_labels, combine=True))
    target = rows.columns.inferred(counts, None)
    data = encode_rows(rows, encoder, target)
    check_training_rows(data, encoder, target)
    assert data.summary.rows > 10_000
    assert len(encoder.combinations_) == (name == "coupon")


def test_the_daily_job_runs_on_a_real_log_and_stops_on_a_broken_day_alone(real_data, tmp_path):
    log = pd.concat([pd.read_csv(real_data / f"kuairand/{part}.csv.gz") for part in ("train", "test")])
    log, live, serving = log.drop(columns=["long_view", "is_like"]), tmp_path / "live.keras", tmp_path / "serving"
    is_april = log["time"] < "2022-05"
    fk.FMClassifier(random_state=0).fit(log[is_april], "is_click").save(live)
    waiting, shipped = log[:0], 0
    for date, rows in log[~is_april].groupby(log["time"][~is_april].str[:10]):
        day, newest = pd.concat([waiting, rows[:-1000]]), rows[-1000:]
        if date == "2022-05-04":
            before = live.read_bytes()
            assert run_daily_job(day.assign(is_click=0), newest.assign(is_click=0), tmp_path) == 2
            assert live.read_bytes() == before and len(list(serving.iterdir())) == shipped
        assert run_daily_job(day, newest, tmp_path) == 0
        waiting, shipped = newest, shipped + 1
    difference = serve(serving / str(shipped), newest) - fk.FMClassifier.load(live).predict_proba(newest)[:, 1]
    print(f"{shipped} days shipped; the export differs by {abs(difference).max():.1g}")
    assert shipped == 8 and abs(difference).max() < 1e-5
