"""The commands `train` and `compare`."""

import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fm_keras.cli import common as c
from fm_keras.cli import recall
from fm_keras.cli.groups import Columns, NamedReading
from fm_keras.cli.training_options import SharedOptions, TrainOptions
from fm_keras.core.errors import InputError, require
from fm_keras.io.atomic import atomic, check_writable

if TYPE_CHECKING:
    from fm_keras.io.files import Files
    from fm_keras.model.base import Model
    from fm_keras.model.joined import Joined

Combine = Annotated[bool, Option("--combine/--no-combine", help="Add a field for columns that together act as an id.")]


def train(
    files: c.DataFiles,
    *,
    label: Annotated[str | None, Option(metavar="COL", help="The label column, or several as A,B.")] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="fm (the default), lr, ffm, deepfm, or any other model.")
    ] = None,
    valid: Annotated[
        str | None, Option(metavar="FILE", help="The validation set. By default some rows are held out.")
    ] = None,
    out: Annotated[Path, Option(metavar="FILE", help="Where to save the model.")] = Path("model.keras"),
    resume: Annotated[Path | None, Option(metavar="MODEL", help="Go on training this model, with any new ids.")] = None,
    task: c.Task = None,
    positive: c.Positive = None,
    weight: Annotated[str | None, Option(metavar="COL", help="A column of row weights.")] = None,
    impressions: Annotated[str | None, Option(metavar="COL", help="With this column, the label counts clicks.")] = None,
    columns: Columns,
    combine: Combine = True,
    given: TrainOptions,
    interactions: recall.Interactions,
    reading: NamedReading,
    as_json: c.Json = False,
) -> None:
    """Train a model and save it. A run that was killed goes on when the same command is given again."""
    data = reading.open(files, given.threads)
    valid_data = reading.open([valid], given.threads) if valid else None
    c.check_output(out, *data.paths)
    encoder_arguments, arguments = columns.encoder_arguments() | {"combine": combine}, given.arguments()
    from fm_keras import backend
    from fm_keras.cli import summaries
    from fm_keras.core.progress import logger, reporting
    from fm_keras.data.labelled_rows import LabelledRows
    from fm_keras.estimators.trainer import Trainer, automatic_encoder, rows_for_update
    from fm_keras.model.joined import members_of
    from fm_keras.model.keras_file import check_model_path
    from fm_keras.targets.target import Target
    from fm_keras.tuning.options import Options

    check_model_path(out)
    options, recommender = Options(**arguments), resume and recall.open_recommender(resume)
    if task == "recommend" or recommender:
        c.refuse_options("a recommender", label=label, model=model, valid=valid, positive=positive)
        c.refuse_options("a recommender", impressions=impressions, no_combine=not combine)
        c.refuse_options("a recommender", task=task != "recommend" and task, resume=not recommender and resume)
        check_writable(out)
        recommender = _train_recommender(recommender, data, given, weight, columns, interactions, reading)
        recommender.save(out)
        recall.print_summary(recommender, as_json, out=str(out))
        return

    c.refuse_options("this task. It is for --task recommend", **vars(interactions))
    c.refuse_options("a new model. It is for --resume", force=given.force and not resume)
    Target("binary" if task in (None, "classes") else str(task))  # refuses an unknown task before any work
    old = _model_to_resume(resume, model, task, given) if resume else None
    spec = members_of(old)[0].spec if old else backend.find_spec(model or "fm")
    work = out.with_name(f".{out.name}.work")
    trainer = Trainer(spec, options, backend.backend_for(spec, with_workers=True), work)
    is_chief, labels = trainer.backend.worker == 0, (c.labels(label, data), weight, impressions)
    if is_chief:
        check_writable(out)

    with reporting(is_chief), c.limit_threads(given.threads):
        if old:
            if columns != Columns() or options.model_options or not combine:
                logger.info("The model keeps its own columns and structure.")
            old.target.check_positive(positive)
            rows = rows_for_update(old, data, *labels, ignored=c.split(columns.ignore))
            trained = trainer.update(old, rows, valid_data and rows.for_validation(valid_data))
        else:
            rows, table_encoder = LabelledRows(data, *labels), automatic_encoder(options, **encoder_arguments)
            problem = trainer.profile(rows, table_encoder, task or (given.loss and "regression"), positive)
            trained = trainer.fit(problem, valid_data and rows.for_validation(valid_data))

    trained.model.save(out)
    trainer.backend.agree("saved")  # no worker leaves before the chief has written
    shutil.rmtree(work if is_chief else work / f"worker-{trainer.backend.worker}", ignore_errors=True)
    if is_chief:
        summaries.print_training(spec.name, trained, out, as_json)


def compare(
    files: c.DataFiles,
    *,
    label: c.Label = None,
    models: Annotated[
        str, Option(metavar="A,B", help="Model names, or 'all'. LR is always included.")
    ] = "fm,ffm,deepfm",
    plot: Annotated[Path | None, Option(metavar="FILE", help="Also draw the result, as .png, .svg or .pdf.")] = None,
    task: c.Task = None,
    positive: c.Positive = None,
    columns: Columns,
    combine: Combine = True,
    given: SharedOptions,
    reading: NamedReading,
    as_json: c.Json = False,
) -> None:
    """Train several models on one split, and say whether any beats logistic regression."""
    data = reading.open(files, given.threads)
    encoder_arguments, options = columns.encoder_arguments() | {"combine": combine}, given.arguments()
    if plot:
        require("matplotlib", "plot").use("Agg")
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"--plot must end in .png, .svg or .pdf, unlike {plot}.")
        check_writable(plot)
    from fm_keras import backend, comparison, plots
    from fm_keras.estimators.trainer import automatic_encoder
    from fm_keras.tuning.options import Options

    chosen = list(backend.all_specs()) if models == "all" else c.split(models)
    c.say(f"Training {', '.join(dict.fromkeys(['lr', *chosen]))}...")
    encoder = automatic_encoder(Options(**options), **encoder_arguments)
    table = comparison.compare(
        data, c.labels(label, data), chosen, task, encoder=encoder, verbose=False, positive=positive, **options
    )
    if as_json:
        c.print_result({"models": json.loads(table.reset_index().to_json(orient="records")), **table.attrs}, as_json)
    else:
        print(table.reset_index().to_string(index=False, float_format="{:.4f}".format))
        if table.attrs["positive"] is not None:
            print(f"Positive class: {table.attrs['positive']}")
        print(table.attrs["verdict"])
    if plot:
        with atomic(plot) as draft:
            plots.comparison(table).figure.savefig(draft)


def _train_recommender(
    old: Any,
    data: "Files",
    given: TrainOptions,
    weight: str | None,
    columns: Columns,
    interactions: recall.Interactions,
    reading: NamedReading,
) -> Any:
    """A new recommender, or `old` with more training. The options that it does not have are refused."""
    arguments, defaults = given.arguments(), TrainOptions().arguments()
    own = {name: arguments.pop(name) for name in ("time", "factors", "epochs", "threads")}
    own |= {"random_state": arguments.pop("seed"), "weight": weight, "ignore": c.split(columns.ignore) or None}
    is_given = {name: value != defaults[name] for name, value in arguments.items()}
    c.refuse_options("a recommender", **is_given, **vars(columns) | {"ignore": None})
    return recall.train_recommender(old, data, interactions, reading, **own)


def _model_to_resume(path: Path, name: str | None, task: str | None, given: TrainOptions) -> "Model | Joined":
    """The saved model, with the new rows' negative rate. Options that contradict it are refused."""
    from fm_keras import backend
    from fm_keras.model.joined import members_of

    model, arguments = backend.open_model(path, for_training=True), given.arguments()
    names = "time init_stddev members linear_share crosses blend loss implicit".split()
    of_new_models = {name: arguments[name] for name in names}
    of_new_models |= {"solver": given.solver == "gibbs", "no_crosses": given.no_crosses}
    c.refuse_options("--resume, which goes on with the settings that the model has", **of_new_models)

    asked = {"model": name and backend.find_spec(name).name, "factors": given.factors}
    asked["task"] = "binary" if task == "classes" else task  # each class has a binary model
    for member in members_of(model):
        saved = {"model": member.spec.name, "task": member.target.task, "factors": member.arguments.get("factors")}
        for option, value in saved.items():
            if asked[option] not in (None, value):
                raise InputError(f"--{option} {asked[option]} cannot be used with --resume: the model has {value}.")
        if given.negative_rate is not None:
            member.config = member.config.with_settings(negative_rate=given.negative_rate)
    return model
