"""A small generated graph as a user's tables, and the command line."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from spikeloom.cli.app import app

CLASSES = "red", "<script>alert(1)</script>", "=1+1"
SMALL = {"widths": (16, 8), "fanouts": (3, 2), "feature_size": 8, "epochs": 8, "batch_size": 32, "dropout": 0.2}
SMALL |= {"learning_rate": 0.02, "validation_ratio": 0.15}
SMALL_FLAGS = [f"--{name.replace('_', '-')}={str(value).strip('()')}" for name, value in SMALL.items()]


def graph_tables(nodes=240, events=2_000, seed=0):
    """Three communities. Node n is in class n % 3, and appears later the larger n is."""
    random = np.random.default_rng(seed)
    source, target = random.integers(nodes, size=(2, events))
    target = np.where(random.random(events) < 0.95, target // 3 * 3 + source % 3, target)
    year = 2015 + np.maximum(random.integers(5, size=events), np.maximum(source, target) * 4 // nodes)
    ids = np.array([f"n{node}" for node in range(nodes)])
    edges = pd.DataFrame({"source": ids[source], "target": ids[target], "time": year})
    return edges, pd.DataFrame({"node": ids, "label": np.resize(CLASSES, nodes)})


def write_graph(folder):
    for name, table in zip(("edges", "labels"), graph_tables(), strict=True):
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    summary = json.loads(result.stdout) if "--json" in arguments and result.stdout else None
    return SimpleNamespace(status=result.exit_code, out=result.stdout, err=result.stderr, summary=summary)


def start_command(*arguments, **options):
    line = [sys.executable, "-m", "spikeloom", *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
