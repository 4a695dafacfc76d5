"""`update` harms no model, loses no row, and is not led astray by a mistyped time."""

import shutil

import numpy as np
import pandas as pd
import pytest

import spikeloom
from spikeloom import InputError
from spikeloom.conversion.files import fingerprint
from spikeloom.graphs.alignment import align
from spikeloom.runs.folder import Run
from tests.conftest import ROOT
from tests.nodes.graphs import IDS, NODES, QUICK, labelled, movers, random_edges
from tests.tables import SMALL, command, graph_tables

EDGES, LABELS = graph_tables()
DAYS = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(len(EDGES)) % 165, "D")
DATED = EDGES.assign(time=DAYS)
LAST_DAY = DAYS.max()


def score(run):
    return spikeloom.simulate(run)["integer"]["micro_f1"]


def over_time(table, snapshots):
    return table.assign(time=np.arange(len(table)) % snapshots)


def hubs_and_leaves():
    is_hub = np.arange(NODES) % 3 == 0
    edges = random_edges(16_000, chances=np.where(is_hub, 3.0, 1.0))[0]
    return over_time(edges, 16), labelled(np.where(is_hub, "hub", "leaf"))


def dense_communities():
    table, source, target = random_edges(200_000)
    is_kept = (source % 6 == target % 6) | (np.random.default_rng(1).random(len(table)) < 0.1)
    return over_time(table[is_kept], 16), labelled(np.arange(NODES) % 6)


@pytest.mark.parametrize(
    ("graph", "options"),
    [(hubs_and_leaves, {}), (dense_communities, {}), (dense_communities, {"features": "diffusion"})],
)
def test_a_graph_whose_classes_never_change_keeps_its_score(tmp_path, graph, options):
    edges, labels = graph()
    spikeloom.train(edges[edges["time"] < 4], tmp_path / "old", labels=labels, **QUICK, **options)
    before = score(tmp_path / "old")
    assert before > 0.95
    for epochs in 0, None:
        summary = spikeloom.update(tmp_path / "old", edges, tmp_path / str(epochs), epochs=epochs)
        assert score(tmp_path / str(epochs)) >= before - 0.01
        assert summary["update"]["after"] >= summary["update"]["before"]


@pytest.mark.parametrize("features", ["rolling", "diffusion"])
def test_later_snapshots_are_in_the_basis_that_training_saw(tmp_path, features):
    edges, labels = dense_communities()
    options = QUICK | {"epochs": 1, "features": features}
    spikeloom.train(edges[edges["time"] < 4], tmp_path / "old", labels=labels, **options)
    spikeloom.update(tmp_path / "old", edges, tmp_path / "new", epochs=0)
    old, new = (Run(tmp_path / name).data for name in ("old", "new"))
    pairs = [(new.whole.features[-1], old.whole.features[-1])]
    if features == "rolling":
        pairs.append((old.whole.features[-1], old.whole.features[-2]))
    for table, reference in pairs:
        rotated = table[:, :16].copy()
        align(rotated, reference[:, :16], old.whole.graph.keys)
        assert np.abs(rotated.astype(int) - table[:, :16]).max() <= 2


def test_with_no_training_a_node_with_no_new_event_keeps_its_vector(tmp_path):
    edges, labels = dense_communities()
    spikeloom.train(edges[edges["time"] < 4], tmp_path / "old", labels=labels, **QUICK | {"epochs": 1})
    later = edges[(edges["time"] >= 4) & (edges["source"] != "n0") & (edges["target"] != "n0")]
    spikeloom.update(tmp_path / "old", later, tmp_path / "new", epochs=0)
    old, new = (Run(tmp_path / name).data.whole.features[-1, :, :16].astype(int) for name in ("old", "new"))
    assert np.abs(new - old)[0].max() <= 1 < np.abs(new - old)[1].max()


def test_alignment_undoes_a_rotation_and_goes_by_the_rows_that_both_have():
    random = np.random.default_rng(0)
    vectors = random.normal(0, 25, (900, 8))
    rows = np.rint(vectors @ np.linalg.qr(random.normal(size=(8, 8)))[0]).astype(np.int8)
    reference = np.rint(vectors).astype(np.int8) * (np.arange(900) % 2 == 0)[:, None]
    align(rows, reference, random.integers(2**63, size=900).astype(np.uint64))
    assert np.abs(rows - vectors).max() < 2


def test_training_that_makes_the_network_worse_is_undone(run, tmp_path):
    summary = spikeloom.update(run, EDGES.assign(time=2020), tmp_path / "new", epochs=1, learning_rate=2)
    spikeloom.convert(tmp_path / "new")
    assert fingerprint(Run(tmp_path / "new").network) == fingerprint(Run(run).network)
    assert not summary["update"]["trained"]
    assert "training on took its validation score" in " ".join(Run(tmp_path / "new").manifest.notes)


def test_a_graph_that_has_changed_gets_the_whole_schedule(tmp_path):
    edges, labels = movers()
    spikeloom.train(edges[edges["time"] < 5], tmp_path / "old", labels=labels, **QUICK, validation_ratio=0.2)
    spikeloom.train(edges, tmp_path / "fresh", labels=labels, **QUICK, validation_ratio=0.2)
    summary = spikeloom.update(tmp_path / "old", edges, tmp_path / "new")
    assert summary["training"]["epochs"] == QUICK["epochs"]
    assert score(tmp_path / "new") >= score(tmp_path / "fresh") - 0.015 > 0.9


def test_a_worse_run_says_so(tmp_path):
    edges, labels = dense_communities()
    spikeloom.train(edges[edges["time"] < 4], tmp_path / "old", labels=labels, fading=2, **QUICK)
    swapped = edges[edges["time"] >= 4].replace(dict(zip(IDS, np.random.default_rng(0).permutation(IDS), strict=True)))
    swapped.to_csv(tmp_path / "later.csv", index=False)
    result = command("update", tmp_path / "old", tmp_path / "later.csv", "--out", tmp_path / "new", "--epochs=0")
    assert "this run is worse than the one that it updates" in result.out
    summary = spikeloom.report(tmp_path / "new")
    assert summary["update"]["after"] < 0.5 < summary["update"]["before"]
    assert "this run is worse" in (tmp_path / "new" / "report.html").read_text()


@pytest.fixture(scope="module")
def monthly(tmp_path_factory):
    run = tmp_path_factory.mktemp("monthly")
    spikeloom.train(DATED, run, labels=LABELS, snapshots="month", **SMALL | {"epochs": 1})
    return run


def events_after(run, table, out):
    return spikeloom.update(run, table, out, epochs=0)["data"]["events"]


def test_only_exact_repeats_are_left_out(monthly, tmp_path):
    again = DATED[DATED["time"].between("2025-06-01", "2025-06-10")].assign(time=LAST_DAY)
    again = again.merge(DATED, "left", indicator=True).query("_merge == 'left_only'").drop(columns="_merge")
    assert events_after(monthly, pd.concat([DATED, again]), tmp_path / "a") == len(DATED) + len(again)
    assert events_after(tmp_path / "a", again, tmp_path / "b") == len(DATED) + len(again)
    assert events_after(tmp_path / "a", pd.concat([again, again]), tmp_path / "c") == len(DATED) + 2 * len(again)


def test_a_run_with_no_exact_times_names_the_rows_that_it_takes_for_repeats(tmp_path):
    stored = ROOT / "tests" / "fixtures" / "version5" / "searched"
    old = Run(shutil.copytree(stored, tmp_path / "old")).data
    events, ids = old.provenance.history.events, np.array(old.ids)
    rows = pd.DataFrame({"source": ids[events.source[-5:]], "target": ids[events.target[-5:]]})
    last = old.provenance.timeline.last
    table = pd.concat([rows.assign(time=last), rows.assign(time=last + 1)])
    summary = spikeloom.update(tmp_path / "old", table, tmp_path / "a", epochs=0)
    assert summary["data"]["events"] == old.description["events"] + 5
    assert any("5 rows are taken for repeats" in warning for warning in summary["data"]["warnings"])
    assert events_after(tmp_path / "a", table, tmp_path / "b") == summary["data"]["events"]


@pytest.mark.parametrize("typo", ["2062-06-20", "2026-06-20", "2025-11-20", "2015-06-20"])
@pytest.mark.parametrize("snapshots", ["month", 6])
def test_one_mistyped_time_is_refused_by_its_line(tmp_path, typo, snapshots):
    spikeloom.train(DATED, tmp_path / "old", labels=LABELS, snapshots=snapshots, **SMALL | {"epochs": 1})
    later = EDGES[:300].assign(time="2025-06-20")
    later.loc[5, "time"] = typo
    later.to_csv(tmp_path / "later.csv", index=False)
    with pytest.raises(InputError, match=f"later.csv, line 7: the time {typo} is far (after|before)"):
        spikeloom.update(tmp_path / "old", tmp_path / "later.csv", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_many_events_after_a_long_pause_are_taken(monthly, tmp_path):
    data = spikeloom.update(monthly, EDGES[:300].assign(time="2025-11-20"), tmp_path, epochs=0)["data"]
    assert data["events"] == len(DATED) + 300
    assert any("with 300 rows beyond that gap" in warning for warning in data["warnings"])


def test_an_updated_run_is_not_said_to_have_other_data(monthly, tmp_path):
    spikeloom.update(monthly, DATED, tmp_path, epochs=0)
    with pytest.raises(InputError, match="was made by `update`"):
        spikeloom.compare(DATED, tmp_path, labels=LABELS)
