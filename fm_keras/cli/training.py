"""`train` and `compare`."""

import json
import shutil
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fm_keras.cli import common as c
from fm_keras.cli import recall
from fm_keras.cli.groups import Columns, NamedReading
from fm_keras.core.errors import InputError, require
from fm_keras.io.atomic import atomic, check_writable

Factors = Annotated[int | None, Option(metavar="K", help="The length of the vectors.")]
Time = Annotated[
    str | None, Option(metavar="COL", help="Judge by the newest rows. By default a date in whose order the rows are.")
]
NoTime = Annotated[bool, Option("--no-time", help="Judge by random rows, whatever their order.")]
Combine = Annotated[bool, Option("--combine/--no-combine", help="Add a field for columns that together act as an id.")]
Epochs = Annotated[int | None, Option(metavar="N", help="Train exactly this long. By default held-out rows decide.")]


def train(
    files: c.DataFiles,
    *,
    label: Annotated[str | None, Option(metavar="COL", help="The label column, or several as A,B.")] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="fm (the default), lr, ffm, deepfm, or any other model.")
    ] = None,
    valid: Annotated[str | None, Option(metavar="FILE", help="Rows to judge by. By default some are held out.")] = None,
    out: Annotated[Path, Option(metavar="FILE", help="Where to save the model.")] = Path("model.keras"),
    resume: Annotated[Path | None, Option(metavar="MODEL", help="Go on training this model, with any new ids.")] = None,
    force: Annotated[bool, Option("--force", help="With --resume: learn rows that look impossible, too.")] = False,
    task: c.Task = None,
    positive: c.Positive = None,
    time: Time = None,
    no_time: NoTime = False,
    columns: Columns,
    weight: Annotated[str | None, Option(metavar="COL", help="A column of row weights.")] = None,
    impressions: Annotated[str | None, Option(metavar="COL", help="With this column, the label counts clicks.")] = None,
    negative_rate: Annotated[float | None, Option(help="The share of the negatives that the file kept.")] = None,
    solver: Annotated[str, Option(metavar="auto|adagrad|gibbs", help="For lr, fm and ffm.")] = "auto",
    implicit: Annotated[
        str, Option(metavar="USER,ITEM", help="Add what each user rated, and who rated each item.")
    ] = "",
    factors: Factors = None,
    epochs: Epochs = None,
    l2: Annotated[
        str | None,
        Option(metavar="X", help="This penalty: a number, or JSON as printed. By default held-out rows decide."),
    ] = None,
    learning_rate: Annotated[float | None, Option(metavar="X", help="The size of the first steps.")] = None,
    init_stddev: Annotated[float | None, Option(metavar="X", help="The spread of the vectors at the start.")] = None,
    members: Annotated[int | None, Option(metavar="N", help="How many models share the factors.")] = None,
    linear_share: Annotated[float | None, Option(metavar="X", help="1 leaves the vectors out; 0 keeps them.")] = None,
    crosses: Annotated[
        str | None,
        Option(metavar="auto|A*B,...", help="Columns to cross, or JSON as printed. By default they are found."),
    ] = None,
    no_crosses: Annotated[bool, Option("--no-crosses", help="Take no crosses.")] = False,
    blend: Annotated[str, Option(metavar="JSON", help="How the score's parts are put together, as printed.")] = "{}",
    loss: Annotated[str | None, Option(metavar="squared_error|poisson", help="For a regression.")] = None,
    batch_size: Annotated[int | None, Option(help="For models that train in TensorFlow.")] = None,
    monitor: Annotated[str, Option(metavar="loss|auc", help="What held-out rows judge by.")] = "loss",
    model_options: Annotated[str, Option(metavar="JSON", help='The builder\'s own, such as {"hidden": [64]}.')] = "{}",
    combine: Combine = True,
    interactions: recall.Interactions,
    reading: NamedReading,
    threads: c.Threads = None,
    seed: c.Seed = 0,
    as_json: c.Json = False,
) -> None:
    """Train a model and save it. A run that was killed goes on when the same command is given again."""
    data = reading.open(files, threads)
    held_out = reading.open([valid], threads) if valid else None
    c.check_output(out, *data.paths)
    encoder_arguments = columns.encoder_arguments() | {"combine": combine}
    own_options = _json_object("--model-options", model_options)
    from fm_keras import backend
    from fm_keras.cli import summaries
    from fm_keras.core.progress import logger, reporting
    from fm_keras.data.labelled_rows import LabelledRows
    from fm_keras.estimators.trainer import Trainer, automatic_encoder, rows_for_update
    from fm_keras.model.keras_file import check_model_path
    from fm_keras.targets.target import Target
    from fm_keras.tuning.options import Options

    check_model_path(out)
    options = Options(
        factors=factors,
        epochs=epochs,
        l2=_number_or_text(l2),
        learning_rate=learning_rate,
        init_stddev=init_stddev,
        members=members,
        linear_share=linear_share,
        crosses=_crosses(crosses, no_crosses),
        blend=_json_object("--blend", blend),
        loss=loss,
        solver=solver,
        implicit=c.split(implicit) or None,
        time=_time(time, no_time),
        batch_size=batch_size,
        monitor=monitor,
        negative_rate=1.0 if negative_rate is None else negative_rate,
        model_options=own_options,
        force=force,
        seed=seed,
        threads=threads,
    )
    recommender = resume and recall.open_recommender(resume)
    if task == "recommend" or recommender:
        others: dict[str, Any] = {
            "label": label,
            "model": model,
            "valid": valid,
            "positive": positive,
            "impressions": impressions,
            "no_combine": not combine,
        }
        others |= {"task": task != "recommend" and task, "resume": None if recommender else resume}
        settings: dict[str, Any] = {"time": options.time, "factors": factors, "epochs": epochs, "threads": threads}
        usual = Options(**settings, seed=seed, blend={}, model_options={})
        others |= {name: value != getattr(usual, name) for name, value in vars(options).items()}
        c.refuse_options("a recommender", **others, **vars(columns) | {"ignore": None})
        check_writable(out)
        settings |= {"weight": weight, "ignore": c.split(columns.ignore) or None}
        recommender = recall.train_recommender(recommender, data, interactions, reading, random_state=seed, **settings)
        recommender.save(out)
        recall.print_summary(recommender, as_json, out=str(out))
        return
    c.refuse_options("this task. It is for --task recommend", **vars(interactions))
    Target("binary" if task in (None, "classes") else str(task))  # refuses an unknown task before any work
    old = backend.open_model(resume, for_training=True) if resume else None
    if old:
        _refuse_options_of_new_models(options)
        for member in backend.members(old):
            _prepare_to_resume(member, model and backend.find_spec(model).name, task, factors, negative_rate)
    else:
        c.refuse_options("a new model. It is for --resume", force=force)
    spec = backend.members(old)[0].spec if old else backend.find_spec(model or "fm")
    work = out.with_name(f".{out.name}.work")
    trainer = Trainer(spec, options, backend.backend_for(spec, with_workers=True), work)
    is_chief, labels = trainer.backend.worker == 0, (c.labels(label, data), weight, impressions)
    if is_chief:
        check_writable(out)

    with reporting(is_chief), c.limit_threads(threads):
        if old:
            if columns != Columns() or own_options or not combine:
                logger.info("The model keeps its own columns and structure.")
            old.target.check_positive(positive)
            rows = rows_for_update(old, data, *labels, ignored=c.split(columns.ignore))
            trained = trainer.update(old, rows, held_out and rows.for_validation(held_out))
        else:
            rows, table_encoder = LabelledRows(data, *labels), automatic_encoder(options, **encoder_arguments)
            problem = trainer.profile(rows, table_encoder, task or (loss and "regression"), positive)
            trained = trainer.fit(problem, held_out and rows.for_validation(held_out))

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
    time: Time = None,
    no_time: NoTime = False,
    columns: Columns,
    combine: Combine = True,
    factors: Factors = None,
    epochs: Epochs = None,
    reading: NamedReading,
    threads: c.Threads = None,
    seed: c.Seed = 0,
    as_json: c.Json = False,
) -> None:
    """Train several models on one split, and say whether any beats logistic regression."""
    data = reading.open(files, threads)
    encoder_arguments = columns.encoder_arguments() | {"combine": combine}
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
    options: dict[str, Any] = {"factors": factors, "epochs": epochs, "threads": threads, "seed": seed}
    options["time"] = _time(time, no_time)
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


def _time(column: str | None, no_time: bool) -> str | bool | None:
    if column and no_time:
        raise InputError("--time and --no-time cannot both be given.")
    return False if no_time else column


def _crosses(text: str | None, no_crosses: bool) -> Any:
    if text and no_crosses:
        raise InputError("--crosses and --no-crosses cannot both be given.")
    if text is None or text == "auto":
        return False if no_crosses else text
    try:
        return (
            json.loads(text)
            if text.startswith("[")
            else [[name.strip() for name in one.split("*")] for one in c.split(text)]
        )
    except ValueError:
        raise InputError(f'--crosses takes auto, A*B,C*D, or JSON such as [["A", "B"]], not {text}') from None


def _number_or_text(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _json_object(option: str, text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text).items())
    except (ValueError, AttributeError):
        raise InputError(f'{option} must be a JSON object, such as {{"name": [64]}}, not {text}') from None


def _refuse_options_of_new_models(options: Any) -> None:
    names = "time init_stddev members linear_share crosses blend loss implicit".split()
    given = {name: getattr(options, name) for name in names} | {"solver": options.solver == "gibbs"}
    given["no_crosses"] = options.crosses is False
    c.refuse_options("--resume, which goes on with the settings that the model has", **given)


def _prepare_to_resume(
    model: Any, name: str | None, task: str | None, factors: int | None, negative_rate: float | None
) -> None:
    """Refuse options that contradict the model, and give it the new rows' negative rate."""
    task = "binary" if task == "classes" else task  # each class has a binary model
    fixed: dict[str, Any] = {"model": (name, model.spec.name), "task": (task, model.settings.target.task)}
    fixed["factors"] = (factors, model.arguments.get("factors"))
    for option, (given, saved) in fixed.items():
        if given not in (None, saved):
            raise InputError(f"--{option} {given} cannot be used with --resume: the model has {saved}.")
    if negative_rate is not None:
        model.config = model.config.with_settings(negative_rate=negative_rate)
