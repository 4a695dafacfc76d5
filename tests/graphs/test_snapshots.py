import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import NodeFeatures
from spikeloom.graphs.settings import DataSettings
from spikeloom.graphs.snapshots import Timeline, whole_timeline
from tests.graphs.readers.reading import events, labels, read, save


def timed(times):
    return read(pd.DataFrame({"source": "a", "target": "b", "time": times}))


def plan(times, **options):
    dataset = timed(times)
    timeline = whole_timeline(dataset, DataSettings(**options))
    return timeline, timeline.assign(dataset.time).tolist()


def test_the_default_is_distinct_times_up_to_64_and_then_32_of_equal_events():
    assert plan(range(64))[1] == list(range(64))
    assert np.bincount(plan(np.arange(96) ** 2)[1]).tolist() == [3] * 32


def test_equal_times_share_a_snapshot_and_a_burst_starves_no_other():
    assert plan([1] * 6 + [2, 3, 4, 5], snapshots=3)[1] == [0] * 6 + [1, 1, 2, 2]
    assert plan([1, 2, 3] + [4] * 20, snapshots=3)[1] == [0, 0, 1] + [2] * 20
    assert "5 were asked for" in plan([1, 1, 2], snapshots=5)[0].rule


def test_equal_time():
    assert plan([0, 1, 2, 3, 8], snapshots=3, snapshot_by="time")[1] == [0, 0, 0, 1, 2]
    assert plan([0.0, 0.1, 0.5, 1.0], snapshots=4, snapshot_by="time")[1] == [0, 0, 2, 3]


@pytest.mark.parametrize("ticks", [None, 1, 1_000, 10**9])
@pytest.mark.parametrize(
    ("period", "steps", "first_names"),
    [
        ("day", [0, 1, 3, 94], ["2019-12-29", "2019-12-30"]),
        ("week", [0, 1, 1, 14], ["2019-12-23", "2019-12-30"]),
        ("month", [0, 0, 1, 4], ["2019-12", "2020-01"]),
        ("quarter", [0, 0, 1, 2], ["2019-10", "2020-01"]),
        ("year", [0, 0, 1, 1], ["2019", "2020"]),
    ],
)
def test_calendar_periods_of_dates_and_unix_times(ticks, period, steps, first_names):
    dates = np.array(["2019-12-29T23:59", "2019-12-30", "2020-01-01", "2020-04-01"], dtype="datetime64[s]")
    timeline, assigned = plan(dates.astype(np.int64) * ticks if ticks else dates, snapshots=period)
    assert (assigned, timeline.names()[:2]) == (steps, first_names)


def test_years_as_numbers():
    assert plan([1999, 2001], snapshots="year")[0].names() == ["1999", "2000", "2001"]


def test_times_outside_the_plan_clamp():
    timeline, _ = plan([10, 20, 30])
    times = np.array([-5, 19.5, 30, 31])
    assert (timeline.assign(times).tolist(), timeline.last) == ([0, 0, 2, 2], 30)


@pytest.mark.parametrize("times", [[0.1, 1 / 3], [2**60, 2**60 + 1], ["2020-01-01", "2020-01-02"]])
def test_json_round_trip(times):
    timeline, steps = plan(times)
    loaded = Timeline.from_json(json.loads(json.dumps(timeline.to_json())))
    assert loaded == timeline
    assert loaded.assign(timed(times).time).tolist() == steps == [0, 1]


@pytest.mark.parametrize(
    ("times", "snapshots", "message"),
    [
        (range(2_000), "distinct", "2,000 snapshots"),
        ([1, 2], 10**12, "1 to 1,024"),
        ([1, 2], 0, "1 to 1,024"),
        (["1900-01-01", "2020-01-01"], "hour", "one per hour gives 1,051,897"),
        ([1, 2], "month", "needs dates or Unix times"),
    ],
)
def test_refusals(times, snapshots, message):
    with pytest.raises(InputError, match=message):
        plan(times, snapshots=snapshots)


def test_an_untimed_graph_is_one_snapshot():
    dataset = read(pd.DataFrame({"source": ["a"], "target": ["b"]}))
    assert whole_timeline(dataset, DataSettings(snapshots=5)).names() == ["all"]


def test_features_per_step_must_match():
    per_step = NodeFeatures(np.zeros((70, 2, 1)), np.ones(2, dtype=bool), (), "x.npy")
    dataset = replace(timed(range(70)), features=per_step)
    assert len(whole_timeline(dataset, DataSettings())) == 70
    with pytest.raises(InputError, match=r"x\.npy: features for 70 steps, but the snapshots number 7"):
        whole_timeline(dataset, DataSettings(snapshots=7))


NODES = st.sampled_from(["a", "B", "u", "v", "7", "007", "10"])
ROWS = st.lists(st.tuples(NODES, NODES, st.integers(-3, 12)), min_size=1, max_size=25)


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(ROWS, st.sampled_from([None, 1, 3, 8]), st.sampled_from(["events", "time"]), st.booleans(), st.data())
def test_shuffling_rows_changes_no_snapshot(tmp_path_factory, rows, snapshots, by, header, data):
    folder = tmp_path_factory.mktemp("shuffled")
    classes = [("7", "x"), ("a", "y"), ("z", "w")]

    def understand(edge_rows, label_rows):
        save(folder, "source,target,time\n" * header + "".join(f"{s},{t},{at}\n" for s, t, at in edge_rows))
        save(folder, "node,label\n" + "".join(f"{n},{c}\n" for n, c in label_rows), "labels.csv")
        dataset = read(folder, columns=None if header else "1,2,3")
        timeline = whole_timeline(dataset, DataSettings(snapshots=snapshots, snapshot_by=by))
        assert events(dataset) == list(edge_rows)
        members = sorted(zip(timeline.assign(dataset.time), dataset.source, dataset.target, strict=True))
        return timeline, members, dataset.ids, dataset.classes, labels(dataset)

    shuffled = understand(data.draw(st.permutations(rows)), data.draw(st.permutations(classes)))
    assert shuffled == understand(rows, classes)


def test_times_near_the_largest_float():
    assert plan([-1.7e308, -1e307, 1e307, 1.7e308], snapshots=4, snapshot_by="time")[1] == [0, 1, 2, 3]


def test_unix_times_with_fractions_are_named_by_date():
    assert plan([1.4e9 + 0.25, 1.4e9 + 86_401.5])[0].names() == ["2014-05-13 16:53:20", "2014-05-14 16:53:21"]
