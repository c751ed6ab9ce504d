"""The commands `evaluate`, `inspect` and `explain`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from fm_keras.cli import common as c
from fm_keras.cli import recall
from fm_keras.cli.groups import NamedReading


def evaluate(
    model: c.ModelFile,
    files: c.DataFiles,
    *,
    label: Annotated[
        str | None, Option(metavar="COL", help="By default the one that the model was trained on.")
    ] = None,
    group: Annotated[str | None, Option(metavar="COL", help="Adds the AUC within each user, or other group.")] = None,
    by: Annotated[str, Option(metavar="A,B", help="Adds a line for each value of these columns.")] = "",
    baseline: Annotated[
        Path | None, Option(metavar="MODEL", help="Compare with this model. Exit with 1 if MODEL is clearly worse.")
    ] = None,
    k: c.ListLength = None,
    history: Annotated[str | None, Option(metavar="FILE", help="For a recommender: events after its training.")] = None,
    keep_seen: c.KeepSeen = False,
    reading: NamedReading,
    threads: c.Threads = None,
    as_json: c.Json = False,
) -> None:
    """Print log loss and AUC, or RMSE, beside a constant's. Weights count if the model was trained with them."""
    data = reading.open(files, threads)
    if recommender := recall.open_recommender(model):
        c.refuse_options("a recommender", label=label, group=group, by=by, baseline=baseline)
        recommender.threads = threads
        report = recommender.evaluate(data, k or 10, history and reading.open([history]), keep_seen=keep_seen)
        c.print_result(report.to_dict("index"), as_json)
        return
    c.refuse_options("a model that is no recommender", k=k, history=history, keep_seen=keep_seen)
    loaded = c.open_model(model)
    from fm_keras import evaluation

    with c.limit_threads(threads):
        table = evaluation.evaluate(loaded, data, c.labels(label, data), group, c.split(by), baseline=baseline)
    c.say_positive_class(loaded)
    if not loaded.target.is_multi_label:
        c.print_result(_figures(table, loaded.target.positive, bool(by)), as_json)
        if by and not as_json:
            print()
            c.print_table(table[1:].reset_index())
    elif as_json:
        each = {one.label: _figures(table.loc[one.label], one.positive, bool(by)) for one in loaded.target.each}
        c.print_result({"labels": each}, as_json)
    else:
        c.print_table(table.reset_index())
    if baseline and table[table.index.get_level_values("slice") == evaluation.WHOLE]["clearly_worse"].any():
        c.say(f"{model} is clearly worse than {baseline}.")
        raise Exit(1)


def _figures(table: Any, positive: str | None, with_slices: bool) -> dict[str, Any]:
    """One label's metrics as plain data, from its rows of what `fk.evaluate` returned."""
    from fm_keras.targets.labels import yes_or_no

    (result,) = table[:1].to_dict("records")
    if positive is not None and not yes_or_no(positive):  # 1 and yes go without saying
        result["positive"] = positive
    return (result | {"slices": c.records(table[1:].reset_index())}) if with_slices else result


def inspect(model: c.ModelFile, as_json: c.Json = False) -> None:
    """Print a model's settings, and each column's role and importance."""
    if recommender := recall.open_recommender(model):
        recall.print_summary(recommender, as_json)
        return
    from fm_keras.cli.inspection import print_model

    print_model(c.open_model(model), as_json)


def explain(
    model: c.ModelFile,
    files: c.DataFiles,
    *,
    out: c.OutFile = None,
    pairs: Annotated[bool, Option("--pairs", help="Give each pair of columns a part of its own.")] = False,
    keep: c.Keep = "",
    reading: NamedReading,
    threads: c.Threads = None,
) -> None:
    """Write a CSV file with each column's part of each row's score. The parts sum to the logit, or the value."""
    data = reading.open(files, threads)
    c.check_output(out, model, *data.paths)
    loaded = c.open_model(model)
    from fm_keras.cli import scores

    c.say_positive_class(loaded)
    with c.limit_threads(threads), c.output(out) as file:
        file.writelines(scores.explanation_parts(loaded, data, c.split(keep), pairs))
