"""Writes a SavedModel for TF Serving, and checks it before it appears."""

import json
import keyword
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Protocol

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from fm_keras.core.errors import InputError
from fm_keras.core.warnings import warn
from fm_keras.features.encoders.history import History
from fm_keras.features.parsing.lists import broken_by_splitting
from fm_keras.features.parsing.values import MAX_EXACT
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.atomic import PathLike, atomic, local_path
from fm_keras.io.inputs import as_table
from fm_keras.layers.base import Tensor
from fm_keras.serving import warmup
from fm_keras.serving.checks import with_checked_shapes
from fm_keras.serving.precision import in_float32
from fm_keras.serving.sparse_graph import SparseGraph
from fm_keras.serving.table_graph import TableGraph

TOLERANCE = 1e-5  # float32 sums in another order differ by less than this
EMPTY_EXAMPLE = b""  # a tf.Example in which every value is missing

Columns = dict[str, list[Any]]  # the values of some rows, by column


class Graph(Protocol):
    """The specs of a signature's raw columns, and the tables and variables that it reads."""

    inputs: dict[str, Any]
    resources: list[Any]


@dataclass(frozen=True)
class Query:
    """The signature `query`, from the entries of the user's fields to the vector that items are searched with."""

    fields: Sequence[int]
    vector: Callable[[dict[str, Tensor]], Tensor]


def export(model: keras.Model, path: PathLike, query: Query | None = None) -> None:
    """Write the model as a SavedModel, if that scores made-up rows as the model does.

    `model` has an `encoder`, a `target`, and a `serve` method from entries to `(rows, outputs)` predictions.
    """
    model = in_float32(model)
    encoder, classes, labels = model.encoder, list(model.class_names), model.target.names
    graph = TableGraph(encoder) if isinstance(encoder, TableEncoder) else SparseGraph(encoder)
    columns, rows = graph.probe()
    notes: dict[str, Any] = {}
    if classes:
        notes["classes"] = {"classes": classes, "positive": classes[1]} if len(classes) == 2 else {"classes": classes}
    if labels:
        notes["labels"] = {one.label: {"task": one.task, "positive": one.positive} for one in model.target.each}

    def check(served: dict[str, Tensor]) -> None:
        scores = np.column_stack([served[name] for name in labels or ["prediction"]])
        if (is_wrong := _differs(scores, model.predict(rows, verbose=0))).any():
            where = _culprits(model, graph, columns, is_wrong) if isinstance(graph, TableGraph) else ""
            raise InputError(f"The export's scores differ from the model's{where}, so nothing was written.")

    write_checked(path, lambda: _archive(model, graph, input_names(graph.inputs), query), graph, columns, check, notes)
    for column in encoder.columns_ if isinstance(encoder, TableEncoder) else []:
        if isinstance(column, History):
            _name_ids_that_no_request_carries(column)


def write_checked(
    path: PathLike,
    make_archive: Callable[[], Any],
    graph: Graph,
    columns: Columns,
    check: Callable[[dict[str, Tensor]], None],
    notes: dict[str, Any],
) -> None:
    """Write the archive if `check` accepts its answer to the made-up `columns`. Each note becomes a JSON file."""
    target, names = local_path(path), input_names(graph.inputs)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(
            f"{target} exists, and may be in service. Export to a new version, such as {next_version(target.parent)}"
        )
    inputs = {names[column]: tensor for column, tensor in _tensors(graph, columns).items()}
    instance = {names[column]: _in_json(values[0]) for column, values in columns.items()}
    request = {"signature_name": "serving_default", "instances": [instance]}

    with atomic(target) as draft:
        extras = draft / "assets.extra"
        try:
            _write(make_archive(), draft)
            with tf.device("/CPU:0"):  # a GPU may multiply in TF32, which is off by a thousandth
                loaded = tf.saved_model.load(str(draft))  # which owns the variables of its signatures
                check(loaded.signatures["serving_default"](**inputs))
                logs = [_warmup_log(name, call, inputs) for name, call in loaded.signatures.items()]
            extras.mkdir()
            warmup.write(extras, logs)
        except tf.errors.ResourceExhaustedError as error:
            raise OSError(f"The disk is full: no room to write {target}. Existing files are unchanged") from error
        except tf.errors.InvalidArgumentError as error:
            refusal = re.search(r"assertion failed: \[(.*)\]", error.message)
            reason = refusal[1] if refusal else error.message
            raise InputError(
                f"The export refuses rows that the model scores, so nothing was written: {reason}"
            ) from error
        for name, content in {"example_request": request, "input_names": names, **notes}.items():
            (extras / f"{name}.json").write_text(json.dumps(content, indent=1, ensure_ascii=False), "utf-8")


def next_version(folder: PathLike) -> Path:
    """The next numbered folder, which TF Serving will prefer to the ones before."""
    base = local_path(folder)
    versions = [int(child.name) for child in base.glob("*") if re.fullmatch(r"[0-9]+", child.name)]
    return base / str(max(versions, default=0) + 1)


def input_names(columns: Iterable[str]) -> dict[str, str]:
    """Each column's name in a request. Tensors need ASCII words: `User ID` is `User_ID`, and `价格` is `column_3`."""
    names: dict[str, str] = {}
    for position, column in enumerate(columns):
        name = re.sub(r"[^A-Za-z0-9_]+", "_", column).strip("_")
        if not name or name[0].isdigit():
            name = f"column_{name or position}"
        while keyword.iskeyword(name) or name == "self" or name.lower() in map(str.lower, names.values()):
            name += "_"
        names[column] = name
    return names


def _archive(model: keras.Model, graph: TableGraph | SparseGraph, names: dict[str, str], query: Query | None) -> Any:
    """The export archive, with the model's weights and all its signatures."""
    archive = keras.export.ExportArchive()  # it finds the weights; told to track them too, Keras 3.9 stores them twice
    classes, labels = list(model.class_names), model.target.names

    # Each is traced and saved once, however many signatures call it.
    score_columns = tf.function(
        lambda *columns: model.serve(graph.entries(dict(zip(graph.inputs, columns, strict=True)))),
        list(graph.inputs.values()),
        autograph=False,
    )

    def score(raw: dict[str, Tensor]) -> Tensor:
        return score_columns(*(raw[column] for column in graph.inputs))

    examples = [tf.TensorSpec([None], tf.string, name="inputs")]
    score_examples = tf.function(lambda inputs: score(graph.parse_examples(inputs)), examples, autograph=False)

    def predict(raw: dict[str, Tensor]) -> dict[str, Tensor]:
        predictions = score(raw)
        if labels:
            return {label: predictions[:, position] for position, label in enumerate(labels)}
        return {"prediction": predictions[:, 0] if predictions.shape[1] == 1 else predictions}

    def regress(position: int) -> Callable[[Tensor], dict[str, Tensor]]:
        return lambda inputs: {"outputs": tf.cast(score_examples(inputs)[:, position, None], tf.float32)}

    add_signature(archive, "serving_default", graph, names, predict)
    for position, word in enumerate(input_names(labels).values()):
        archive.add_endpoint(f"regress_{word}", regress(position), examples)
    if len(classes) <= 2 and not labels:
        archive.add_endpoint("regress", regress(0), examples)
    if classes:
        archive.add_endpoint("classify", lambda inputs: _classify(score_examples(inputs), classes), examples)
    if query:
        part = TableGraph(model.encoder, query.fields)
        add_signature(archive, "query", part, names, lambda raw: {"query": query.vector(part.entries(raw))})
    return archive


def add_signature(archive: Any, name: str, graph: Graph, names: dict[str, str], function: Callable[..., Any]) -> None:
    """Add an endpoint that checks the shapes of the graph's inputs, and calls `function` on them by column."""
    specs = {names[column]: tf.TensorSpec.from_spec(spec, names[column]) for column, spec in graph.inputs.items()}
    for resource in graph.resources:
        archive.track(resource)

    def endpoint(raw: dict[str, Tensor]) -> Any:
        return function(with_checked_shapes({column: raw[names[column]] for column in graph.inputs}, graph.inputs))

    archive.add_endpoint(name, endpoint, [specs])


def _classify(probabilities: Tensor, classes: Sequence[str]) -> dict[str, Tensor]:
    scores = tf.concat([1 - probabilities, probabilities], 1) if probabilities.shape[1] == 1 else probabilities
    return {"classes": tf.broadcast_to(tf.constant(classes), tf.shape(scores)), "scores": scores}


def _write(archive: Any, folder: Path) -> None:
    logger, level = tf.get_logger(), tf.get_logger().level
    logger.setLevel(max(level, logging.WARNING))  # or it announces the hidden folder
    try:
        archive.write_out(str(folder), verbose=False)
    finally:
        logger.setLevel(level)
    _name_methods(folder)


def _name_methods(folder: Path) -> None:
    """Give the signatures the method names that TF Serving's APIs may ask for, which TensorFlow 2 cannot set."""
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    for name, signature in saved.meta_graphs[0].signature_def.items():
        if api := _example_api(name):
            signature.method_name = f"tensorflow/serving/{api}"
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # optional, and of the file as it was


def _example_api(signature: str) -> str | None:
    """`classify` or `regress` for a signature that takes tf.Examples, and otherwise None."""
    return next((api for api in ("classify", "regress") if signature.startswith(api)), None)


def _warmup_log(name: str, signature: Any, inputs: dict[str, Tensor]) -> bytes:
    """A warm-up request of one row, which any batch size allows. It is tried, since a failure stops TF Serving."""
    if api := _example_api(name):
        signature(inputs=tf.constant([EMPTY_EXAMPLE]))
        return warmup.example_log(api, name, EMPTY_EXAMPLE)
    _, wanted = signature.structured_input_signature
    row = {input_name: inputs[input_name][:1] for input_name in wanted}
    signature(**row)
    return warmup.predict_log(name, row)


def _differs(served: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For each row, whether any of its scores is off."""
    return ~(np.abs(served - expected) <= TOLERANCE * max(np.abs(expected).max(), 1)).all(axis=1)


def _culprits(model: keras.Model, graph: TableGraph, columns: Columns, is_wrong: np.ndarray) -> str:
    """In words, the values of the first wrong row that alone make a right row wrong. It is empty if none does."""
    wrong, right = is_wrong.argmax(), is_wrong.argmin()
    trials = {name: [values[wrong if name == one else right] for one in columns] for name, values in columns.items()}
    served = tf.function(lambda: model.serve(graph.entries(_tensors(graph, trials))), autograph=False)()
    is_culprit = _differs(served.numpy(), model.predict(as_table(trials), verbose=0)) & ~is_wrong[right]
    found = [f"column {name!r} holds {columns[name][wrong]!r:.80}" for name in compress(columns, is_culprit)]
    return f" where {' or '.join(found)}" if found else ""


def _tensors(graph: Graph, columns: Columns) -> dict[str, Tensor]:
    return {column: tf.constant(values, graph.inputs[column].dtype) for column, values in columns.items()}


def _name_ids_that_no_request_carries(column: History) -> None:
    broken = broken_by_splitting(pa.array(column.vocabulary.tokens, pa.string()), column.separators, column.keeps_marks)
    if len(broken):
        warn(
            f"A request gives the history {column.name!r} as text, in which {len(broken):,} known ids would be cut "
            f"apart, such as {broken[0].as_py()!r}. They count as unknown. Fit anew with `list_separators` for it."
        )


def _in_json(value: Any) -> Any:
    """The value for the example request. A long id is an int, since TF Serving rounds one that ends in `.0`."""
    return int(value) if isinstance(value, float) and 1e15 <= abs(value) < MAX_EXACT and value.is_integer() else value
