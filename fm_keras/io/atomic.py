"""Outputs that appear whole or not at all."""

import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fm_keras.core.errors import InputError

if sys.platform != "win32":
    import fcntl

PathLike = str | os.PathLike[str]
URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+):/")  # one slash, since `Path` drops the second; `C:/` is a drive


def local_path(path: PathLike) -> Path:
    """`path` as a `Path`. A URL is refused, since it would be taken for a folder such as `s3:`."""
    if url := URL.match(os.fspath(path)):
        raise InputError(
            f"{path} is a URL ({url[1]}://), but only local files are read and written. "
            "Give a local path, and copy the file with your storage's own tool, or mount the storage as a folder."
        )
    return Path(path).expanduser()


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path at which to write a file or folder, and rename it to `path` on success.

    Anything that was at `path` is untouched until then. Drafts that killed runs left in its folder are removed.
    """
    target = local_path(path).resolve()
    with naming_full_disk(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_stages(target.parent)
        with _stage_for(target) as stage:
            draft = stage / target.name
            yield draft
            for file in [draft, *draft.rglob("*")] if draft.is_dir() else [draft]:
                if file.is_file():
                    with file.open("rb+") as stream:
                        os.fsync(stream.fileno())
            if target.is_file():
                shutil.copymode(target, draft)
            draft.replace(target)


@contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    """Say which path could not be written when the disk or the quota is full."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, f"The disk is full: no room to write {path}. Existing files are unchanged") from None


def check_writable(path: PathLike) -> None:
    """Raise `OSError` now, rather than after the work, if nothing can be written at `path`."""
    folder = next(parent for parent in local_path(path).resolve().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(f"{path} cannot be written: {error.strerror}") from None


@contextmanager
def _stage_for(target: Path) -> Iterator[Path]:
    """A hidden folder beside `target`, which is locked for as long as its writer lives."""
    with ExitStack() as cleanup:
        while True:
            stage = Path(tempfile.mkdtemp(prefix=f".{target.name}.", suffix=".partial", dir=target.parent))
            with suppress(OSError):  # where folders cannot be locked, nobody removes them either
                cleanup.enter_context(_locked(stage, wait=True))
            if stage.exists():  # or else another writer removed it just before it was locked
                break
        cleanup.callback(shutil.rmtree, stage, ignore_errors=True)
        yield stage


def _remove_abandoned_stages(folder: Path) -> None:
    for stage in folder.glob(".*.*.partial"):
        with suppress(OSError), _locked(stage, wait=False):
            shutil.rmtree(stage, ignore_errors=True)


@contextmanager
def _locked(folder: Path, wait: bool) -> Iterator[None]:
    """Hold a lock that ends with this process, however it ends. Raises `OSError` if the lock cannot be had."""
    if sys.platform == "win32":
        raise OSError("Folders cannot be locked on Windows.")
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
