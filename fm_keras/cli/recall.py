"""`recommend`, and what the other commands do with a recommender."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fm_keras.cli import common as c
from fm_keras.cli.groups import Reading
from fm_keras.cli.spreadsheets import csv_cell, csv_header, csv_lines
from fm_keras.core.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Interactions:
    """The options of `train --task recommend`."""

    user: Annotated[str | None, Option(metavar="COL", help="To recommend: the user's column; by default user.")] = None
    item: Annotated[str | None, Option(metavar="COL", help="To recommend: the item's column; by default item.")] = None
    users: Annotated[str | None, Option(metavar="FILE", help="To recommend: the users' side features.")] = None
    items: Annotated[str | None, Option(metavar="FILE", help="To recommend: the items' side features.")] = None


def recommend(
    model: c.ModelFile,
    *,
    users: Annotated[str, Option(metavar="FILE", help="One query a row, with the user's and the context's columns.")],
    items: Annotated[
        str | None, Option(metavar="FILE", help="One item a row, with its columns. For a recommender, those allowed.")
    ] = None,
    item_id: Annotated[str | None, Option(metavar="COL", help="The column that names an item.")] = None,
    k: Annotated[int, Option("-k", "--k", min=1, help="Items for each query.")] = 10,
    history: Annotated[str | None, Option(metavar="FILE", help="For a recommender: events after its training.")] = None,
    keep_seen: c.KeepSeen = False,
    exclude: Annotated[str | None, Option(metavar="FILE", help="Past interactions, to leave out.")] = None,
    candidates: Annotated[
        str | None, Option(metavar="FILE", help="The only items to rank: for all users, or with a column of users.")
    ] = None,
    user_id: Annotated[
        str | None,
        Option(metavar="COL", help="Matches --exclude and --candidates to users, if they share several columns."),
    ] = None,
    index: Annotated[str, Option(metavar="exact|ivf|hnsw")] = "exact",
    out: c.OutFile = None,
    reading: Reading,
) -> None:
    """Write a CSV file of each query's best items: query (row position) or user, item, rank and score."""
    queries = reading.open([users])
    inputs = [reading.open([name]) if name else None for name in (items, history, exclude, candidates)]
    catalogue, newer, seen, shortlist = inputs
    c.check_output(out, model, *(path for files in (queries, *inputs) if files for path in files.paths))
    if recommender := open_recommender(model):
        c.refuse_options("a recommender", item_id=item_id, exclude=exclude, user_id=user_id, index=index != "exact")
        c.refuse_options("--items and a recommender, for which they mean the same", candidates=items and candidates)
        parts = _recommended(recommender, queries, k, shortlist or catalogue, newer, keep_seen)
    else:
        c.refuse_options("a model that is no recommender", history=history, keep_seen=keep_seen)
        if catalogue is None or item_id is None:
            raise InputError("This model needs --items and --item-id.")
        from fm_keras.retrieval.retriever import Retriever

        retriever = Retriever(c.open_model(model), catalogue, item_id, index)
        parts = _retrieved(retriever, queries, k, seen and seen.to_frame(), shortlist and shortlist.to_table(), user_id)

    with c.output(out) as file:
        for number, found in enumerate(parts):
            ids = [found[name].astype("string").fillna("").map(csv_cell) for name in found.columns[:2]]
            lines = csv_lines([*ids, *(found[name].to_numpy().astype(str) for name in ("rank", "score"))])
            file.write(lines if number else csv_header(found.columns) + lines)


def open_recommender(path: Path) -> Any:
    """The recommender in a file, or None if that holds another kind of model."""
    from fm_keras.model.keras_file import holds_recommender

    if not holds_recommender(path):
        return None
    from fm_keras.retrieval.recommender import Recommender

    return Recommender.load(path)


def train_recommender(old: Any, data: Any, given: Interactions, reading: Reading, **settings: Any) -> Any:
    """A new recommender, or `old` with more training. Settings that are None keep their defaults."""
    from fm_keras.retrieval.recommender import Recommender

    settings = {
        name: value
        for name, value in (settings | {"user": given.user, "item": given.item}).items()
        if value is not None
    }
    items, users = (name and reading.open([name]) for name in (given.items, given.users))
    if old is None:
        return Recommender(**settings, verbose=True).fit(data, items, users)
    for name in settings.keys() - {"threads", "random_state", "ignore"}:
        saved = (old.time or old.time_ or False) if name == "time" else getattr(old, name)
        if settings[name] != saved:
            raise InputError(f"--{name} {settings[name]} cannot be used with --resume: the model has {saved}.")
    return old.set_params(**settings).partial_fit(data, items, users)


def print_summary(recommender: Any, as_json: bool, **more: Any) -> None:
    summary = {"model": "recommender", **recommender.describe(), "settings": recommender.chosen_}
    c.print_result(summary | {"held_out_ndcg": recommender.held_out_, **more}, as_json)


def _recommended(recommender: Any, queries: Any, k: int, allowed: Any, newer: Any, keep_seen: bool) -> Iterator[Any]:
    """A recommender's lists for each chunk of the queries, whose other columns may be the users' side features."""
    history, allowed = newer and newer.to_table(), allowed and allowed.to_table()
    side_columns = recommender.describe()["user_columns"]
    for chunk in queries.chunks(with_empty_rows=True):
        sides = chunk if any(chunk.find(name) for name in side_columns) else None
        yield recommender.recommend(chunk, k, history, users=sides, allowed=allowed, keep_seen=keep_seen)


def _retrieved(retriever: Any, queries: Any, k: int, seen: Any, candidates: Any, user_id: str | None) -> Iterator[Any]:
    done = 0
    for chunk in queries.chunks(with_empty_rows=True):
        found = retriever.recommend(chunk, k, seen, user_id, candidates=candidates)
        yield found.assign(query=found["query"] + done)
        done += len(chunk)
