import json

import pandas as pd
import pytest

from spikeloom.graphs.inspection import describe
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.settings import DataSettings
from spikeloom.graphs.snapshots import whole_timeline

RING = [(node, (node + 1) % 6, node // 2) for node in range(6)]
LARGE = 10**18 + 7
LABELS = {node: "xy"[node % 2] for node in range(6)}


def inspect(rows=RING, labels=LABELS, features=None, **options):
    frame = pd.DataFrame(rows, columns=["source", "target", "time"])
    dataset = read_dataset(frame, DataSettings(), labels=labels, features=features)
    return describe(dataset, whole_timeline(dataset, DataSettings(**options)))


def test_a_sound_graph():
    assert json.loads(json.dumps(inspect(features={node: [1, 2] for node in range(6)}))) == {
        "kind": "snapshots",
        "example": "node",
        "nodes": 6,
        "events": 6,
        "snapshots": 3,
        "classes": 2,
        "labelled": 6,
        "class_sizes": {"x": 3, "y": 3},
        "events_by_snapshot": [2, 2, 2],
        "snapshot_names": ["0", "1", "2"],
        "snapshot_rule": "one per distinct time",
        "features": "2 dimensions, fixed, from the features argument",
        "notes": [],
        "warnings": [],
    }


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"labels": None}, "no node has a label"),
        ({"labels": dict.fromkeys(range(6), "x")}, "at least two classes"),
        ({"labels": LABELS | {0: "rare"}}, "under 3 nodes: 2 of 3 classes ('rare', 'x')"),
        ({"labels": LABELS | {"n9": "x"}}, "1 of 7 labels match no node with an edge ('n9')"),
        ({"features": {0: [1]}}, "5 of 6 nodes have no row"),
        ({"rows": RING + [(0, 1, 1)] * 94}, "96% of the events are in one snapshot (1)"),
        ({"snapshots": 1}, "all events are in one snapshot"),
        ({"rows": [*RING, (0, 1, 99)], "snapshots": 9, "snapshot_by": "time"}, "7 of 9 snapshots have no"),
        ({"rows": [*RING, ("01", 2, 0)]}, "'1' and '01' are different nodes"),
        ({"rows": [*RING, ("al", "AL", 0)]}, "'al' and 'AL' are different nodes"),
        ({"rows": [*RING, ("al", "\uff41\uff4c", 0)]}, "are different nodes"),
        ({"rows": [*RING, ("NULL", 2, 0)]}, "'NULL' is read as a node"),
        ({"rows": [*RING, ("#1", 2, 0)]}, "delete its rows if they are comments"),
        ({"rows": [*RING, ("1.23E+17", 2, 0)]}, "rounded by a spreadsheet"),
        ({"rows": [*RING, ("1e+05", 100_000, 0)]}, "'100000' and '1e+05' are different nodes"),
        ({"rows": [*RING, ("user:1.5E3", "user:1500", 0)]}, "are different nodes"),
        ({"rows": [*RING, ("2.00", 1, 0)]}, "'2' and '2.00' are different nodes"),
        ({"rows": [(LARGE + n, float(LARGE + 999 * n), n) for n in range(4)]}, "or a column of floats"),
        ({"labels": dict(enumerate([0, 0, 1, 1, 999, 999]))}, "'999' is read as a class"),
    ],
)
def test_warnings(change, warning):
    assert warning in "\n".join(inspect(**change)["warnings"])


def test_long_ids_that_kept_their_digits_are_not_warned_of():
    assert "rounded" not in "\n".join(inspect([(LARGE + n, LARGE + n + 1, n) for n in range(600)])["warnings"])


@pytest.mark.parametrize("mark", ["\\N", "-"])
def test_marks_for_no_value_as_ids(mark):
    assert f"{mark!r} is read as a node" in "\n".join(inspect([*RING, (0, mark, 1)])["warnings"])
