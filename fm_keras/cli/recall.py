"""`recommend`."""

from typing import Annotated, Any

from typer import Option

from fm_keras.cli import common as c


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
) -> None:
    """Write a CSV file of each query's best items: query (row position), item, rank and score."""
    queries, catalogue = (c.open_files([pattern], format, "", encoding) for pattern in (users, items))
    history = c.open_files([exclude], format, "", encoding) if exclude else None
    c.check_not_input(out, model, *queries.paths, *catalogue.paths, *(history.paths if history else ()))
    loaded = c.load_model(model)
    from fm_keras.recall.retriever import Retriever

    retriever, seen, done = Retriever(loaded, catalogue, item_id, index), history and history.to_frame(), 0
    with c.output(out) as file:
        for chunk in queries.chunks():
            found = retriever.recommend(chunk, k, seen, user_id)
            found = found.assign(query=found["query"] + done, item=_as_text(found["item"].astype(str)))
            found.to_csv(file, header=not done, index=False, lineterminator="\n")
            done += len(chunk)


def _as_text(cells: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running an id such as `=1+1` as a formula."""
    return cells.mask(cells.str.match(r"[=+\-@\t\r]") & ~cells.str.fullmatch(r"[-+]?\d+(\.\d+)?"), "'" + cells)
