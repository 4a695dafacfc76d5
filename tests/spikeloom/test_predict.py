import numpy as np
import pandas as pd
import pytest

import spikeloom
from spikeloom import InputError
from spikeloom.runs.folder import Run
from spikeloom.sim.executor import execute
from tests.tables import CLASSES, SMALL, command, contents, graph_tables

EDGES, LABELS = graph_tables()
# Each newcomer links to nodes of one class, after the last trained year.
LATER = pd.DataFrame(
    [(f"new{n}", f"n{n % 3 + 3 * (5 * n + link)}", 2031) for n in range(12) for link in range(5)], columns=EDGES.columns
)


def by_node(table):
    return table.set_index("node")


def test_the_training_data_gives_the_scores_and_spikes_of_simulate(run, graph_folder, tmp_path):
    table = spikeloom.predict(run, graph_folder, embeddings=tmp_path / "spikes.npy")
    opened = Run(run)
    test = np.array(opened.data.whole.graph.ids)[opened.data.split.test]
    correct = by_node(table)["class"][test] == by_node(LABELS)["label"][test]
    assert correct.mean() == spikeloom.simulate(run)["integer"]["micro_f1"]
    (batch,) = execute(opened.network, opened.data.whole, np.arange(240))
    assert (np.unpackbits(np.load(tmp_path / "spikes.npy"), 2) == batch.signals["layer2.hop0"][:, :, 0]).all()


def test_new_nodes_are_scored_and_the_run_is_unchanged(run, tmp_path):
    LATER.to_csv(tmp_path / "later.csv", index=False)
    before, result = (
        contents(run),
        command("predict", run, tmp_path / "later.csv", "--out", tmp_path / "out.csv", "--json"),
    )
    assert result.summary["predict"] == {
        "nodes": 72,
        "new_nodes": 12,
        "later_events": 60,
        "featureless_nodes": 0,
        "range_violations": 0,
    }
    assert "join the last snapshot" in result.err
    classes = by_node(pd.read_csv(tmp_path / "out.csv"))["class"].str.lstrip("'")
    # Chance gives 4. These nodes exist at the last step only, as no training node does.
    assert sum(classes[f"new{n}"] == CLASSES[n % 3] for n in range(12)) >= 8
    assert contents(run) == before


@pytest.mark.parametrize("seed", range(5))
def test_order_history_and_an_unconnected_component_change_no_prediction(run, seed):
    random = np.random.default_rng(seed)
    ends = np.char.add("island", random.integers(20, size=(2, 40)).astype(str))
    island = pd.DataFrame({"source": ends[0], "target": ends[1], "time": random.integers(2000, 2040, 40)})
    expected = by_node(spikeloom.predict(run, LATER))
    table = spikeloom.predict(run, pd.concat([LATER, island, EDGES]).sample(frac=1, random_state=seed))
    assert by_node(table).loc[expected.index].equals(expected)
    assert table.attrs["summary"]["predict"]["featureless_nodes"] == len(np.unique(ends))


def test_own_features_of_new_nodes(tmp_path):
    def features(ids, classes):
        values = np.random.default_rng(0).normal(np.eye(3)[classes] * 9 + 50, 0.1)  # exact codes would be the labels
        return pd.DataFrame(values, columns=list("xyz")).assign(node=ids)

    spikeloom.train(EDGES, tmp_path, labels=LABELS, features=features(LABELS["node"], np.arange(240) % 3), **SMALL)
    with pytest.raises(InputError, match=r"12 nodes are new.*--features"):
        spikeloom.predict(tmp_path, LATER)
    given = features([f"new{n}" for n in range(12)], np.arange(12) % 3)
    table = spikeloom.predict(tmp_path, LATER, features=given)
    assert by_node(table)["class"][given["node"]].tolist() == list(CLASSES * 4)
    assert spikeloom.predict(tmp_path, LATER, features=given[["z", "node", "x", "y"]]).equals(table)
    with pytest.raises(InputError, match="lacks columns"):
        spikeloom.predict(tmp_path, LATER, features=given.drop(columns="y"))


def test_times_of_another_kind_are_refused(run):
    with pytest.raises(InputError, match="'2031-05-01' is not a number, as the run's times are"):
        spikeloom.predict(run, LATER.assign(time="2031-05-01"))


def test_only_an_earlier_prediction_is_replaced_unasked(run, tmp_path):
    LATER.to_csv(tmp_path / "later.csv", index=False)
    for _ in range(2):
        spikeloom.predict(run, LATER, tmp_path / "out.csv", embeddings=tmp_path / "out.npy")
    before = contents(tmp_path)
    for out, overwrite in (tmp_path / "later.csv", False), (run / "run.json", True), (tmp_path, True):
        with pytest.raises(InputError, match="choose another name"):
            spikeloom.predict(run, LATER, out, overwrite=overwrite)
    assert contents(tmp_path) == before


def test_new_nodes_that_are_answered_wrongly_are_scored(run):
    later = EDGES[:300].assign(source=[f"new{number}" for number in range(300)])
    labels = pd.Series("red", [*later["source"], "in no edge"])
    table = spikeloom.predict(run, pd.concat([EDGES, later]), labels=labels)
    scores = table.attrs["summary"]["predict"]["scores"]
    right = (table.set_index("node")["class"][later["source"]] == "red").mean()
    assert 0 < right < 1
    assert (scores["nodes"], scores["micro_f1"]) == (300, pytest.approx(right))
