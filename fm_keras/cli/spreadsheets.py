"""CSV in which users' text stays text when a spreadsheet opens it."""

import re
from collections.abc import Iterable

FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
NEEDS_QUOTES = re.compile(r'[,"\r\n]')  # the csv module of Python 3.11 would leave a lone \r bare


def csv_cell(text: str) -> str:
    """The text as a CSV cell. An apostrophe keeps a spreadsheet from running an id such as `=1+1` as a formula."""
    if FORMULA.match(text) and not PLAIN_NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(text) else text


def csv_lines(columns: Iterable[Iterable[str]]) -> str:
    """The lines of CSV for columns whose cells are numbers, or have been through `csv_cell`."""
    return "".join(",".join(row) + "\n" for row in zip(*columns, strict=True))


def csv_header(names: Iterable[str]) -> str:
    return ",".join(map(csv_cell, names)) + "\n"
