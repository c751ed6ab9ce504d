import csv
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import python
from serving_tools import serve
from sklearn.metrics import log_loss, roc_auc_score

import fm_keras as fk
from fm_keras.cli import COMMANDS
from fm_keras.cli.help import SECTIONS
from fm_keras.core.tasks import TASK_OF_LOSS

QUICK = ("--epochs", 3, "--l2", 0.01)


@pytest.fixture
def files(cli, ads):
    ads[:2000].to_csv("train.csv.gz", index=False)
    ads[2000:].to_parquet("test.parquet")
    return ads[2000:]


def predictions(text):
    return pd.read_csv(io.StringIO(text))["prediction"].to_numpy()


@pytest.mark.slow
def test_the_main_job(cli, files):
    report = json.loads(cli("train", "train.csv.gz", "--label", "click", "--model", "ffm", "--json"))
    assert {tuple(epoch) for epoch in report["epochs"]} == {("seconds", "train_loss", "valid_loss")}
    scores = predictions(cli("predict", "model.keras", "test.parquet"))
    expected = {
        "rows": 1000,
        "log_loss": log_loss(files["click"], scores),
        "auc": roc_auc_score(files["click"], scores),
    }
    measured = json.loads(cli("evaluate", "model.keras", "test.parquet", "--json"))
    assert {name: measured[name] for name in expected} == pytest.approx(expected)
    assert expected["auc"] > 0.68
    Path("serving/7").mkdir(parents=True)
    assert cli("export", "model.keras", "serving", "--item-columns", "ad,tags") == "serving/8\n"
    np.testing.assert_allclose(serve(Path("serving/8"), files), scores, atol=1e-5)
    assert sorted(path.name for path in Path().iterdir()) == ["model.keras", "serving", "test.parquet", "train.csv.gz"]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["fm", "fwfm"])
def test_the_best_epoch_is_the_one_saved(cli, files, model):
    report = json.loads(
        cli("train", "train.csv.gz", "--model", model, "--valid", "test.parquet", "--l2", 0.001, "--json")
    )
    loss = json.loads(cli("evaluate", "model.keras", "test.parquet", "--json"))["log_loss"]
    assert loss == pytest.approx(report["valid_loss"], abs=1e-5)
    assert loss == pytest.approx(min(epoch["valid_loss"] for epoch in report["epochs"]), abs=2e-3)


def test_help_needs_no_tensorflow():
    code = "import sys\nfrom fm_keras.cli import main\ntry: main()\nfinally: print('tensorflow' in sys.modules)"
    assert (shown := python(code, "train", "--help")).endswith("False\n") and "--label" in shown


def test_the_version_and_whole_summaries_are_shown(cli):
    assert cli("--version") == f"fm-keras {fk.__version__}\n"
    lines = cli("-h").partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in lines] == list(COMMANDS)
    assert all(line.endswith(".") and not line.endswith("...") for line in lines)


def test_the_options_of_train_stand_in_short_named_sections(cli):
    sections = dict(re.findall(r"^(\w[\w ]*):\n((?:  .*\n)+)", cli("train", "--help"), re.MULTILINE))
    options = {title: re.findall(r"^  --([\w-]+)", text, re.MULTILINE) for title, text in sections.items()}
    assert "label" in options["Options"] and max(map(len, options.values())) <= 15
    for title, names in SECTIONS.items():
        assert sorted(options[title]) == sorted(names.replace("_", "-").split())


def test_the_help_names_every_loss(cli):
    """The command cannot read them from the tasks, since it must answer before NumPy is imported."""
    assert "|".join(TASK_OF_LOSS) in cli("train", "--help")


@pytest.mark.slow
def test_a_normal_run_has_no_log_noise(files, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    for command in (
        ["train", "train.csv.gz", *map(str, QUICK), "--model", "deepfm"],
        ["export", "model.keras", "serving"],
    ):
        done = subprocess.run([sys.executable, "-m", "fm_keras", *command], capture_output=True, text=True, check=True)
        lines = [line for line in done.stderr.splitlines() if line.strip()]
        expected = ("Label", "Positive", "Columns", "deepfm:", "Epoch")
        assert all(line.startswith(expected) for line in lines), done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train nothing.csv", "No file matches nothing.csv"),
        ("train train.csv.gz --label clik", "no column 'clik'"),
        ("train train.csv.gz --label country --task binary", "more than two classes"),
        ("train train.csv.gz --label price --task binary", "more than two classes"),
        ("train train.csv.gz --model svm", "no model 'svm'"),
        ("train train.csv.gz --dense day", "line 2, column 'day'"),
        ("train train.csv.gz --out model.h5", "must end in .keras"),
        ("train train.csv.gz --out train.csv.gz/m.keras", "cannot be written"),
        ("train train.csv.gz --epochs 0", "epochs must be"),
        ("train train.csv.gz --l2 -1", "l2 must be"),
        ('train train.csv.gz --model-options {"depth":2}', "no option 'depth'"),
        ("train train.csv.gz --roles day", "such as zip=category"),
        ("train train.csv.gz --roles day=weekday", "cannot have the role"),
        ("train train.csv.gz --out ram://b/m.keras", "is a URL"),
        ("convert train.csv.gz ram://b/f.svm", "is a URL"),
        ("export model.keras ram://b/serving", "is a URL"),
        ("predict train.csv.gz test.parquet", "cannot be loaded"),
        ("predict model.keras test.parquet --out test.parquet", "would be overwritten"),
    ],
)
def test_a_mistake_is_one_message(cli, files, arguments, message):
    errors = [line for line in cli(*arguments.split(), status=2).splitlines() if line.startswith("Error")]
    assert len(errors) == 1 and message in errors[0]
    assert len(list(Path().iterdir())) == 2


def test_a_spreadsheets_copy_gives_the_same_model(cli, files):
    files.to_csv("clean.csv", index=False)
    untidy = files.assign(click=files["click"].map({0: "No", 1: "YES"})).rename(
        columns=lambda name: name.upper().replace("_", " ")
    )
    Path("untidy.csv").write_text(
        "Ad report\n\n" + untidy.to_csv(sep=";", decimal=",", index=False) + ";;\n", "utf-8-sig", newline="\r\n"
    )
    results = set()
    for name in ("clean.csv", "untidy.csv"):
        cli("train", name, "--label", "click", *QUICK)
        results |= {
            cli(command, "model.keras", file)
            for command in ("predict", "evaluate")
            for file in ("clean.csv", "untidy.csv")
        }
    assert len(results) == 2


def test_named_classes_ratings_and_impressions(cli, files):
    files.assign(click=files["click"].map({0: "ham", 1: "spam"})).to_csv("named.csv", index=False)
    cli("train", "named.csv", *QUICK)
    assert json.loads(cli("evaluate", "model.keras", "named.csv", "--json"))["auc"] > 0.7
    fk.datasets.load_ratings().to_csv("ratings.csv", index=False)
    cli("train", "ratings.csv")
    assert json.loads(cli("evaluate", "model.keras", "ratings.csv", "--json"))["rmse"] < 1.2
    Path("counts.csv").write_text("ad,clicks,shown\na,3,100\nb,200,1000\n")
    cli("train", "counts.csv", "--label", "clicks", "--impressions", "shown", "--l2", 0)
    assert predictions(cli("predict", "model.keras", "counts.csv")) == pytest.approx([0.03, 0.2], abs=0.015)


def test_resume_takes_new_ids(cli, files):
    cli("train", "train.csv.gz", *QUICK)
    files.replace({"country": {"USA": "Peru"}}).to_csv("day2.csv", index=False)
    cli("train", "day2.csv", "--resume", "model.keras", "--out", "day2.keras")
    before, after = (fk.embeddings(fk.load(name), "country") for name in ("model.keras", "day2.keras"))
    assert "Peru" in after.index and after.loc["USA"].equals(before.loc["USA"])
    assert "has fm" in cli("train", "day2.csv", "--resume", "model.keras", "--model", "ffm", status=2)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["ffm", "svm"])
def test_converted_text_holds_the_encoders_entries(cli, files, ads, ending):
    cli("convert", "train.csv.gz", f"train.{ending}")
    cli("convert", "test.parquet", f"test.{ending}", "--like", "train.csv.gz")
    encoder, (rows, labels) = fk.FeatureEncoder(ignore=["click"]).fit(ads[:2000]), fk.read_sparse(f"test.{ending}")
    read = fk.MatrixEncoder(encoder.n_features, encoder.n_fields if ending == "ffm" else None).entries(rows)
    assert (read.to_matrix(encoder.n_features) != encoder.entries(files).to_matrix(encoder.n_features)).nnz == 0
    assert labels.tolist() == files["click"].tolist()
    cli("train", f"train.{ending}", "--model", "ffm", *QUICK, "--threads", 2)
    Path(f"test.{ending}").rename("test.txt")
    assert json.loads(cli("evaluate", "model.keras", "test.txt", "--format", ending, "--json"))["auc"] > 0.65


def test_recommend_from_files(cli, files):
    cli("train", "train.csv.gz", *QUICK)
    items = files[["ad", "ad_type", "tags", "price"]].drop_duplicates("ad")
    items.assign(name="=" + items["ad"]).to_csv("items.csv", index=False)
    files[["user", "country", "day"]][:3].to_csv("users.csv", index=False)
    options = ("recommend", "model.keras", "--users", "users.csv", "--items", "items.csv", "-k", 2, "--item-id")
    cli(*options, "ad", "--exclude", "test.parquet", "--user-id", "user", "--out", "top.csv")
    expected = fk.Retriever(fk.load("model.keras"), items, "ad").recommend(files[:3], 2, files, "user")
    pd.testing.assert_frame_equal(pd.read_csv("top.csv"), expected, check_dtype=False)
    assert "0,'=ad" in cli(*options, "name")


def test_compare(cli, files):
    report = json.loads(cli("compare", "train.csv.gz", "--models", "fm", "--json", "--plot", "models.png"))
    assert {row["model"] for row in report["models"]} == {"lr", "fm"} and "LR" in report["verdict"]
    assert Path("models.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_kept_cells_are_copied_as_written_and_stay_text(cli, files, ending):
    cli("train", "train.csv.gz", *QUICK)
    codes = ["007", "1.50", "NA", "", "-3", "=1+1", 'a,"b"\nc', "x\ry"]
    ids = pd.array([2**62 + row for row in range(7)] + [None], "Int64")
    rows = files[:8].assign(**{"=code": codes, "Row ID": ids})
    if ending == "csv":
        rows.to_csv("new.csv", index=False, quoting=csv.QUOTE_NONNUMERIC)
    else:
        rows.to_parquet("new.parquet")
    cli("predict", "model.keras", f"new.{ending}", "--keep", "row_id,=code", "--score-name", "click", "--out", "s.csv")
    written = pd.read_csv("s.csv", dtype=str, keep_default_na=False)
    assert written.columns.tolist() == ["Row ID", "'=code", "click"]
    assert written["Row ID"].tolist() == [str(2**62 + row) for row in range(7)] + [""]
    assert written["'=code"].tolist() == [code.replace("=", "'=") for code in codes]
    np.testing.assert_allclose(written["click"].astype(float), fk.load("model.keras").predict(rows)[:, 0], atol=1e-6)


def test_results_are_utf8_whatever_the_encoding_of_stdout(cli):
    Path("rows.csv").write_text("city,y\n" + "北京,1\n上海,0\n" * 20, encoding="utf-8")
    cli("train", "rows.csv", "--model", "lr", "--epochs", 1, "--l2", 0)
    command = [sys.executable, "-m", "fm_keras", "predict", "model.keras", "rows.csv", "--keep", "city"]
    done = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.stdout.decode("utf-8").splitlines()[1].startswith("北京,")


def test_keep_with_several_classes_and_its_mistakes(cli, files):
    fk.FMClassifier(epochs=1, l2=0.01).fit(files[["ad"]], np.arange(1000) % 3).model_.save("model.keras")
    command = ("predict", "model.keras", "test.parquet", "--keep")
    assert cli(*command, "user", "--score-name", "p").startswith("user,p_0,p_1,p_2\n")
    assert "no column 'usr'" in cli(*command, "usr", "--out", "s.csv", status=2) and not Path("s.csv").exists()
    assert "named 'user'" in cli(*command, "user,USER", status=2)


def test_every_row_gets_a_score_from_a_file_or_from_stdin(cli):
    Path("train.csv").write_text("a,b,y\n" + "x,p,1\ny,q,0\n" * 5)
    cli("train", "train.csv", *QUICK)
    Path("new.csv").write_text("a,b\nx,p\n,\ny,q\n")
    scores = cli("predict", "model.keras", "new.csv", "--keep", "a")
    assert [line.split(",")[0] for line in scores.splitlines()] == ["a", "x", "", "y"]
    command = [sys.executable, "-m", "fm_keras", "predict", "model.keras", "-", "--keep", "a"]
    assert subprocess.run(command, input="a,b\nx,p\n,\ny,q\n", capture_output=True, text=True).stdout == scores


def test_the_reading_options_give_the_same_model(cli):
    rows = pd.DataFrame({"a": ['"x', "y"] * 10, "b": list("pqrs") * 5, "y": [1, 0, 0, 0] * 5})
    rows.to_csv("clean.csv", index=False)
    Path("odd.dat").write_text("".join(f"{a}::{b}::{y}\n" for a, b, y in rows.to_numpy()))
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"note": ["first"]}).to_excel(book, sheet_name="Notes")
        rows.to_excel(book, sheet_name="Log", index=False)
    results = set()
    for file in ("clean.csv", "odd.dat --separator :: --no-quoting --names a,b,y", "book.xlsx --sheet Log"):
        cli("train", *file.split(), *QUICK)
        cli("convert", *file.split(), "out.svm")
        scores, metrics = (cli(command, "model.keras", *file.split()) for command in ("predict", "evaluate"))
        results.add((scores, metrics, Path("out.svm").read_text()))
    assert len(results) == 1


def test_a_file_without_a_header_is_told_about_names(cli):
    Path("bare.csv").write_text("1,57,0\n2,58,1\n3,57,1\n")
    assert "--names" in cli("train", "bare.csv", status=2)


def test_roles_and_list_separators_can_be_declared(cli):
    Path("f.csv").write_text("zip,seen,y\n" + "10001,a b/c,1\n10002,c/d,0\n" * 5)
    cli("train", "f.csv", "--roles", "zip=category,seen=tags", "--list-separator", "seen=/", *QUICK)
    model = fk.load("model.keras")
    assert model.encoder.describe()["role"].tolist() == ["category", "tags"]
    assert {"a b", "c", "d"} <= set(fk.embeddings(model, "seen").index)


def test_resume_finds_the_label_of_a_model_from_python_and_names_a_new_column(cli, files):
    fk.FMClassifier(epochs=1, l2=0.01).fit(files.drop(columns="click"), files["click"]).model_.save("old.keras")
    files.assign(hour=3).to_csv("day2.csv", index=False)
    cli("train", "day2.csv", "--resume", "old.keras")
    assert "Label: click" in cli.stderr and "Warning: The model does not use 'hour'" in cli.stderr
    cli("train", "day2.csv", "--resume", "old.keras", "--ignore", "hour")
    assert "Warning" not in cli.stderr


def test_a_resumed_model_is_announced_by_its_own_name(cli, files):
    cli("train", "train.csv.gz", "--model", "ffm", *QUICK)
    cli("train", "test.parquet", "--resume", "model.keras")
    assert "\nffm: 1,000 rows" in cli.stderr
