"""How long reading a file takes, here and in another installation of Spikeloom.

    python benchmarks/reading.py darpa.zip
    python benchmarks/reading.py darpa.zip --against other/.venv/bin/python darpa.csv

Each reading is a fresh process, and the two take turns. Imports are not timed. The DARPA stream (Stream-AD/MIDAS on
GitHub) has ten rows dated 07/32/1998; change them to 07/31/1998 first.
"""

import argparse
import json
import statistics
import subprocess
import sys

READ_ONCE = """
import json, resource, sys, time
from spikeloom.graphs.readers.dispatch import DataSettings, read_dataset

wall, cpu = time.perf_counter(), time.process_time()
dataset = read_dataset(sys.argv[1], DataSettings())
print(json.dumps({
    "wall_seconds": time.perf_counter() - wall,
    "cpu_seconds": time.process_time() - cpu,
    "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
    "nodes": len(dataset.ids),
    "events": len(dataset.source),
}))
"""


def read_once(python: str, file: str) -> dict[str, float]:
    # With -I, a checkout in the working folder cannot stand in for the interpreter's own Spikeloom.
    result = subprocess.run([python, "-I", "-c", READ_ONCE, file], stdout=subprocess.PIPE, check=True)
    return json.loads(result.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--against", nargs=2, metavar=("PYTHON", "FILE"))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    jobs = {"this": (sys.executable, options.file)}
    if options.against:
        jobs["other"] = tuple(options.against)
    results: dict[str, list[dict[str, float]]] = {name: [] for name in jobs}
    for _ in range(options.repeats):
        for name, job in jobs.items():
            results[name].append(read_once(*job))
    for name, runs in results.items():
        medians = {key: round(statistics.median(run[key] for run in runs), 1) for key in runs[0]}
        print(name, jobs[name][1], json.dumps(medians))


if __name__ == "__main__":
    main()
