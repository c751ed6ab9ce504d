"""Test loss and CPU time of our defaults, CatBoost's and LightGBM's, on every table of the suite.

python suite.py                      FM and both peers on all tables
python suite.py --learners fm ffm    only ours; the peers' results of an earlier run stay
python suite.py salaries coupon      only these tables
python suite.py --learners           no fit, only the report, in the Markdown of docs/benchmarks.md
"""

import argparse
import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from common import data_folder
from sklearn.metrics import log_loss, root_mean_squared_error

NAMES = {"fm": "FM", "ffm": "FFM", "catboost": "CatBoost", "lightgbm": "LightGBM"}
MOST_CATBOOST_SECONDS = 25 * 60
STOPPING_SHARE, PATIENCE, MOST_TREES = 0.15, 50, 5000  # LightGBM's


@dataclass(frozen=True)
class Table:
    """One line of suite.csv, with its rows. The labels stand apart from them."""

    train: pd.DataFrame
    test: pd.DataFrame
    train_labels: pd.Series
    test_labels: pd.Series
    is_regression: bool
    time: str | None
    categorical: list[str]

    @staticmethod
    def read(line: pd.Series) -> "Table":
        paths = (data_folder() / str(line.name) / f"{part}.csv.gz" for part in ("train", "test"))
        train, test = (pd.read_csv(path, low_memory=False).drop(columns=line["ignore"].split()) for path in paths)
        labels = train.pop(line["label"]), test.pop(line["label"])
        is_regression = line["task"] == "regression"
        return Table(train, test, *labels, is_regression, line["time"] or None, line["categorical"].split())

    @cached_property
    def for_trees(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The training and test rows with their categories marked, and a date as seconds, weekday and hour."""
        rows = pd.concat([self.train, self.test], ignore_index=True)
        if self.time and not pd.api.types.is_numeric_dtype(rows[self.time]):
            dates = pd.to_datetime(rows[self.time])
            rows[self.time] = (dates - dates.min()).dt.total_seconds()
            rows[f"{self.time}_weekday"] = dates.dt.weekday.astype("category")
            rows[f"{self.time}_hour"] = dates.dt.hour.astype("category")
        for name in {*self.categorical, *rows.select_dtypes(exclude="number")}:
            rows[name] = pd.Categorical(pd.factorize(rows[name], use_na_sentinel=False)[0])
        return rows[: len(self.train)], rows[len(self.train) :]

    def loss(self, model: Any, rows: pd.DataFrame) -> float:
        """RMSE or log loss. `rows` are the test rows in the form that the model takes."""
        if self.is_regression:
            return root_mean_squared_error(self.test_labels, model.predict(rows))
        return log_loss(self.test_labels, model.predict_proba(rows), labels=model.classes_)


def fit_ours(name: str, table: Table, rows: pd.DataFrame) -> Any:
    import fm_keras as fk

    kind = fk.FMRegressor if table.is_regression else fk.FMClassifier
    return kind(name, time=table.time, threads=1, random_state=0).fit(rows, table.train_labels)


class Deadline:
    """A callback that stops CatBoost when its CPU time is up."""

    def __init__(self) -> None:
        self._end, self.is_missed = time.process_time() + MOST_CATBOOST_SECONDS, False

    def after_iteration(self, _: object) -> bool:
        self.is_missed = time.process_time() > self._end
        return not self.is_missed


def fit_catboost(table: Table, rows: pd.DataFrame) -> Any:
    """None if it did not finish."""
    import catboost

    kind = catboost.CatBoostRegressor if table.is_regression else catboost.CatBoostClassifier
    model, deadline = kind(thread_count=1, random_seed=0, verbose=False, allow_writing_files=False), Deadline()
    model.fit(rows, table.train_labels, cat_features=list(rows.select_dtypes("category")), callbacks=[deadline])
    return None if deadline.is_missed else model


def fit_lightgbm(table: Table, rows: pd.DataFrame) -> Any:
    """The newest rows, or else random ones, choose the number of trees. Then it is fitted on all."""
    import lightgbm

    kind = lightgbm.LGBMRegressor if table.is_regression else lightgbm.LGBMClassifier
    new_model = partial(kind, learning_rate=0.05, colsample_bytree=0.7, n_jobs=1, random_state=0, verbose=-1)
    order = np.random.default_rng(0).permutation(len(rows))
    if table.time:
        order = np.argsort(rows[table.time].to_numpy(), kind="stable")
    cut = round(len(rows) * (1 - STOPPING_SHARE))
    kept, held_out = ((rows.iloc[part], table.train_labels.iloc[part]) for part in (order[:cut], order[cut:]))
    stopper = lightgbm.early_stopping(PATIENCE, verbose=False)
    trial = new_model(n_estimators=MOST_TREES).fit(*kept, eval_set=[held_out], callbacks=[stopper])
    return new_model(n_estimators=trial.best_iteration_).fit(rows, table.train_labels)


PEERS: dict[str, Callable[[Table, pd.DataFrame], Any]] = {"catboost": fit_catboost, "lightgbm": fit_lightgbm}


def measure(table: Table, learner: str) -> dict[str, float]:
    """Only the fit is timed. The loss is NaN if that did not finish."""
    fit = PEERS.get(learner, partial(fit_ours, learner))
    train, test = table.for_trees if learner in PEERS else (table.train, table.test)
    started = time.process_time()
    model = fit(table, train)
    seconds = time.process_time() - started
    return {"loss": math.nan if model is None else table.loss(model, test), "cpu_seconds": round(seconds, 2)}


def read_results(path: Path) -> pd.DataFrame:
    return pd.read_csv(path) if path.exists() else pd.DataFrame(columns=["table", "learner", "loss", "cpu_seconds"])


def record(path: Path, result: dict[str, object]) -> None:
    """Add a result to the file, in place of any for the same table and learner."""
    results = pd.DataFrame([*read_results(path).to_dict("records"), result])
    results = results.drop_duplicates(["table", "learner"], keep="last").sort_values(["table", "learner"])
    results.to_csv(path, index=False)


def by_table(losses: pd.DataFrame, seconds: pd.DataFrame) -> list[dict[str, str]]:
    """Each learner's loss, the lowest in bold, and in brackets its CPU seconds."""

    def cell(table: str, learner: str) -> str:
        loss, spent = losses.loc[table, learner], seconds.loc[table, learner]
        if math.isnan(loss):
            return "" if math.isnan(spent) else "Not finished"
        text = f"{loss:#.5g}" if loss < 1e4 else f"{loss:.0f}"
        text = f"**{text}**" if loss == losses.loc[table].min() else text
        return text if math.isnan(spent) else f"{text} ({spent:.1f})"

    return [{"Table": table} | {learner: cell(table, learner) for learner in losses} for table in losses.index]


def beside_catboost(losses: pd.DataFrame, seconds: pd.DataFrame) -> list[dict[str, str]]:
    """A line for each other learner, over the tables that both finished."""
    lines = []
    for learner in losses.columns.drop("CatBoost") if "CatBoost" in losses else []:
        ratios = (losses[learner] / losses["CatBoost"]).dropna()
        if ratios.empty:
            continue
        timed = seconds.loc[ratios.index, [learner, "CatBoost"]].dropna()
        own, theirs = timed.sum()
        lines.append(
            {
                "Beside CatBoost": learner,
                "Loss over its, geometric mean": f"{geometric_mean(ratios):.3f}",
                "Tables won": f"{(ratios < 1).sum()} of {len(ratios)}",
                "The worst": f"{ratios.max():.3f}, {ratios.idxmax()}",
                "Share of its CPU time": f"{own / theirs:.1%}" if theirs else "",
            }
        )
    return lines


def report(results: pd.DataFrame) -> None:
    learners = [learner for learner in NAMES if learner in set(results["learner"])]
    losses, seconds = (
        results.pivot(index="table", columns="learner", values=figure)[learners].rename(columns=NAMES)
        for figure in ("loss", "cpu_seconds")
    )
    for lines in filter(None, [by_table(losses, seconds), beside_catboost(losses, seconds)]):
        header, *body = (f"| {' | '.join(cells)} |" for cells in [lines[0], *(line.values() for line in lines)])
        print(header, "|---" * len(lines[0]) + "|", *body, "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", help="by default, all")
    parser.add_argument("--learners", nargs="*", choices=NAMES, default=["fm", *PEERS])
    default_results = Path(__file__).with_name("suite_results.csv")
    parser.add_argument("--results", type=Path, default=default_results, help="the CSV file that gathers them")
    args = parser.parse_args()

    if args.learners:
        suite = pd.read_csv(data_folder() / "suite.csv", index_col="name", dtype=str, keep_default_na=False)
        if unknown := [name for name in args.tables if name not in suite.index]:
            parser.error(f"no table {unknown[0]}. There are: {', '.join(suite.index)}")
        for learner in args.learners:  # now, so that no fit is charged for an import
            import_module(learner if learner in PEERS else "fm_keras.estimators")
        for name in args.tables or suite.index:
            table = Table.read(suite.loc[name])
            for learner in args.learners:
                result = {"table": name, "learner": learner, **measure(table, learner)}
                print(result, file=sys.stderr, flush=True)
                record(args.results, result)
    report(read_results(args.results))


if __name__ == "__main__":
    main()
