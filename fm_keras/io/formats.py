"""The formats that are read, and the names of those that are not."""

import re
from pathlib import Path

from fm_keras.core.errors import InputError
from fm_keras.io.sources import COMPRESSION_ENDINGS, Source

SPARSE_FORMATS = ("svm", "ffm")
# Each ending, which `--format` takes too, and its reader.
FORMATS = {
    **dict.fromkeys(("csv", "tsv"), "csv"),
    **dict.fromkeys(("parquet", "pq", "parq"), "parquet"),
    **dict.fromkeys(("feather", "arrow", "arrows", "ipc"), "feather"),
    **dict.fromkeys(("jsonl", "ndjson", "jsonlines", "json"), "json"),
    **dict.fromkeys(("xlsx", "xlsm", "xlsb", "xls", "ods"), "workbook"),
    **dict.fromkeys(("svm", "libsvm", "libfm"), "svm"),
    **dict.fromkeys(("ffm", "libffm"), "ffm"),
}
OTHER_ENDINGS = (
    "7z arff avro db doc docx dta duckdb h5 hdf hdf5 htm html joblib keras mat npy npz numbers orc pdf pickle pkl pt "
    "rar rda rdata rds sas7bdat sav snappy sql sqlite sqlite3 tar tfrecord tfrecords tgz xml yaml yml"
).split()
# For pipes, and for files whose ending says nothing, the first bytes tell.
SIGNATURES = {
    "parquet": rb"PAR1\x15",
    "feather": rb"ARROW1\x00|FEA1\x00|\xff\xff\xff\xff",
    "json": rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"[^"]*"\s*:',
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "Avro": rb"Obj\x01",
    "HDF5": rb"\x89HDF",
    "NumPy": rb"\x93NUMPY",
    "ORC": rb"ORC[\x00-\x08\x0b-\x1f]",
    "PDF": rb"%PDF-",
    "pickle": rb"\x80[\x02-\x05]",
    "SQLite": rb"SQLite format 3",
    "tar": rb"(?s).{257}ustar(\x00|  \x00)",
    "XML or HTML": rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)",
}


def format_named(name: str) -> str:
    """The format that a value of `--format` stands for."""
    if name.lower() not in FORMATS:
        raise InputError(f"Unknown format {name!r}. Choose from: {', '.join(FORMATS)}")
    return FORMATS[name.lower()]


def format_of(path: Path) -> str:
    """The format that a file's ending names. An unknown ending means delimited text."""
    return FORMATS.get(_ending(path), "csv")


def format_of_source(source: Source) -> str:
    """The format of a file, by its ending or else its first bytes. One that is not read is refused."""
    name = source.content_name
    if _ending(name) == "vw":
        raise _not_read(source, "Vowpal Wabbit")
    if _ending(name) in OTHER_ENDINGS:
        raise _not_read(source, f".{_ending(name)}")
    if format_of(name) != "csv":
        return format_of(name)
    head = source.head(512)
    found = next((format for format, start in SIGNATURES.items() if re.match(start, head)), "csv")
    if found not in FORMATS.values():
        raise _not_read(source, found)
    return found


def _ending(path: Path) -> str:
    endings = [ending for ending in map(str.lower, path.suffixes) if ending not in COMPRESSION_ENDINGS]
    return endings[-1].removeprefix(".") if endings else ""


def _not_read(source: Source, kind: str) -> InputError:
    return InputError(
        f"{source.name}: {kind} files are not read. Save the table as CSV, Parquet, Feather, JSON Lines or .xlsx."
    )
