"""`recommend`."""

from typing import Annotated

from typer import Option

from fm_keras.cli import common as c
from fm_keras.cli.spreadsheets import csv_cell, csv_header, csv_lines


def recommend(
    model: c.ModelFile,
    users: Annotated[str, Option(metavar="FILE", help="One query a row, with the user's and the context's columns.")],
    items: Annotated[str, Option(metavar="FILE", help="One item a row, with the item's columns.")],
    item_id: Annotated[str, Option(metavar="COL", help="The column that names an item.")],
    k: Annotated[int, Option("-k", "--k", min=1, help="Items for each query.")] = 10,
    exclude: Annotated[str | None, Option(metavar="FILE", help="Past interactions, to leave out.")] = None,
    user_id: Annotated[
        str | None, Option(metavar="COL", help="Matches those to users, if they share several columns.")
    ] = None,
    index: Annotated[str, Option(metavar="exact|ivf|hnsw")] = "exact",
    out: c.OutFile = None,
    format: c.Format = None,
    encoding: c.Encoding = "utf-8",
    separator: c.Separator = None,
    quoting: c.Quoting = True,
    sheet: c.Sheet = None,
) -> None:
    """Write a CSV file of each query's best items: query (row position), item, rank and score."""
    reading = c.Reading(format=format, names="", encoding=encoding, separator=separator, quoting=quoting, sheet=sheet)
    queries, catalogue = reading.open([users]), reading.open([items])
    history = reading.open([exclude]) if exclude else None
    c.check_output(out, model, *queries.paths, *catalogue.paths, *(history.paths if history else ()))
    loaded = c.quiet_backend().open_model(model)
    from fm_keras.recall.retriever import Retriever

    retriever = Retriever(loaded, catalogue, item_id, index)
    seen = history.to_frame() if history else None
    done = 0
    with c.output(out) as file:
        for chunk in queries.chunks(with_empty_rows=True):
            found = retriever.recommend(chunk, k, seen, user_id)
            found = found.assign(query=found["query"] + done, item=found["item"].astype(str).map(csv_cell))
            lines = csv_lines(found[name].to_numpy().astype(str) for name in found)
            file.write(lines if done else csv_header(found.columns) + lines)
            done += len(chunk)
