"""Memory and time of `spikeloom stream` on a tenth of DARPA's events, and on all 4.5 million.

    python benchmarks/stream_scale.py DATA_FOLDER

It trains on the first 200,000 rows of darpa.zip. Each stream starts with no history, keeps a state, and writes its
answers to a file. The time of an empty stream, which is that of starting, is taken off both.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from itertools import islice
from pathlib import Path
from typing import Any

_TRAINING_ROWS = 200_000
_ALL_ROWS = 4_554_344


def first_rows(archive: Path, count: int, out: Path) -> Path:
    with zipfile.ZipFile(archive) as packed, out.open("wb") as file:
        largest = max(packed.infolist(), key=lambda member: member.file_size)
        file.writelines(islice(packed.open(largest), count))
    return out


def command(*arguments: object) -> tuple[dict[str, Any], float, float]:
    """Run a command, and return its summary, its seconds, and its peak resident memory in GB."""
    started = time.perf_counter()
    line = [sys.executable, "-m", "spikeloom", *map(str, arguments), "--json"]
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        assert process.stdout
        summary = json.loads(process.stdout.read())
        peak_kb = os.wait4(process.pid, 0)[2].ru_maxrss
    return summary, time.perf_counter() - started, peak_kb * 1_024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    archive = parser.parse_args().folder / "darpa.zip"
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run = scratch / "run"
        training = first_rows(archive, _TRAINING_ROWS, scratch / "training.csv")
        command("train", training, "--out", run, "--task=links", "--columns=1,2,3", "--date-order=mdy", "--epochs=3")
        found = []
        for number, rows in enumerate([100, 0, _ALL_ROWS // 10, _ALL_ROWS]):  # the first compiles
            data = first_rows(archive, rows, scratch / "events.csv")
            files = "--state", scratch / f"{number}.state", "--out", scratch / f"{number}.csv"
            found.append(command("stream", run, data, "--history=none", *files))
    start_up = found[1][1]
    for summary, seconds, peak in found[2:]:
        each = (seconds - start_up) / summary["stream"]["answered"] * 1e6
        print(f"{seconds:.1f} s, {each:.2f} µs an event, {peak:.2f} GB at most: {summary['stream']}")


if __name__ == "__main__":
    main()
