"""The time to a first result, beside another installation's, such as that of the last release.

    python benchmarks/first_result.py OTHER_PYTHON demo
    python benchmarks/first_result.py OTHER_PYTHON predict --darpa darpa.zip

`demo` starts with no compiled kernel and no cached features. `predict` scores one later event, on a run that each
installation has trained for one epoch to tell DARPA's attackers from its other hosts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd
from timing import median_seconds


def command(python: str, folder: Path, *arguments: str) -> float:
    """Run a command and return its seconds. `folder` has the caches."""
    folder.mkdir(exist_ok=True)
    caches = {"NUMBA_CACHE_DIR": str(folder / "kernels"), "SPIKELOOM_CACHE": str(folder / "features")}
    started = time.perf_counter()
    line = [python, "-m", "spikeloom", *arguments]
    subprocess.run(line, cwd=folder, env=os.environ | caches, check=True, capture_output=True)
    return time.perf_counter() - started


def write_darpa(archive: Path, folder: Path) -> None:
    events = pd.read_csv(archive, header=None, names=["source", "target", "time", "attack"], dtype=str)
    dates = pd.to_datetime(events["time"], format="%m/%d/%Y-%H:%M", errors="coerce")
    events = events.assign(time=(dates - dates.min()) // pd.Timedelta(minutes=1)).dropna().astype({"time": int})
    hosts = pd.concat([events["source"], events["target"]]).drop_duplicates()
    attackers = events["source"][events.pop("attack") != "-"]
    (folder / "data").mkdir()
    events.to_csv(folder / "data" / "edges.csv", index=False)
    pd.DataFrame({"node": hosts, "label": hosts.isin(attackers)}).to_csv(folder / "data" / "labels.csv", index=False)
    later = events.tail(1).assign(time=events["time"].max() + 1)
    later.to_csv(folder / "known.csv", index=False)
    later.assign(target="a new host").to_csv(folder / "new.csv", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other_python")
    parser.add_argument("job", choices=["demo", "predict"])
    parser.add_argument("--darpa", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pythons = {"here": sys.executable, "there": arguments.other_python}
        sides = {side: partial(command, python, folder / side) for side, python in pythons.items()}
        if arguments.job == "demo":
            print("demo:", {side: run("demo") for side, run in sides.items()})
            return
        write_darpa(arguments.darpa, folder)
        for run in sides.values():
            run("train", "../data", "--out=run", "--epochs=1")
        for event in "known", "new":
            jobs = {
                side: partial(run, "predict", "run", f"../{event}.csv", "--out=out.csv") for side, run in sides.items()
            }
            print(f"predict, {event} target:", median_seconds(jobs, 3))


if __name__ == "__main__":
    main()
