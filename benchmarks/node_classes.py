"""SpikeNet's integer network with no option but the labels, on several kinds of graph, and in time.

    python benchmarks/node_classes.py DATA_FOLDER communities airports bitcoin update new_labels newcomers order drift

`airports` reads airports/, `bitcoin` streams/bitcoin-otc.csv, `update` and `new_labels` dblp/, `drift` brain/ and
pubmed-temporal/, and `communities` and `newcomers` those three. `order` generates its graph.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import spikeloom
from spikeloom.runs.folder import Run

Figures = dict[str, float]

_LAST_TRAINED_STEP = 22


def with_baselines(run: Path, metric: str) -> Figures:
    rows = spikeloom.report(run)["comparison"]["models"]
    return {name: row[metric] for name, row in rows.items()}


def communities(folder: Path, run: Path, options: dict[str, Any]) -> Figures:
    figures = {}
    for name in "dblp", "pubmed-temporal", "brain":
        spikeloom.train(folder / name, run / name, **{"train_ratio": 0.4} | options)
        figures |= {f"{name} {model}": score for model, score in with_baselines(run / name, "micro_f1").items()}
    return figures


def airports(folder: Path, run: Path, options: dict[str, Any]) -> Figures:
    figures = {}
    for region in "europe", "usa":
        edges = folder / "airports" / f"{region}-airports.edgelist"
        spikeloom.train(edges, run / region, labels=edges.with_name(f"labels-{region}-airports.txt"), **options)
        figures |= {f"{region} {name}": score for name, score in with_baselines(run / region, "micro_f1").items()}
    return figures


def bitcoin_users(ratings: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame]:
    """Return the unrated edges, whether each user's mean received rating is negative, and the ratings given."""
    labels = ratings.groupby("target")["rating"].mean().lt(0).map({True: "bad", False: "good"})
    given = ratings.groupby("source")["rating"].agg(["count", "mean", "min", "max"])
    given["count"] = np.log1p(given["count"])
    given["negative"] = ratings["rating"].lt(0).groupby(ratings["source"]).mean()
    features = given.reindex(np.union1d(ratings["source"], ratings["target"]), fill_value=0).rename_axis("node")
    return ratings[["source", "target", "time"]], labels, features


def bitcoin(folder: Path, run: Path, options: dict[str, Any]) -> Figures:
    edges, labels, features = bitcoin_users(pd.read_csv(folder / "streams" / "bitcoin-otc.csv"))
    spikeloom.train(edges, run, labels=labels, features=features, split="time", **options)
    baselines = with_baselines(run, "auc")
    summary = spikeloom.simulate(run)
    found = {key: summary["threshold"][key] for key in ("recall", "precision")}
    return {"average precision": summary["integer"]["average_precision"]} | found | baselines


def score(run: Path) -> float:
    return spikeloom.simulate(run)["integer"]["micro_f1"]


def update(folder: Path, run: Path, options: dict[str, Any]) -> Figures:
    """Measure updates. Every run has all the labels from the start, and so the same split."""
    events = pd.read_csv(folder / "dblp" / "dblp.txt", sep=" ", names=["source", "target", "time"])
    step = events["time"].rank(method="dense") - 1
    options = options | {"labels": folder / "dblp" / "node2label.txt"}
    spikeloom.train(events, run / "afresh", **options)
    spikeloom.train(events[step <= _LAST_TRAINED_STEP], run / "early", **options)
    figures = {"afresh": score(run / "afresh")}
    for title, epochs in ("updated", None), ("updated for 0 epochs", 0):
        latest = run / "early"
        for later in range(_LAST_TRAINED_STEP + 1, int(step.max()) + 1):
            latest = Path(
                spikeloom.update(latest, events[step == later], run / f"{title} {later}", epochs=epochs)["run"]
            )
        figures[title] = score(latest)
    return figures


def new_labels(folder: Path, run: Path, options: dict[str, Any]) -> Figures:
    """Train on a quarter of DBLP's labels, take in the others untrained, and score the first test nodes."""
    events = pd.read_csv(folder / "dblp" / "dblp.txt", sep=" ", names=["source", "target", "time"])
    truth = pd.read_csv(folder / "dblp" / "node2label.txt", sep=" ", header=None, index_col=0)[1]
    first = truth.sample(frac=0.25, random_state=options["seed"])
    spikeloom.train(events, run / "few", labels=first, **options)
    spikeloom.update(run / "few", out=run / "all", labels=truth, epochs=0)
    old = Run(run / "few").data
    tested = [old.ids[node] for node in old.split.test]
    answers = {name: spikeloom.predict(run / name, events).set_index("node")["class"] for name in ("few", "all")}
    return {name: np.mean(found[tested] == truth.rename(str)[tested].astype(str)) for name, found in answers.items()}


def newcomers(folder: Path, run: Path, options: dict[str, Any]) -> Figures:
    """Set the mean confidence for nodes that training never saw beside their accuracy."""
    graphs = {
        "dblp": (folder / "dblp" / "dblp.txt", folder / "dblp" / "node2label.txt", {"split": "time"}),
        "demo": (
            folder / "pubmed-temporal" / "edges.csv",
            folder / "pubmed-temporal" / "labels.csv",
            {"split": "time"},
        ),
        "brain": (folder / "brain" / "edges.csv.gz", folder / "brain" / "labels.csv", {"inductive": True}),
    }
    figures = {}
    for name, (events, truth, hiding) in graphs.items():
        spikeloom.train(events, run / name, labels=truth, **hiding, **options)
        data = Run(run / name).data
        found = (
            spikeloom.predict(run / name, events).set_index("node").loc[[data.ids[node] for node in data.split.test]]
        )
        figures[f"{name} accuracy"] = np.mean(found["class"] == np.array(data.classes)[data.labels[data.split.test]])
        figures[f"{name} confidence"] = found["confidence"].mean()
    return figures


def hubs_and_leaves(seed: int) -> tuple[pd.DataFrame, dict[int, str]]:
    """Generate 16 snapshots of 2,000 nodes, a quarter of which are three times as active as the others."""
    random = np.random.default_rng(seed)
    is_hub = random.random(2_000) < 0.25
    chances = np.where(is_hub, 3.0, 1.0)
    source, target = random.choice(len(is_hub), (2, 48_000), p=chances / chances.sum())
    events = pd.DataFrame({"source": source, "target": target, "time": random.integers(16, size=len(source))})
    return events, dict(enumerate(np.where(is_hub, "hub", "leaf")))


def ordered_visits(seed: int) -> tuple[pd.DataFrame, dict[int, str]]:
    """Generate 16 snapshots in which 1,200 nodes each visit two groups. A node's class is the one that comes first.

    Both visits fall in the first half. In the second half, all nodes meet at random.
    """
    random = np.random.default_rng(seed)
    nodes, members = 1_200, 20
    first = random.integers(2, size=nodes)
    source, time = np.repeat(np.arange(nodes), 16), np.tile(np.arange(16), nodes)
    visited = nodes + members * (first[source] ^ (time >= 4)) + random.integers(members, size=len(source))
    target = np.where(time < 8, visited, random.integers(nodes, size=len(source)))
    events = pd.DataFrame({"source": source, "target": target, "time": time})
    return events, dict(enumerate(np.where(first, "second group first", "first group first")))


def order(folder: Path, run: Path, options: dict[str, Any]) -> Figures:
    events, classes = ordered_visits(options["seed"])
    figures = {}
    for name, more in ("default", {}), ("4 steps", {"recent_snapshots": 4}), ("recency 0.5", {"recency": 0.5}):
        steps = spikeloom.train(events, run / name, labels=classes, **more, **options)["data"]["steps"]
        figures |= {name: score(run / name), f"{name}, steps": steps}
    return figures


def drift(folder: Path, run: Path, options: dict[str, Any]) -> Figures:
    """Train on a graph's early events, update with all the others, and score the same test nodes."""
    graphs = {"hubs": (*hubs_and_leaves(options["seed"]), 8)}
    for name, file in ("brain", "edges.csv.gz"), ("pubmed-temporal", "edges.csv"):
        events = pd.read_csv(folder / name / file).set_axis(["source", "target", "time"], axis=1)
        cut = 8 if name == "brain" else events["time"].quantile(0.4)
        graphs[name] = events, dict(pd.read_csv(folder / name / "labels.csv").values), cut
    figures = {}
    for name, (events, labels, cut) in graphs.items():
        past = events[events["time"] < cut]
        known = {*past["source"], *past["target"]}
        spikeloom.train(past, run / name, labels={node: labels[node] for node in known & labels.keys()}, **options)
        figures[name] = score(run / name)
        for title, epochs in (f"{name}, --epochs 0", 0), (f"{name}, updated", None):
            spikeloom.update(run / name, events[events["time"] >= cut], run / title, epochs=epochs)
            figures[title] = score(run / title)
    return figures


EXPERIMENTS: dict[str, Callable[[Path, Path, dict[str, Any]], Figures]] = {
    experiment.__name__: experiment
    for experiment in (communities, airports, bitcoin, update, new_labels, newcomers, order, drift)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("experiments", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--options", type=json.loads, default={}, help="those of spikeloom.train, as JSON")
    arguments = parser.parse_args()
    for name in arguments.experiments:
        rows = []
        for seed in range(arguments.seeds):
            with tempfile.TemporaryDirectory() as scratch:
                rows.append(EXPERIMENTS[name](arguments.folder, Path(scratch), arguments.options | {"seed": seed}))
            print(name, seed, rows[-1], file=sys.stderr, flush=True)
        print(name, pd.DataFrame(rows).agg(["mean", "std", "min", "max"]).T.round(4).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
