"""`Recommender` and `add_history` read a time as the encoder does, however it is written."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import PINNED
from recall_tools import walks

import fm_keras as fk

START = pd.Timestamp("2024-03-13 10:00")
SPELLINGS = {
    "seconds": lambda times: times.dt.as_unit("s").astype("int64"),
    "float seconds": lambda times: times.dt.as_unit("ms").astype("int64") / 1000,
    "milliseconds": lambda times: times.dt.as_unit("ms").astype("int64"),
    "microseconds as text": lambda times: times.dt.as_unit("us").astype("int64").astype(str),
    "nanoseconds": lambda times: times.dt.as_unit("ns").astype("int64"),
    "iso": lambda times: times.dt.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
    "day first": lambda times: times.dt.strftime("%d.%m.%Y %H:%M:%S,%f"),
    "timestamps": lambda times: times,
    "zoned": lambda times: times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
}


def dated(log, spelling="timestamps", step="h"):
    return log.assign(ts=SPELLINGS[spelling](START + pd.to_timedelta(log["ts"], step)))


def hit_rate(recommender):
    return recommender.evaluate(walks().query("ts == 7"), k=1)["recall@1"]["model"]


@pytest.fixture(scope="module", params=["milliseconds", "seconds", "iso"])
def saved(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("times") / "rec.keras"
    log = dated(walks().query("ts < 5"), request.param)
    fk.Recommender(time="ts", epochs=3, random_state=0).fit(log).save(path)
    return path


@pytest.mark.slow
def test_an_instant_gives_the_same_lists_however_it_is_written(saved):
    later, recommender = walks().query("ts in (5, 6)"), fk.load(saved)
    expected = recommender.recommend(range(20), 3, dated(later))
    updated = fk.load(saved).partial_fit(dated(later))
    assert hit_rate(updated) > 0.9
    for spelling in SPELLINGS:
        pd.testing.assert_frame_equal(recommender.recommend(range(20), 3, dated(later, spelling)), expected)
        found = fk.load(saved).partial_fit(dated(later, spelling)).recommend(range(20))
        pd.testing.assert_frame_equal(found, updated.recommend(range(20)))


@pytest.mark.parametrize("time", [7, 0, "soon", None, "9999-12-31"])
def test_what_is_no_instant_is_refused_after_training_on_instants(saved, time):
    with pytest.raises(fk.InputError, match="Row 0, column 'ts'"):
        fk.load(saved).recommend(1, history=[{"user": 1, "item": 2, "ts": time}])


def test_a_date_is_refused_after_training_on_steps():
    recommender = fk.Recommender(time="ts", epochs=1).fit(walks(50))
    with pytest.raises(fk.InputError, match="plain numbers"):
        recommender.partial_fit(dated(walks(50)))


def test_the_order_of_day_and_month_is_remembered():
    log = walks(100)
    log = log.assign(ts=(pd.Timestamp("2024-02-20") + pd.to_timedelta(log["ts"], "D")).dt.strftime("%d/%m/%Y"))
    recommender = pickle.loads(pickle.dumps(fk.Recommender(time="ts", epochs=1).fit(log)))
    short, iso = (
        recommender.recommend(1, history=[{"user": 1, "item": 30, "ts": time}]) for time in ("01/03/2024", "2024-03-01")
    )
    pd.testing.assert_frame_equal(short, iso)


def test_a_recommender_of_format_2_learns_its_unit_from_its_events():
    recommender = fk.load(PINNED / "format_2_pickles" / "recommender.keras")
    user = pd.read_csv(PINNED / "format_2_pickles" / "rows.csv")["user"][0]
    times = {"i3": "2024-04-01", "i7": "2024-04-02"}, {"i3": 1711929600000, "i7": 1712016000}
    as_text, as_numbers = (
        recommender.recommend(user, history={"user": [user] * 2, "item": list(one), "time": list(one.values())})
        for one in times
    )
    pd.testing.assert_frame_equal(as_numbers, as_text)


@pytest.mark.parametrize("spelling", list(SPELLINGS)[1:])
def test_parts_of_a_second_put_events_in_order(spelling):
    log = dated(pd.DataFrame({"user": 1, "item": list("abc"), "ts": [900, 100, 500]}), spelling, "ms")
    assert fk.add_history(log, time="ts")["history"].tolist() == [["b", "c"], [], ["b"]]


@pytest.mark.parametrize(
    "times",
    [
        [1710324000999999999, 1710324000999999997, 1710324000999999998],
        [f"2024-03-13T10:00:00.00000000{digit}+01:00" for digit in "312"],
        [1710324003, 1710324001000, 1710324002000],
        ["2024-03-13T10:00:03", "1710324001000", "2024-03-13 10:00:02"],
        [20240313100003, 20240313100001, 20240313100002],
        [8 * 10**10, 0, 2 * 10**10],
        [0.5, -1, 0],
    ],
)
def test_times_keep_their_order_in_any_precision_or_mix_of_units(times):
    log = pd.DataFrame({"user": 1, "item": list("abc"), "ts": times})
    assert fk.add_history(log, time="ts")["history"].tolist() == [["b", "c"], [], ["b"]]


@pytest.mark.slow
@pytest.mark.parametrize("spelling", ["iso", "milliseconds", "zoned"])
@pytest.mark.parametrize("order", [["ts"], ["user", "ts"], ["item"]])
def test_add_history_finds_the_time_in_any_order_of_rows(spelling, order):
    log = dated(walks(20).sort_values(order, ascending=False), spelling)
    log = log.assign(released=START + pd.to_timedelta(log["item"], "D"), born=START - pd.to_timedelta(log["user"], "D"))
    log = log.assign(returned=(START + pd.to_timedelta(np.arange(160), "D")).where(np.arange(160) % 3 == 0))
    assert fk.add_history(log)["history"].equals(fk.add_history(log, time="ts")["history"])
    assert fk.add_history(log, time=False)["history"].equals(fk.add_history(log.drop(columns="ts"))["history"])


def test_rows_in_order_keep_it_where_their_date_is_too_coarse():
    log = pd.DataFrame({"user": 1, "item": list("abcde"), "day": ["2024-03-13"] * 4 + ["2024-03-14"]})
    assert fk.add_history(log)["history"][2] == ["a", "b"]
    assert fk.add_history(log[::-1])["history"][2] == []


def test_of_several_dates_that_of_the_rows_order_is_the_time_and_else_it_says_so():
    log = dated(walks(20)).assign(delivery=START + pd.to_timedelta(np.arange(160) * 7 % 160, "D"))
    in_order = log.sort_values("ts", ascending=False)
    assert fk.add_history(in_order)["history"].equals(fk.add_history(in_order, time="ts")["history"])
    with pytest.warns(fk.DataWarning, match="'ts', 'delivery' could be the time"):
        fk.add_history(log)


def test_a_recommender_finds_the_time_and_keeps_it_in_its_file(tmp_path):
    log = dated(walks().query("ts < 7"), "iso").rename(columns={"ts": "time"})
    fk.Recommender(random_state=0).fit(log).save(tmp_path / "rec.keras")
    recommender = fk.load(tmp_path / "rec.keras")
    assert recommender.time is None and recommender.time_ == "time" and hit_rate(recommender) > 0.95
    for options in ({"time": False}, {"ignore": ["time"]}):
        assert fk.Recommender(epochs=1, **options).fit(log).time_ is None
