"""Whole commands, beside another installation's, such as that of the last release.

`predict` scores one later event, on a run that each installation has trained for one epoch to tell DARPA's attackers
from its other hosts. No command finds cached features, and only the cold demo finds no compiled kernel.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd
from timing import Race, race


def commands(python: str, folder: Path, *lines: str, is_cold: bool = False) -> None:
    """Run each line's command in `folder`, which has the caches."""
    folder.mkdir(exist_ok=True)
    for cache in ["features"] + ["kernels"] * is_cold:
        shutil.rmtree(folder / cache, ignore_errors=True)
    caches = {"NUMBA_CACHE_DIR": str(folder / "kernels"), "SPIKELOOM_CACHE": str(folder / "features")}
    caches["PYTHONDONTWRITEBYTECODE"] = ""  # or a checkout would be compiled anew each time
    for line in lines:
        arguments = [python, "-m", "spikeloom", *line.split()]
        subprocess.run(arguments, cwd=folder, env=os.environ | caches, check=True, capture_output=True)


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


def races(folder: Path, release: str | None) -> Iterator[Race]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)

        def both(job: str, *lines: str, repeats: int = 3, is_cold: bool = False) -> Race:
            own = {"this installation": partial(commands, sys.executable, scratch / "own", *lines, is_cold=is_cold)}
            other = {"the other": partial(commands, release, scratch / "other", *lines, is_cold=is_cold)}
            return race(job, own, other if release else {}, repeats)

        (scratch / "dblp").symlink_to(folder / "dblp")
        write_darpa(folder / "streams" / "darpa.zip", scratch)
        yield both("--help", "--help")
        yield both("demo, cold", "demo --overwrite", repeats=1, is_cold=True)
        yield both("demo, warm", "demo --overwrite")
        predicting = "predict run ../dblp --out=all.csv --overwrite"
        yield both("DBLP to every prediction", "train ../dblp --out=run --overwrite", predicting, repeats=1)
        yield both("one epoch on DARPA", "train ../data --out=run --epochs=1 --overwrite", repeats=1)
        for event in "known", "new":
            yield both(f"predict, {event} target", f"predict run ../{event}.csv --out=out.csv --overwrite", repeats=7)
