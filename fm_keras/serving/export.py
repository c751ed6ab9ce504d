"""Writes a SavedModel for TF Serving, and checks it before it appears."""

import json
import keyword
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from fm_keras.core.errors import InputError
from fm_keras.core.warnings import warn
from fm_keras.features.encoders.history import History
from fm_keras.features.parsing.lists import broken_by_splitting
from fm_keras.features.parsing.values import MAX_EXACT
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.atomic import PathLike, atomic, local_path
from fm_keras.io.inputs import as_table
from fm_keras.layers.base import Tensor
from fm_keras.serving import saved_model, warmup
from fm_keras.serving.checks import with_checked_shapes
from fm_keras.serving.precision import in_float32
from fm_keras.serving.rank_graph import Catalogue, CatalogueGraph, Columns, RankGraph
from fm_keras.serving.sides import item_fields_of
from fm_keras.serving.sparse_graph import SparseGraph
from fm_keras.serving.table_graph import TableGraph

TOLERANCE = 1e-5  # float32 sums in another order differ by less than this


class Graph(Protocol):
    """The specs of a signature's raw columns, and the tables and variables that it reads."""

    resources: list[Any]

    @property
    def inputs(self) -> dict[str, Any]: ...


class Trial(NamedTuple):
    """Made-up requests for a signature, and a function that raises an error if their answer is wrong."""

    columns: Columns
    check: Callable[[dict[str, np.ndarray]], None]


def export(
    model: keras.Model,
    path: PathLike,
    item_columns: Sequence[str] | None = None,
    query: Callable[[dict[str, Tensor]], Tensor] | None = None,
    catalogue: Catalogue | None = None,
) -> None:
    """Write the model as a SavedModel, if that scores made-up rows as the model does.

    Args:
        model: It has an `encoder`, a `target`, and a `serve` method from entries to `(rows, outputs)` predictions.
        path: A local folder that is new or empty.
        item_columns: The columns that differ between a request's candidates. They add the signature `rank`.
        query: From the entries of the other columns to the output of the signature `query`.
        catalogue: The items that `rank` takes by their ids, in place of their columns.
    """
    item_fields = None if item_columns is None else item_fields_of(model.encoder, item_columns)
    model = in_float32(model)
    encoder, classes, labels = model.encoder, list(model.class_names), model.target.names
    graph = TableGraph(encoder) if isinstance(encoder, TableEncoder) else SparseGraph(encoder)
    columns, rows = graph.probe()
    notes: dict[str, Any] = {}
    if classes:
        notes["classes"] = {"classes": classes, "positive": classes[1]} if len(classes) == 2 else {"classes": classes}
    if labels:
        notes["labels"] = {one.label: {"task": one.task, "positive": one.positive} for one in model.target.each}

    def wrong_rows(served: dict[str, np.ndarray], expected: np.ndarray) -> np.ndarray:
        outputs = [served[name].reshape(len(expected), -1) for name in labels or ["prediction"]]
        return _differs(np.hstack(outputs), expected)

    def check(served: dict[str, np.ndarray]) -> None:
        if (is_wrong := wrong_rows(served, model.predict(rows, verbose=0))).any():
            where = _culprits(model, graph, columns, is_wrong) if isinstance(graph, TableGraph) else ""
            raise InputError(f"The export's scores differ from the model's{where}, so nothing was written.")

    def check_ranking(repeated: Columns, expected: np.ndarray, served: dict[str, np.ndarray]) -> None:
        if (is_wrong := wrong_rows(served, expected)).any():
            row = {name: values[is_wrong.argmax()] for name, values in repeated.items()}
            raise InputError(f"The signature 'rank' differs from the model for {row!r:.500}, so nothing was written.")

    more: dict[str, tuple[Graph, Callable[..., Any]]] = {}
    ranking = None
    if item_fields and isinstance(graph, TableGraph):
        rank = (
            CatalogueGraph(model, graph, item_fields, catalogue) if catalogue else RankGraph(model, graph, item_fields)
        )
        more["rank"] = rank, lambda raw: _outputs(rank(raw), labels)
        requests, repeated, expected = rank.probe()
        ranking = Trial(requests, partial(check_ranking, repeated, expected))
        if query:
            more["query"] = rank.context, lambda raw: {"query": query(rank.context.entries(raw))}
    write_checked(path, lambda: _archive(model, graph, more), graph, columns, check, notes, ranking)
    for column in encoder.columns_ if isinstance(encoder, TableEncoder) else []:
        if isinstance(column, History):
            _name_ids_that_no_request_carries(column)


def write_checked(
    path: PathLike,
    make_archive: Callable[[], Any],
    graph: Graph,
    columns: Columns,
    check: Callable[[dict[str, np.ndarray]], None],
    notes: dict[str, Any],
    ranking: Trial | None = None,
) -> None:
    """Write the archive if `check` accepts its answer to the made-up `columns`. Each note becomes a JSON file."""
    target, names = local_path(path), input_names([*graph.inputs, *(ranking.columns if ranking else ())])
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(
            f"{target} exists, and may be in service. Export to a new version, such as {next_version(target.parent)}"
        )
    trials = {"serving_default": Trial(columns, check)} | ({"rank": ranking} if ranking else {})
    requests = {name: {names[one]: values for one, values in trial.columns.items()} for name, trial in trials.items()}
    for name, file in zip(requests, ("example_request", "example_rank_request"), strict=False):
        instance = {one: _in_json(values[0]) for one, values in requests[name].items()}
        notes = notes | {file: {"signature_name": name, "instances": [instance]}}

    with atomic(target) as draft:
        extras = draft / "assets.extra"
        try:
            saved_model.write(make_archive(), draft)
            with saved_model.loaded(draft) as signatures:
                for name, trial in trials.items():
                    trial.check(signatures[name](requests[name]))
                logs = [
                    warmup.tried(one, requests.get(name, requests["serving_default"]))
                    for name, one in signatures.items()
                ]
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
        for name, content in {"input_names": names, **notes}.items():
            (extras / f"{name}.json").write_text(json.dumps(content, indent=1, ensure_ascii=False), "utf-8")


def next_version(folder: PathLike) -> Path:
    """The next numbered folder, which TF Serving will prefer to the ones before."""
    base = local_path(folder)
    versions = [int(child.name) for child in base.glob("*") if re.fullmatch(r"[0-9]+", child.name)]
    return base / str(max(versions, default=0) + 1)


def input_names(columns: Iterable[str]) -> dict[str, str]:
    """Each column's name in a request. Tensors need ASCII words: `User ID` is `User_ID`, and `价格` is `column_3`."""
    names: dict[str, str] = {}
    for position, column in enumerate(dict.fromkeys(columns)):
        name = re.sub(r"[^A-Za-z0-9_]+", "_", column).strip("_")
        if not name or name[0].isdigit():
            name = f"column_{name or position}"
        while keyword.iskeyword(name) or name == "self" or name.lower() in map(str.lower, names.values()):
            name += "_"
        names[column] = name
    return names


def _archive(
    model: keras.Model, graph: TableGraph | SparseGraph, more: dict[str, tuple[Graph, Callable[..., Any]]]
) -> Any:
    """The export archive, with the model's weights, its usual signatures, and `more` by name."""
    archive = keras.export.ExportArchive()  # It finds the weights. Told to track them too, Keras 3.9 stores them twice.
    classes, labels = list(model.class_names), model.target.names
    names = input_names([*graph.inputs, *(column for part, _ in more.values() for column in part.inputs)])
    examples = [tf.TensorSpec([None], tf.string, name="inputs")]
    score = _traced(lambda raw: model.serve(graph.entries(raw)), graph.inputs)
    score_examples = _traced(lambda inputs: score(graph.parse_examples(inputs)), examples[0])

    def regress(position: int) -> Callable[[Tensor], dict[str, Tensor]]:
        return lambda inputs: {"outputs": tf.cast(score_examples(inputs)[:, position, None], tf.float32)}

    add_signature(archive, "serving_default", graph, names, lambda raw: _outputs(score(raw), labels))
    for position, word in enumerate(input_names(labels).values()):
        archive.add_endpoint(f"regress_{word}", regress(position), examples)
    if len(classes) <= 2 and not labels:
        archive.add_endpoint("regress", regress(0), examples)
    if classes:
        archive.add_endpoint("classify", lambda inputs: _classify(score_examples(inputs), classes), examples)
    for name, (part, function) in more.items():
        add_signature(archive, name, part, names, _traced(function, part.inputs))
    return archive


def _traced(function: Callable[[Any], Any], specs: Any) -> Callable[[Any], Any]:
    """The function as a graph that is traced and saved once. Saving traces every endpoint again, but not this."""

    def of_flat(*inputs: Tensor) -> Any:  # A column's own name may be no valid name for a tensor.
        return function(tf.nest.pack_sequence_as(specs, inputs))

    concrete = tf.function(of_flat, autograph=False).get_concrete_function(*tf.nest.flatten(specs))
    return lambda inputs: concrete(*tf.nest.flatten(inputs))


def _outputs(predictions: Tensor, labels: Sequence[str]) -> dict[str, Tensor]:
    """A signature's outputs by name, from predictions whose last axis has the classes or the labels."""
    if labels:
        return {label: predictions[..., position] for position, label in enumerate(labels)}
    return {"prediction": predictions[..., 0] if predictions.shape[-1] == 1 else predictions}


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


def _differs(served: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For each row, whether any of its scores is off."""
    return ~(np.abs(served - expected) <= TOLERANCE * max(np.abs(expected).max(), 1)).all(axis=1)


def _culprits(model: keras.Model, graph: TableGraph, columns: Columns, is_wrong: np.ndarray) -> str:
    """In words, the values of the first wrong row that alone make a right row wrong. It is empty if none does."""
    wrong, right = is_wrong.argmax(), is_wrong.argmin()
    trials = {name: [values[wrong if name == one else right] for one in columns] for name, values in columns.items()}
    raw = {name: tf.constant(trials[name], spec.dtype) for name, spec in graph.inputs.items()}
    served = tf.function(lambda: model.serve(graph.entries(raw)), autograph=False)()
    is_culprit = _differs(served.numpy(), model.predict(as_table(trials), verbose=0)) & ~is_wrong[right]
    found = [f"column {name!r} holds {columns[name][wrong]!r:.80}" for name in compress(columns, is_culprit)]
    return f" where {' or '.join(found)}" if found else ""


def _name_ids_that_no_request_carries(column: History) -> None:
    broken = broken_by_splitting(pa.array(column.vocabulary.tokens, pa.string()), column.separators, column.keeps_marks)
    if len(broken):
        warn(
            f"A request gives the history {column.name!r} as text, in which {len(broken):,} known ids would be cut "
            f"apart, such as {broken[0].as_py()!r}. They count as unknown. Fit anew with `list_separators` for it."
        )


def _in_json(value: Any) -> Any:
    """The value for the example request. A long id is an int, since TF Serving rounds one that ends in `.0`."""
    if isinstance(value, list):
        return list(map(_in_json, value))
    return int(value) if isinstance(value, float) and 1e15 <= abs(value) < MAX_EXACT and value.is_integer() else value
