"""Known labels as input: no leak, when they are chosen, and what later data makes of them."""

import numpy as np
import pandas as pd
import pytest
import torch

import spikeloom
from spikeloom.graphs.label_block import LabelBlock
from spikeloom.nn import SpikeNet, TreeLoader, quantize
from spikeloom.runs.folder import Run
from spikeloom.sim.executor import classify, execute
from spikeloom.training.models import parse_settings
from spikeloom.training.preparation import prepare, read
from tests.nodes.graphs import IDS, NODES, busy_and_quiet, communities, labelled, random_edges
from tests.tables import command
from tests.training.test_forward import assert_agrees_with_the_layers

EDGES, LABELS = communities()
SPLIT = pd.Series(np.random.default_rng(0).choice(["train", "validation", "test"], NODES, p=[0.5, 0.1, 0.4]), IDS)
TREE = {"fanouts": (3, 2), "widths": (16, 8), "features": "diffusion", "feature_size": 2}
QUICK = {"epochs": 6}


def prepared(edges=EDGES, labels=LABELS, split=None, **options):
    settings = parse_settings(options | ({"split": split} if isinstance(split, str) else {}))
    return prepare(read(edges, settings, labels=labels, split=None if isinstance(split, str) else split), settings)


def with_other_class(nodes):
    return LABELS.mask(LABELS.index.isin(nodes), (LABELS + 1) % 3)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("labels") / "run"
    spikeloom.train(EDGES, out, labels=LABELS, split=SPLIT, **QUICK)
    return out


@pytest.mark.parametrize("options", [{}, {"input_threshold": 1}, {"inductive": True}, {"aggregator": "max"}], ids=str)
@pytest.mark.parametrize("node", [*IDS[SPLIT == "train"][:2], IDS[SPLIT == "validation"][0]])
def test_a_nodes_label_reaches_no_slot_of_its_own_tree(node, options):
    graphs = [prepared(labels=labels, split=SPLIT, **TREE, **options) for labels in (LABELS, with_other_class([node]))]
    assert graphs[0].provenance.labels
    (place,) = graphs[0].positions([node])
    trees = [TreeLoader(graph, fanouts=(8, 8)).inputs(np.arange(NODES), epoch=1).features for graph in graphs]
    assert torch.equal(trees[0][:, place], trees[1][:, place])
    assert not torch.equal(trees[0][:, :, 0], trees[1][:, :, 0])  # other nodes do read it
    assert not trees[0][:, :, 1:, -graphs[0].provenance.labels.channels :].any()


def test_folds_by_arrival_hide_a_nodes_label_too():
    history = prepared().provenance.history
    block = LabelBlock.of(history, 3, 1, by_arrival=True)
    labels, known, nodes = np.arange(NODES) % 3, np.arange(0, NODES, 2), np.arange(NODES)
    rows = block.rows(history, labels, known, nodes)
    for node in known[::15]:
        changed = block.rows(history, np.where(nodes == node, (labels + 1) % 3, labels), known, nodes) != rows
        assert changed.any()
        assert not changed[node].any()


@pytest.mark.parametrize("threshold", [0, 1])
def test_the_kernels_and_the_chips_inputs_keep_labels_from_the_neighbours_too(threshold, tmp_path):
    graph = spikeloom.read_graph(EDGES, labels=LABELS, feature_size=2)
    assert graph.provenance.labels
    assert graph.snapshots == 10  # a model of one's own gets the whole past, and features for its neighbours
    loader = TreeLoader(graph, fanouts=(3, 2))
    model = SpikeNet(graph.channels, 3, loader.steps, (16, 8), input_threshold=threshold, dropout=0)
    quantize(model, loader)
    logits, _ = assert_agrees_with_the_layers(model, loader, nodes=np.arange(40))
    spikeloom.convert_model(model, loader, tmp_path)
    network = Run(tmp_path).network
    (batch,) = execute(network, graph.whole, np.arange(40))
    assert np.array_equal(batch.logits, classify(network, graph.whole, np.arange(40))[0])
    np.testing.assert_allclose(batch.logits * network.scale, logits, atol=0.05)


@pytest.mark.parametrize("options", [{}, TREE, {"preset": "sparse"}], ids=["alone", "in a tree", "sparse"])
def test_changing_the_test_labels_changes_no_prediction(options, tmp_path):
    tables = []
    for name, labels in ("true", LABELS), ("changed", with_other_class(IDS[SPLIT == "test"])):
        summary = spikeloom.train(EDGES, tmp_path / name, labels=labels, split=SPLIT, **QUICK, **options)
        assert summary["data"]["label_input"]
        tables.append(spikeloom.predict(tmp_path / name, EDGES, probabilities=True))
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize("seed", range(8))
def test_random_labels_are_not_chosen(seed):
    labels = labelled(np.random.default_rng(seed).integers(3, size=NODES))
    assert not prepared(labels=labels, feature_size=4, seed=seed).description["label_input"]


def test_labels_are_left_out_where_they_say_nothing_or_are_not_wanted():
    assert not prepared(*busy_and_quiet()).provenance.labels
    own = pd.DataFrame({"node": IDS, "noise": np.random.default_rng(0).normal(size=NODES)})
    for options in {"label_input": "none"}, {"preset": "paper", "features": "diffusion"}, {"model": "gsat"}:
        assert not prepared(**options).provenance.labels
    for only_own in False, True:
        graph = spikeloom.read_graph(EDGES, labels=LABELS, features=own, only_own_features=only_own)
        assert graph.description["label_input"] != only_own


def test_where_labels_suffice_no_tree_is_sampled_and_the_report_says_that_they_are_read(run):
    summary = command("report", run, "--json").summary
    assert (summary["data"]["label_input"], summary["data"]["snapshots"], summary["data"]["steps"]) == (True, 10, 2)
    assert summary["integer"]["micro_f1"] > 0.95
    assert Run(run).network.chain.gather.fanouts == ()
    assert "reads the training and validation nodes' labels as input" in (run / "report.html").read_text()
    assert "Labels     the known ones are an input" in command("simulate", run).out
    assert spikeloom.verify(run, backend="lava-stock", nodes=8)["verify"]["lava-stock"]["mismatches"] == 0
    trained = spikeloom.load(run)
    inputs, truth = next(iter(trained.loader()))
    assert (trained.model(inputs).argmax(1) == truth).float().mean() > 0.95


def test_many_classes_share_what_they_learn(tmp_path):
    random = np.random.default_rng(0)
    source, target = random.integers(3_000, size=(2, 12_000))
    target = np.where(random.random(12_000) < 0.4, target // 60 * 60 + source % 60, target)
    edges, labels = pd.DataFrame({"source": source, "target": target}), pd.Series(np.arange(3_000) % 60)
    spikeloom.train(edges, tmp_path, labels=labels, epochs=8)
    # Logistic regression, which learns each of the 60 classes alone, scores 0.687 on the same features.
    assert spikeloom.simulate(tmp_path)["integer"]["micro_f1"] > 0.69


def test_sparse_reads_the_labels_as_spikes(tmp_path):
    spikeloom.train(EDGES, tmp_path, labels=LABELS, split=SPLIT, preset="sparse")
    summary = spikeloom.simulate(tmp_path)
    assert summary["energy"]["work_per_node"]["graded"] == 0
    assert summary["energy"]["feature_ops_per_node"] > 0
    assert summary["integer"]["micro_f1"] > 0.95
    assert "the teacher is not used, as the network reads the known labels itself" in Run(tmp_path).manifest.notes


def test_labels_reach_new_nodes_however_far_away(run):
    chain = pd.DataFrame({"source": ["n0", "n15", "n30", "a", "b", "c"], "target": [*"aaabcd"], "time": 9})
    answers = spikeloom.predict(run, chain).set_index("node")["class"]
    assert list(answers[[*"abcd"]]) == ["0"] * 4


def test_new_labels_help_with_no_training_and_no_events(tmp_path):
    edges, labels = communities(nodes=1_500, events=3_000)
    few = labels[labels.index.isin(edges["source"])].iloc[:240]
    spikeloom.train(edges, tmp_path / "few", labels=few, feature_size=2)
    labels.rename_axis("node").rename("label").to_csv(tmp_path / "more.csv")
    result = command(
        "update", tmp_path / "few", "--labels", tmp_path / "more.csv", "--epochs=0", "--out", tmp_path / "all"
    )
    assert "added 0 events, 0 snapshots" in result.err
    assert "already has" not in result.err
    new = Run(tmp_path / "all").data
    tested = np.intersect1d(np.array(new.ids)[new.split.test], edges["source"])
    before, after = (
        np.mean(
            spikeloom.predict(tmp_path / name, edges).set_index("node")["class"][tested] == labels[tested].astype(str)
        )
        for name in ("few", "all")
    )
    assert after > before + 0.05
    assert command("update", tmp_path / "few", "--out", tmp_path / "none").status == 2


def test_a_split_by_time_spreads_no_label_along_a_later_edge_in_training():
    edges = EDGES[EDGES["time"] >= 7 * EDGES[["source", "target"]].isin(IDS[240:]).any(axis=1)]
    more = pd.concat([edges, random_edges(300)[0].assign(time=9)])
    graphs = [
        prepared(table, split="time", train_ratio=ratio, snapshots="distinct")
        for table, ratio in ((edges, 0.62), (more, 0.55))
    ]
    assert graphs[0].provenance.past == graphs[1].provenance.past
    assert graphs[0].provenance.labels
    known = graphs[0].split.known
    assert np.array_equal(graphs[0].seen.features[:, known], graphs[1].seen.features[:, known])
    assert graphs[0].whole.features[-1, graphs[0].split.test].any(1).all()


def test_newcomers_that_all_look_quiet_get_a_confidence_near_their_accuracy(tmp_path):
    is_busy = np.arange(NODES) % 2 == 0
    edges = random_edges(12_000, chances=np.where(is_busy, 3.0, 1.0))[0]
    edges["time"] = np.arange(len(edges)) % 16
    labels = labelled(np.where(is_busy, "busy", "quiet"))
    is_old = ~edges[["source", "target"]].isin(IDS[240:]).any(axis=1)
    spikeloom.train(edges[is_old & (edges["time"] < 15)], tmp_path, labels=labels[:240], validation_ratio=0.2, **QUICK)
    table = spikeloom.predict(tmp_path, edges[edges["time"] == 15]).set_index("node")
    table["is_right"] = table["class"] == labels[table.index]
    old, new = (table[table.index.isin(ids)] for ids in (IDS[:240], IDS[240:]))
    assert min(old["confidence"].mean(), old["is_right"].mean()) > 0.9
    assert new["is_right"].mean() < 0.75
    assert new["confidence"].mean() < new["is_right"].mean() + 0.1
