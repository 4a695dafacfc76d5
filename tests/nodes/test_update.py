"""`update`, and `--resume` with more epochs."""

import numpy as np
import pandas as pd
import pytest
import torch

import spikeloom
from spikeloom import InputError
from spikeloom.conversion.files import fingerprint
from spikeloom.runs.folder import Run
from tests.nodes.graphs import IDS, NODES, QUICK, busy_and_quiet, movers
from tests.spikeloom.test_released import VERSION_1
from tests.tables import SMALL, command, contents, graph_tables

EDGES, LABELS = graph_tables()
EARLY = EDGES[EDGES["time"] < 2018]
EARLY_LABELS = LABELS[LABELS["node"].isin([*EARLY["source"], *EARLY["target"]])]


@pytest.fixture(scope="module")
def early(tmp_path_factory):
    run = tmp_path_factory.mktemp("early")
    spikeloom.train(EARLY, run, labels=EARLY_LABELS, **SMALL)
    spikeloom.convert(run)
    return run


def named(graph, nodes):
    return set(np.array(graph.ids)[nodes])


def test_the_window_moves_on_and_new_labels_are_taken_in(early, graph_folder, tmp_path):
    before = contents(early)
    added = len(LABELS) - len(EARLY_LABELS)
    result = command("update", early, graph_folder, "--out", tmp_path / "new", "--json")
    assert contents(early) == before
    assert f"added {len(EDGES) - len(EARLY):,} events, 2 snapshots, {added} nodes, {added} labels" in result.err
    assert (result.summary["data"]["events"], result.summary["data"]["snapshots"]) == (2_000, 3)
    assert result.summary["training"]["epochs"] == 1
    old, new = Run(early).data, Run(tmp_path / "new").data
    assert new.description["events_by_snapshot"] == [len(EARLY), *EDGES["time"].value_counts()[[2018, 2019]]]
    assert all(named(old, was) <= named(new, now) for was, now in zip(old.split, new.split, strict=True))
    computed = old.provenance.recipe_columns
    assert np.array_equal(new.whole.features[0, : len(old.ids), computed], old.whole.features[-1, :, computed])
    assert spikeloom.verify(tmp_path / "new", backend="native")["verify"]["native"]["mismatches"] == 0
    assert spikeloom.report(tmp_path / "new")["integer"]["micro_f1"] > 0.85


def test_with_no_training_the_network_stays_and_steps_add_up(early, tmp_path):
    spikeloom.update(early, EDGES, tmp_path / "at once", epochs=0)
    spikeloom.update(early, EDGES[EDGES["time"] == 2018], tmp_path / "first", epochs=0)
    spikeloom.update(tmp_path / "first", EDGES[EDGES["time"] >= 2018], tmp_path / "second", epochs=0)
    tables = [spikeloom.predict(tmp_path / name, EDGES) for name in ("at once", "second")]
    assert fingerprint(Run(tmp_path / "second").network) == fingerprint(Run(early).network)
    assert tables[0]["class"].equals(tables[1]["class"])
    assert tables[0].attrs["summary"]["data"]["events"] == tables[1].attrs["summary"]["data"]["events"] == 2_000
    assert tables[0].attrs["summary"]["predict"]["later_events"] == 0
    assert (tables[0].set_index("node")["class"] == LABELS.set_index("node")["label"]).mean() > 0.85


def test_known_nodes_features_follow_their_new_events(tmp_path):
    edges, labels = movers()
    spikeloom.train(edges, tmp_path / "run", labels=labels, fading=2, **QUICK)
    last = edges[edges["time"] == 5]
    swapped = pd.concat([last.replace({"n0": "n1", "n1": "n0"}).assign(time=year) for year in (6, 7, 8)])
    spikeloom.update(tmp_path / "run", swapped, tmp_path / "new", epochs=0)
    classes = [spikeloom.predict(tmp_path / name, last).set_index("node")["class"] for name in ("run", "new")]
    assert [list(found[["n0", "n1", "n2"]]) for found in classes] == [["0", "1", "0"], ["1", "0", "0"]]


def test_the_fading_is_chosen_again_but_only_with_training(tmp_path):
    edges, labels = movers()
    spikeloom.train(edges[edges["time"] < 5], tmp_path / "run", labels=labels, **QUICK)
    for name, epochs in ("trained", 1), ("untrained", 0):
        spikeloom.update(tmp_path / "run", edges, tmp_path / name, epochs=epochs)
    fades = [
        "fading" in Run(tmp_path / name).manifest.description["features"] for name in ("run", "trained", "untrained")
    ]
    assert fades == [False, True, False]


def test_training_goes_on_from_the_old_weights_and_keeps_them_pruned(tmp_path):
    spikeloom.train(EARLY, tmp_path / "run", labels=EARLY_LABELS, preset="sparse", **SMALL)
    spikeloom.update(tmp_path / "run", EDGES, tmp_path / "new", labels=LABELS, learning_rate=1e-4)
    old, new = (torch.cat(spikeloom.load(tmp_path / name).model.layer1.conv.terms()[:2]) for name in ("run", "new"))
    assert 0 < (new - old).abs().max() < 0.01
    assert (new == 0).double().mean() == 0.75


@pytest.mark.parametrize(
    ("snapshots", "by", "later", "starts"),
    [
        ("month", "events", ["2020-04-20", "2020-06-02"], ["2020-05", "2020-06"]),
        ("month", "events", ["2020-04-20"], ["2020-03", "2020-04"]),
        (4, "time", ["2020-04-20", "2020-05-10"], ["2020-04-10", "2020-05-05"]),
        (4, "events", ["2020-04-20"] * 10, None),
        (4, "events", ["2020-04-20"] * 500 + ["2020-04-21"] * 500, ["2020-04-20", "2020-04-21"]),
    ],
)
def test_new_snapshots_follow_the_runs_rule(tmp_path, snapshots, by, later, starts):
    edges = EDGES.assign(time=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(2_000) % 101, "D"))
    options = SMALL | {"snapshots": snapshots, "snapshot_by": by, "epochs": 1}
    spikeloom.train(edges, tmp_path / "run", labels=LABELS, **options)
    spikeloom.update(tmp_path / "run", EDGES[: len(later)].assign(time=later), tmp_path / "new", epochs=0)
    old, new = (Run(tmp_path / name).manifest.description for name in ("run", "new"))
    assert [name[:10] for name in new["snapshot_names"][-2:]] == (starts or old["snapshot_names"][-2:])
    assert new["events"] == 2_000 + len(later)


def test_own_features_are_needed_for_new_nodes_and_replace_known_ones(tmp_path):
    edges, labels = busy_and_quiet()
    own = dict(zip(IDS, np.random.default_rng(0).normal(size=(NODES, 2)), strict=True))
    spikeloom.train(edges, tmp_path / "run", labels=labels, features=own, **QUICK | {"epochs": 1})
    later = pd.DataFrame({"source": ["n0"], "target": ["new"], "time": [4]})
    with pytest.raises(InputError, match="1 nodes are new"):
        spikeloom.update(tmp_path / "run", later, tmp_path / "new")
    spikeloom.update(tmp_path / "run", later, tmp_path / "new", features={"n0": [9, 9], "new": [-9, -9]})
    old, new = (Run(tmp_path / name).data.whole.features for name in ("run", "new"))
    assert new[-1, [0, -1], :2].tolist() == [[127, 127], [-127, -127]]
    assert np.array_equal(new[:-1, :-1], old[1:])


@pytest.mark.parametrize("options", [{"model": "gsat", "epochs": 60}, SMALL | {"features": "diffusion"}, SMALL])
def test_a_static_graph_takes_in_new_edges(tmp_path, options):
    spikeloom.train(EARLY.drop(columns="time"), tmp_path / "run", labels=EARLY_LABELS, **options)
    summary = spikeloom.update(tmp_path / "run", EDGES.drop(columns="time"), tmp_path / "new", labels=LABELS)
    assert (summary["data"]["nodes"], summary["data"]["snapshots"]) == (240, 1)
    assert summary["float"]["micro_f1"] > 0.8


@pytest.mark.parametrize("name", ["spikenet", "gsat"])
def test_a_run_of_format_version_1_keeps_its_recipe(tmp_path, name):
    old = Run(VERSION_1 / name)
    summary = spikeloom.update(old.path, VERSION_1 / "later.csv", tmp_path / "new")
    assert summary["update"]["trained"]
    assert spikeloom.report(tmp_path / "new")["arithmetic"] == "chip"
    new = Run(tmp_path / "new").data
    assert (new.provenance.recipe, new.channels) == (old.data.provenance.recipe, old.data.channels)
    assert len(new.ids) > len(old.data.ids)


def test_what_cannot_be_updated_is_refused_and_leaves_nothing(early, tmp_path):
    cases = [
        (EDGES, {"labels": {"n1": "purple"}}, "classes that the run lacks"),
        (EDGES, {"epochs": -1}, "epochs = -1"),
        (EDGES, {"features": {"n1": [1]}}, "cannot read yours"),
        (EDGES.assign(time="2031-05-01"), {}, "'2031-05-01' is not a number, as the run's times are"),
        (EDGES.assign(time=np.arange(3_000, 5_000)), {}, "2,000 more snapshots"),
    ]
    for edges, options, message in cases:
        with pytest.raises(InputError, match=message):
            spikeloom.update(early, edges, tmp_path / "new", **options)
    with pytest.raises(InputError, match="stays as it is"):
        spikeloom.update(early, EDGES, early, overwrite=True)
    assert contents(tmp_path) == {}


def test_resume_takes_more_epochs_and_not_fewer(run, graph_folder):
    before = Run(run).manifest.training["epochs"]
    assert command("train", graph_folder, "--out", run, "--resume", "--epochs=4").status == 2
    assert command("train", graph_folder, "--out", run, "--resume", "--epochs=11").status == 0
    after = Run(run).manifest.training["epochs"]
    assert (after[:8], len(after)) == (before, 11)
    assert after[8]["loss"] < before[1]["loss"]
    assert not Run(run).is_converted
