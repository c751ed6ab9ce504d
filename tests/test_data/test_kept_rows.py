"""What is kept between passes and between epochs comes back as it went in."""

import pickle
import tempfile

import numpy as np
import pytest

import fm_keras as fk
from fm_keras.core.entries import Entries, Examples, offsets
from fm_keras.data import cache
from fm_keras.io import kept_chunks
from fm_keras.io.table import Table
from fm_keras.targets.target import Target

TEXTS = {"csv": "y,a\n1,x\n\n0,{}\n", "svm": "1 3:1\n\n0 {}:2.5\n"}


def contents(chunks):
    def rows(chunk):
        if isinstance(chunk, Table):
            return chunk.to_frame().to_dict("list")
        return [array.tolist() for array in (chunk.keys[chunk.index], chunk.values, chunk.labels)]

    return [(rows(chunk), chunk.locate(1)) for chunk in chunks]


@pytest.fixture(params=TEXTS)
def files(request, tmp_path, monkeypatch):
    monkeypatch.setattr(kept_chunks, "KEPT_BYTES", 60)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for number in range(5):
        (tmp_path / f"{number}.{request.param}").write_text(TEXTS[request.param].format(number))
    return fk.Files(tmp_path)


def test_later_passes_parse_nothing_and_leave_no_file(files, tmp_path):
    first = contents(files.chunks(keep=True))
    for path in files.paths:
        path.unlink()
    assert contents([files.first()]) == first[:1]
    assert contents(files.chunks(keep=True)) == contents(files.chunks()) == first
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_foreseen", [False, True])
def test_without_room_on_disk_the_files_are_parsed_again(files, monkeypatch, is_foreseen):
    def fail(*_, **__):
        raise OSError("No space left on device")

    if is_foreseen:
        monkeypatch.setattr(kept_chunks, "SHARE_OF_FREE_DISK", 0)
    else:
        monkeypatch.setattr(pickle, "dump", fail)
    assert contents(files.chunks(keep=True)) == contents(files.chunks()) != []


@pytest.mark.parametrize("seed", range(20))
def test_the_cache_keeps_every_bit_whatever_rows_have_in_common(seed, monkeypatch):
    monkeypatch.setattr(cache, "RUN_ROWS", 4)
    rng, parts = np.random.default_rng(seed), []
    for rows, width in rng.integers([1, 0], [12, 4], (4, 2)):

        def array(choices, shape=(rows, width)):
            return np.where(
                rng.random(shape[1]) < 0.5, rng.choice(choices, shape[1]), rng.choice(choices, shape)
            ).ravel()

        values = array([1, 0.0, -0.0, 0.1]) if rng.random() < 0.6 else None
        entries = Entries(offsets(np.full(rows, width)), array([0, 1, 2]), array(range(9)), values)
        entries = entries.where(rng.random(rows * width) < 0.7) if rng.random() < 0.3 else entries
        parts.append(Examples(entries, rng.random(rows), rng.random(rows)))
    read, whole = cache.OnDisk.write(parts, 9).whole().entries, Examples.stack(parts).entries
    for name in ("indptr", "fields", "ids", "values"):
        assert repr(getattr(read, name)) == repr(getattr(whole, name))


def test_knowing_the_number_of_rows_does_not_change_the_split(tmp_path, monkeypatch):
    for number in range(5):
        (tmp_path / f"{number}.csv").write_text("y,a\n" + "".join(f"{i % 2},u{number}{i % 3}\n" for i in range(30)))
    monkeypatch.setattr(cache, "MEMORY_BYTES", 1000)
    monkeypatch.setattr(cache, "RUN_ROWS", 16)
    encoder, held_out = fk.FeatureEncoder(ignore=["y"]).fit(tmp_path), []
    for rows in (0, 150):
        data = cache.encode_files(fk.Files(tmp_path), encoder, Target(label="y"), rows=rows)
        held_out.append(data.split(0.3, np.random.default_rng(0))[1].whole().entries.ids.tolist())
    assert held_out[0] == held_out[1]
