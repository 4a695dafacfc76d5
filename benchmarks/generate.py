"""A seeded, labelled, growing graph with skewed degrees, of the size of Tmall or Patent.

    python benchmarks/generate.py patent FOLDER

Nodes arrive at an even pace, and each has an event when it does. An event joins nodes that exist, drawn by
heavy-tailed weights, and more often than not of one class. Ids are shuffled, so neighbours lie apart in memory.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd


class Size(NamedTuple):
    nodes: int
    events: int
    times: int
    classes: int


SIZES = {"patent": Size(2_738_012, 13_960_811, 13, 6), "tmall": Size(577_314, 4_807_545, 186, 5)}
_SAME_CLASS, _TAIL = 0.6, 1.5


def generate(name: str, folder: Path, scale: float = 1.0, seed: int = 0) -> None:
    """Write `edges.csv` and `labels.csv`."""
    random, size = np.random.default_rng(seed), SIZES[name]
    nodes, events = round(size.nodes * scale), round(size.events * scale)
    labels, weights = random.integers(size.classes, size=nodes), 1 + random.pareto(_TAIL, nodes)
    arrival = np.arange(nodes) * size.times // nodes
    time = np.concatenate([arrival, random.integers(size.times, size=events - nodes)])
    arrived = np.searchsorted(arrival, time, side="right")

    def draw(candidates: np.ndarray, before: np.ndarray) -> np.ndarray:
        totals = weights[candidates].cumsum()
        reach = totals[np.maximum(np.searchsorted(candidates, before), 1) - 1]
        return candidates[np.searchsorted(totals, random.random(len(before)) * reach)]

    everyone = np.arange(nodes)
    source, target = np.concatenate([everyone, draw(everyone, arrived[nodes:])]), draw(everyone, arrived)
    wanted = np.where(random.random(events) < _SAME_CLASS, labels[source], -1)
    for label in range(size.classes):
        target[wanted == label] = draw(np.flatnonzero(labels == label), arrived[wanted == label])
    ids = random.permutation(nodes)
    folder.mkdir(parents=True, exist_ok=True)
    edges = pd.DataFrame({"source": ids[source], "target": ids[target], "time": time})
    edges.sort_values("time", kind="stable").to_csv(folder / "edges.csv", index=False)
    pd.DataFrame({"node": ids, "label": labels}).to_csv(folder / "labels.csv", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1.0, help="share of the nodes and events")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    generate(arguments.size, arguments.folder, arguments.scale, arguments.seed)


if __name__ == "__main__":
    main()
