"""SpikeNet's integer network with no option but the labels, on graphs whose classes are not communities, and in time.

    python benchmarks/node_classes.py DATA_FOLDER airports bitcoin update

`airports` reads airports/, `bitcoin` streams/bitcoin-otc.csv, and `update` dblp/. `update` times the commands, so
run nothing beside it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import spikeloom

Figures = dict[str, float]

_LAST_TRAINED_STEP = 22


def with_rivals(run: Path, metric: str) -> Figures:
    rows = spikeloom.report(run)["comparison"]["models"]
    return {name: row[metric] for name, row in rows.items()}


def airports(folder: Path, run: Path, options: dict[str, Any]) -> Figures:
    figures = {}
    for region in "europe", "usa":
        edges = folder / "airports" / f"{region}-airports.edgelist"
        spikeloom.train(edges, run / region, labels=edges.with_name(f"labels-{region}-airports.txt"), **options)
        figures |= {f"{region} {name}": score for name, score in with_rivals(run / region, "micro_f1").items()}
    return figures


def bitcoin_users(ratings: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame]:
    """The edges without their ratings, whether each user's mean received rating is negative, and those they gave."""
    labels = ratings.groupby("target")["rating"].mean().lt(0).map({True: "bad", False: "good"})
    given = ratings.groupby("source")["rating"].agg(["count", "mean", "min", "max"])
    given["count"] = np.log1p(given["count"])
    given["negative"] = ratings["rating"].lt(0).groupby(ratings["source"]).mean()
    features = given.reindex(np.union1d(ratings["source"], ratings["target"]), fill_value=0).rename_axis("node")
    return ratings[["source", "target", "time"]], labels, features


def bitcoin(folder: Path, run: Path, options: dict[str, Any]) -> Figures:
    edges, labels, features = bitcoin_users(pd.read_csv(folder / "streams" / "bitcoin-otc.csv"))
    spikeloom.train(edges, run, labels=labels, features=features, split="time", **options)
    rivals = with_rivals(run, "auc")
    summary = spikeloom.simulate(run)
    found = {key: summary["threshold"][key] for key in ("recall", "precision")}
    return {"average precision": summary["integer"]["average_precision"]} | found | rivals


def seconds_for(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "spikeloom", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started


def update(folder: Path, run: Path, options: dict[str, Any]) -> Figures:
    """Every run has all the labels from the start, and so the same split."""
    events = pd.read_csv(folder / "dblp" / "dblp.txt", sep=" ", names=["source", "target", "time"])
    step = events["time"].rank(method="dense") - 1
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    flags.append(f"--labels={folder / 'dblp' / 'node2label.txt'}")

    def table(name: str, rows: pd.Series) -> Path:
        events[rows].to_csv(run / f"{name}.csv", index=False)
        return run / f"{name}.csv"

    def score(name: str) -> float:
        return spikeloom.simulate(run / name)["integer"]["micro_f1"]

    fresh_seconds = seconds_for("train", table("all", step >= 0), "--out", run / "fresh", *flags)
    latest = str(_LAST_TRAINED_STEP)
    seconds_for("train", table(latest, step <= _LAST_TRAINED_STEP), "--out", run / latest, *flags)
    seconds = []
    for later in range(_LAST_TRAINED_STEP + 1, int(step.max()) + 1):
        seconds.append(seconds_for("update", run / latest, table(str(later), step == later), "--out", run / str(later)))
        latest = str(later)
    seconds_for("update", run / str(_LAST_TRAINED_STEP), run / "all.csv", "--out", run / "longer", "--epochs=10")
    scores = {"afresh": score("fresh"), "updated": score(latest), "updated at once, for 10 epochs": score("longer")}
    return scores | {"seconds afresh": fresh_seconds, "seconds of the slowest update": max(seconds)}


EXPERIMENTS: dict[str, Callable[[Path, Path, dict[str, Any]], Figures]] = {
    experiment.__name__: experiment for experiment in (airports, bitcoin, update)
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
