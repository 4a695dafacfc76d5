"""This Spikeloom's built-in training and inference against another installation's, in turns.

    python benchmarks/against_release.py DATA OTHER_PYTHON

Each turn trains a few epochs with `speed.py`'s sizes, and scores the test nodes on the native engine.
"""

import argparse
import json
import statistics
import subprocess
import sys

from speed import OPTIONS

# It must run on every release, whose runs name their data differently.
_TURN = """
import json, statistics, sys, tempfile, time
import spikeloom
from spikeloom.runs.folder import Run
from spikeloom.sim.executor import classify

with tempfile.TemporaryDirectory() as folder:
    spikeloom.train(sys.argv[1], folder, **json.loads(sys.argv[2]))
    spikeloom.convert(folder)
    run = Run(folder)
    data = run.graph if hasattr(run, "graph") else run.data  # each release has its own private names
    source, split = data.whole if hasattr(data, "whole") else data.source, data.split
    passes = []
    for _ in range(10):
        started = time.perf_counter()
        classify(run.network, source, split.test)
        passes.append(time.perf_counter() - started)
    manifest = json.loads((run.path / "run.json").read_text())["content"]
    epochs = [epoch["seconds"] for epoch in manifest["training"]["epochs"]]
print(json.dumps({"epoch": statistics.median(epochs[1:]), "inference": statistics.median(passes[1:])}))
"""


def turn(python: str, data: str) -> dict[str, float]:
    line = [python, "-I", "-c", _TURN, data, json.dumps(OPTIONS | {"epochs": 8})]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("other_python")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    pythons = sys.executable, arguments.other_python
    turns = [[turn(python, arguments.data) for python in pythons] for _ in range(arguments.turns)]
    for job in "epoch", "inference":
        own, other = (statistics.median(both[side][job] for both in turns) for side in range(2))
        print(f"{job}: {own:.3f} s here and {other:.3f} s there, a ratio of {own / other:.3f}")


if __name__ == "__main__":
    main()
