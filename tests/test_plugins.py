"""The two example plug-ins, through every step, from Python and from the command line."""

import ast
import importlib
import json
import os
from dataclasses import replace

import networkx
import numpy as np
import pandas as pd
import pytest

import spikeloom
from spikeloom import InputError, extend
from spikeloom.tasks.registry import TASKS
from spikeloom.training.models import MODELS
from tests.conftest import ROOT
from tests.tables import SMALL, SMALL_FLAGS, graph_tables, start_command

EXAMPLES = ROOT / "examples"
ENTRY_POINTS = """
[spikeloom.tasks]
node-regression = node_regression:NodeRegression
graphs = graph_classification:GraphClassification
[spikeloom.models]
node-sum = graph_classification:NodeSum
"""
SHAPES = {"ring": networkx.cycle_graph, "star": networkx.star_graph, "wheel": networkx.wheel_graph}


@pytest.fixture
def added(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    for registry in TASKS, MODELS:
        monkeypatch.setattr(registry, "_items", dict(registry._items))
    graphs = importlib.import_module("graph_classification")
    extend.add_task(importlib.import_module("node_regression").NodeRegression())
    extend.add_task(graphs.GraphClassification())
    extend.add_model(graphs.NodeSum())


def write_values(folder):
    """A node's value is 100, 150 or 200 by its community, with noise. A quarter of the nodes have none."""
    edges, labels = graph_tables()
    noise = np.random.default_rng(0).normal(0, 3, len(labels))
    values = pd.Series(100 + 50 * (np.arange(len(labels)) % 3) + noise, labels["node"], name="value").round(2)
    edges.to_csv(folder / "edges.csv", index=False)
    values[:180].to_csv(folder / "values.csv")
    return values


def write_shapes(path, count, seed, largest=10):
    """Rings, stars and wheels of random sizes, with their nodes renamed and their edges shuffled."""
    random = np.random.default_rng(seed)
    classes = pd.Series(np.resize(list(SHAPES), count), pd.Index([f"g{seed}-{n}" for n in range(count)], name="graph"))
    rows = []
    for name, shape in classes.items():
        graph = SHAPES[shape](int(random.integers(5, largest)))
        names = random.permutation(len(graph))
        rows += [(name, names[source], names[target]) for source, target in graph.edges]
    pd.DataFrame(rows, columns=["graph", "source", "target"]).sample(frac=1, random_state=0).to_csv(path, index=False)
    return classes.rename("class")


def is_exact(summary):
    checks = summary["verify"]
    return "lava-stock" in checks and all(check["spikes"] > check["mismatches"] == 0 for check in checks.values())


@pytest.mark.parametrize("name", ["node_regression", "graph_classification"])
def test_a_plug_in_uses_only_the_public_api(name):
    tree = ast.parse((EXAMPLES / f"{name}.py").read_text())
    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert {m for m in modules if m.startswith("spikeloom")} <= {"spikeloom", "spikeloom.extend", "spikeloom.nn"}


def test_regression_on_nodes(added, tmp_path):
    values, run = write_values(tmp_path), tmp_path / "run"
    options = SMALL | {"task": "node-regression", "labels": tmp_path / "values.csv", "epochs": 20}
    spikeloom.train(tmp_path / "edges.csv", run, **options)
    assert is_exact(spikeloom.verify(run))
    summary = spikeloom.report(run)
    assert summary["integer"]["r2"] > 0.7
    assert summary["integer"]["mae"] < summary["comparison"]["models"]["mean"]["mae"] / 2
    assert summary["data"]["classes"] == 0
    assert "Mean absolute error" in (run / "report.html").read_text()
    predicted = spikeloom.predict(run, tmp_path / "edges.csv").set_index("node")["value"]
    assert (predicted - values)[values.index[180:]].abs().mean() < 20  # in the labels' units, on unlabelled nodes


def test_classes_of_whole_graphs(added, tmp_path):
    write_shapes(tmp_path / "graphs.csv", 180, seed=0).to_csv(tmp_path / "classes.csv")
    run, options = tmp_path / "run", {"labels": tmp_path / "classes.csv", "task": "graphs"}
    spikeloom.train(tmp_path / "graphs.csv", run, **options)
    assert is_exact(spikeloom.verify(run))
    summary = spikeloom.report(run)
    assert summary["integer"]["accuracy"] > 0.95
    assert (summary["data"]["example"], summary["data"]["graphs"], summary["data"]["warnings"]) == ("graph", 180, [])
    assert "72 test graphs" in (run / "report.html").read_text()

    truth = write_shapes(tmp_path / "new.csv", 60, seed=1)
    table = spikeloom.predict(run, tmp_path / "new.csv", probabilities=True).set_index("graph")
    assert list(table) == ["class", "confidence", "p_ring", "p_star", "p_wheel"]
    assert (table["class"] == truth[table.index]).mean() > 0.95
    trained = spikeloom.load(run)
    inputs, labels = next(iter(trained.loader("test")))
    assert (trained.model(inputs).argmax(1) == labels).float().mean() > 0.9
    longer = spikeloom.train(tmp_path / "graphs.csv", run, resume=True, epochs=22)
    assert longer["training"]["epochs"] == 22

    write_shapes(tmp_path / "large.csv", 9, seed=2, largest=40)
    with pytest.raises(InputError, match="trained for at most 10"):
        spikeloom.predict(run, tmp_path / "large.csv")
    with pytest.raises(InputError, match="a run on graphs takes no features"):
        spikeloom.predict(run, tmp_path / "new.csv", features="rolling")
    with pytest.raises(InputError, match="snapshots is not an option of the model node-sum"):
        spikeloom.train(tmp_path / "graphs.csv", tmp_path / "other", snapshots=4, **options)


def test_new_inputs_of_another_shape_are_refused(added, tmp_path, monkeypatch):
    write_shapes(tmp_path / "graphs.csv", 60, seed=0).to_csv(tmp_path / "classes.csv")
    spikeloom.train(tmp_path / "graphs.csv", tmp_path / "run", labels=tmp_path / "classes.csv", task="graphs", epochs=1)
    collection = importlib.import_module("graph_classification").GraphCollection

    def with_more_steps(self, dataset):
        return extend.Extension(replace(self, graphs=dataset, steps=self.steps + 1), np.arange(len(dataset.ids)))

    monkeypatch.setattr(collection, "extend", with_more_steps)
    with pytest.raises(
        InputError, match="have 11 time steps and 16 channels, but the network was trained on 10 and 16"
    ):
        spikeloom.predict(tmp_path / "run", tmp_path / "graphs.csv")


@pytest.mark.parametrize(("shape", "dtype"), [((3, 2, 4), "i1"), ((5, 1, 4), "i1"), ((2, 4), "i1"), ((5, 2, 4), "f4")])
def test_a_feature_table_has_the_shape_that_it_states(shape, dtype):
    with pytest.raises(InputError, match=r"must be int8 of shape \[5 or 1, 2, channels\]"):
        extend.FeatureTable(["a", "b"], np.zeros(shape, dtype), steps=5)


@pytest.mark.parametrize("task", ["node-regression", "graphs"])
def test_the_command_line_finds_a_plug_in_by_its_entry_points(task, tmp_path):
    metadata = tmp_path / "plugins-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: plugins\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    paths = [tmp_path, EXAMPLES, *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}

    def command(*line):
        with start_command(*line, env=environment, cwd=tmp_path) as process:
            out, messages = process.communicate()
        assert process.returncode == 0, messages
        return out

    if task == "graphs":
        write_shapes(tmp_path / "edges.csv", 180, seed=0).to_csv(tmp_path / "values.csv")
    else:
        write_values(tmp_path)
    flags, size, header = {
        "graphs": ([], "180 graphs", "graph,class,confidence"),
        "node-regression": (SMALL_FLAGS, "240 nodes", "node,value"),
    }[task]
    assert size in command("train", "edges.csv", "--labels", "values.csv", "--task", task, "--out", "run", *flags)
    assert is_exact(json.loads(command("verify", "run", "--json")))
    assert "report.html" in command("report", "run")
    assert size in command("predict", "run", "edges.csv", "--out", "answers.csv")
    assert (tmp_path / "answers.csv").read_text().startswith(header + "\n")
