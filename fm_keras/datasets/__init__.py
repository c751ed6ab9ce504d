"""Small bundled tables, and readers for public data sets as their publishers ship them. Nothing is downloaded."""

from csv import QUOTE_NONE
from importlib.resources import as_file, files

import pandas as pd

from fm_keras.core.errors import InputError
from fm_keras.io.atomic import PathLike, local_path

CRITEO_COLUMNS = ["Label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
ML_100K_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy Film-Noir "
    "Horror Musical Mystery Romance Sci-Fi Thriller War Western"
).split()


def load_ads() -> pd.DataFrame:
    """Load a synthetic log of 12,000 ad impressions.

    Returns:
        A frame with a row for each impression, and the label `click`.
    """
    return _bundled("ads.csv")


def load_shop() -> pd.DataFrame:
    """Load a synthetic log of 15,000 suggestions in a shop.

    Returns:
        A frame in the order of time, with a `history` and the labels `click` and `buy`.
    """
    return _bundled("shop.csv")


def load_ratings() -> pd.DataFrame:
    """Load five users' ratings of five items.

    Returns:
        A frame with a row for each rating. Alice's rating of item E is the one that is missing.
    """
    return _bundled("ratings.csv")


def read_criteo(path: PathLike, rows: int | None = None) -> pd.DataFrame:
    """Read a file of Criteo's click logs, which is tab-separated and has no header.

    Args:
        path: A `train.txt`, a `test.txt` or a `day_N.gz`.
        rows: How many rows to read from the start. By default all.

    Returns:
        A frame with the counts `I1` to `I13`, the categories `C1` to `C26`, and `Label` if the file has it.
    """
    path = local_path(path)
    width = pd.read_csv(path, sep="\t", header=None, nrows=1, quoting=QUOTE_NONE).shape[1]
    if width not in (39, 40):
        raise InputError(f"{path} has {width} tab-separated columns, but Criteo's files have 40, or 39 without labels.")
    names = CRITEO_COLUMNS[-width:]
    types = {name: "str" if name.startswith("C") else "Int64" for name in names}
    return pd.read_csv(
        path, sep="\t", names=names, dtype=types, nrows=rows, quoting=QUOTE_NONE, keep_default_na=False, na_values=[""]
    )


def read_avazu(path: PathLike, rows: int | None = None) -> pd.DataFrame:
    """Read a file of Avazu's click logs.

    Args:
        path: A `train.gz` or a `test.gz`.
        rows: How many rows to read from the start. By default all.

    Returns:
        A frame that is indexed by `id`, in which `hour` is a timestamp and all other features are text.
    """
    table = pd.read_csv(local_path(path), dtype=str, nrows=rows, keep_default_na=False)
    if not {"id", "hour"} <= set(table):
        raise InputError(f"{path} lacks the columns id and hour, so it is not one of Avazu's files.")
    table["hour"] = pd.to_datetime(table["hour"], format="%y%m%d%H")
    if "click" in table:
        table["click"] = table["click"].astype(int)
    return table.set_index("id")


def read_movielens(folder: PathLike) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Read the ratings, the users and the movies of a MovieLens data set.

    Args:
        folder: An unpacked ml-100k, ml-1m, ml-10m, ml-20m or later. Only the first two describe their users.

    Returns:
        Three frames, of ratings, users and movies, which join on `user_id` and `movie_id`.
    """
    folder = local_path(folder)
    rating_columns = ["user_id", "movie_id", "rating", "timestamp"]
    if (folder / "u.data").exists():
        ratings = pd.read_csv(folder / "u.data", sep="\t", names=rating_columns)
    elif (folder / "ratings.dat").exists():
        # pandas is fast only with a separator of one character, which leaves an empty column in each `::`.
        ratings = pd.read_csv(folder / "ratings.dat", sep=":", header=None, usecols=[0, 2, 4, 6])
        ratings.columns = rating_columns
    elif (folder / "ratings.csv").exists():
        ratings = pd.read_csv(folder / "ratings.csv", header=0, names=rating_columns)
    else:
        raise InputError(f"{folder} has no u.data, ratings.dat or ratings.csv. Give the unpacked MovieLens folder.")
    users, movies = read_movielens_sides(folder)
    users = ratings[["user_id"]].drop_duplicates(ignore_index=True) if users is None else users
    return ratings.assign(timestamp=pd.to_datetime(ratings["timestamp"], unit="s")), users, movies


def read_movielens_sides(folder: PathLike) -> tuple[pd.DataFrame | None, pd.DataFrame]:
    """Read the side information of a MovieLens data set, without its ratings.

    Args:
        folder: An unpacked ml-100k, ml-1m, ml-10m, ml-20m or later.

    Returns:
        A frame of the users, or None if they are not described, and one of the movies, with `title`, `genres`
        and `year`.
    """
    folder = local_path(folder)
    users = None
    movie_columns = ["movie_id", "title", "genres"]
    if (folder / "u.item").exists():
        names = ["user_id", "age", "gender", "occupation", "zip"]
        users = pd.read_csv(folder / "u.user", sep="|", names=names, dtype={"zip": str})
        table = pd.read_csv(folder / "u.item", sep="|", header=None, encoding="latin-1", quoting=QUOTE_NONE)
        genres = ["|".join(pd.Index(ML_100K_GENRES)[flags]) for flags in table.iloc[:, 5:].to_numpy(bool)]
        movies = pd.DataFrame({"movie_id": table[0], "title": table[1], "genres": genres})
    elif (folder / "movies.dat").exists():
        if is_1m := (folder / "users.dat").exists():
            names = ["user_id", "gender", "age", "occupation", "zip"]
            users = pd.read_csv(folder / "users.dat", sep="::", engine="python", names=names, dtype={"zip": str})
        encoding = "latin-1" if is_1m else "utf-8"
        movies = pd.read_csv(folder / "movies.dat", sep="::", engine="python", names=movie_columns, encoding=encoding)
    else:
        movies = pd.read_csv(folder / "movies.csv", header=0, names=movie_columns)
    return users, movies.assign(year=movies["title"].str.extract(r"\((\d{4})\)")[0].astype("Int64"))


def _bundled(name: str) -> pd.DataFrame:
    with as_file(files("fm_keras") / "datasets" / name) as path:
        return pd.read_csv(path)
