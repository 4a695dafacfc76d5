"""Time, memory and disk of train, convert, predict, simulate and report on a generated graph.

    python benchmarks/scale.py patent --scales 0.1 1
    python benchmarks/scale.py tmall --snapshots 19

One epoch at a 40% split, widths 512 and 10, and a prediction for every node. `seconds` ends there.
Memory is the peak that is not mapped
from a file, and disk is the peak growth of the file system; both are sampled 20 times a second.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from generate import SIZES, generate

from spikeloom.base import storage

_OPTIONS = "--train-ratio=0.4", "--epochs=1", "--widths=512,10", "--feature-size=80"
_OPTIONS += "--label-input=none", "--recent-snapshots=all"
_OPTIONS += "--batch-size=1024", "--alpha=1", "--dropout=0.7", "--recency=1", "--schedule=constant"  # the authors'


def watch(folder: Path, used_before: int, *arguments: str) -> dict[str, float]:
    command, environment = [sys.executable, "-m", "spikeloom", *arguments], {"SPIKELOOM_CACHE": str(folder / "cache")}
    started, memory, disk = time.perf_counter(), 0, 0
    process = psutil.Popen(command, cwd=folder, env=os.environ | environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            usage = process.memory_info()
            memory = max(memory, usage.rss - usage.shared)
        disk = max(disk, shutil.disk_usage(folder).used - used_before)
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{arguments[0]} failed")
    return {"seconds": time.perf_counter() - started, "memory_gb": memory / 1e9, "disk_gb": disk / 1e9}


def measure(size: str, scale: float, snapshots: int, folder: Path) -> dict[str, Any]:
    used = shutil.disk_usage(folder).used
    generate(size, folder / "data", scale)
    steps = {
        "train": watch(folder, used, "train", "data", "--out=run", f"--snapshots={snapshots}", *_OPTIONS),
        "convert": watch(folder, used, "convert", "run"),
        "predict": watch(folder, used, "predict", "run", "data", "--out=classes.csv"),
    }
    later_steps = {step: watch(folder, used, step, "run") for step in ("simulate", "report")}
    graph = storage.load(folder / "run" / "graph.safetensors", "graph").arrays
    manifest = storage.load(folder / "run" / "run.json", "run").content
    table = pd.read_csv(folder / "classes.csv", dtype=str).set_index("node").loc[json.loads(graph["ids"].tobytes())]
    predicted, truth = table["class"].to_numpy()[graph["test"]], graph["labels"][graph["test"]]
    seconds = sum(step["seconds"] for step in steps.values())
    return {key: manifest["description"][key] for key in ("nodes", "events", "snapshots")} | {
        "steps": steps | later_steps,
        "epoch_seconds": manifest["training"]["epochs"][0]["seconds"],
        "seconds": seconds,
        "microseconds_per_node": 1e6 * seconds / len(table),
        "integer_micro_f1": float(np.mean(predicted == np.array(manifest["classes"])[truth])),
        "chance": float(np.bincount(truth).max() / len(truth)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("--scales", type=float, nargs="+", default=[1.0])
    parser.add_argument("--snapshots", type=int, help="default: one for each time")
    parser.add_argument("--folder", help="where to work; default: the temporary folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        measure(arguments.size, 0.001, 13, Path(folder).resolve())  # so that no compilation is timed
    for scale in arguments.scales:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            snapshots = arguments.snapshots or SIZES[arguments.size].times
            print(json.dumps(measure(arguments.size, scale, snapshots, Path(folder).resolve())), flush=True)


if __name__ == "__main__":
    main()
