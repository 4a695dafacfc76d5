"""StreamNet's integer network on public event streams, over several seeds.

    python benchmarks/stream_accuracy.py DATA_FOLDER dyglib sampled tgb events ranking
    python benchmarks/stream_accuracy.py DATA_FOLDER dyglib --part validation --options '{"widths": [96, 48]}'

`dyglib`, `sampled` and `tgb` are the protocols for links, on wikipedia.csv, ml_uci.csv, ml_enron.csv and
ml_canparl.csv. `events` is distrust on bitcoin-otc.csv. `ranking` gives the MRR of each report, on those five and
movielens/ratings.csv, and checks each first seed's spikes on lava-stock.
`tgb` needs `pip install --no-deps py-tgb`.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from stream_protocols import LINK_SETS, Benchmark

import spikeloom

Figures = dict[str, float]

_RANKED: dict[str, tuple[str, dict[str, Any]]] = {
    "movielens": ("movielens/ratings.csv", {"columns": "userId,movieId,timestamp", "bipartite": True}),
    "bitcoin-otc": ("bitcoin-otc.csv", {}),
    **{name: (file, {}) for name, file in LINK_SETS.items()},
}


def dyglib(benchmark: Benchmark, run: Path, options: dict[str, Any]) -> Figures:
    benchmark.train(run, hides_nodes=True, **options)
    return benchmark.average_precisions(run)


def tgb(benchmark: Benchmark, run: Path, options: dict[str, Any]) -> Figures:
    benchmark.train(run, hides_nodes=False, **options)
    return {"mrr": benchmark.mrr(run)} | own_figures(run)


def sampled(benchmark: Benchmark, run: Path, options: dict[str, Any]) -> Figures:
    benchmark.train(run, hides_nodes=False, **options)
    return {"mrr": benchmark.sampled_mrr(run)}


def events(folder: Path, run: Path, options: dict[str, Any]) -> Figures:
    data = folder / "bitcoin-otc.csv"
    baselines = spikeloom.compare(
        data, run, task="events", event_labels="distrust", outcomes="rating", outcome_delay=0, **options
    )
    rows = list(baselines["comparison"]["models"].items())[1:]
    return own_figures(run) | {f"{name} {key}": row[key] for name, row in rows for key in ("average_precision", "auc")}


def ranking(data: Path, reading: dict[str, Any], run: Path, options: dict[str, Any]) -> Figures:
    spikeloom.train(data, run, task="links", **reading, **options)
    rules = list(spikeloom.report(run)["comparison"]["models"].items())
    figures = {f"{name} mrr": row["mrr"] for name, row in rules} | own_figures(run)
    if not options["seed"]:
        checked = spikeloom.verify(run, backend="lava-stock")["verify"]["lava-stock"]
        figures |= {f"lava-stock {key}": checked[key] for key in ("spikes", "mismatches")}
    return figures


def own_figures(run: Path) -> Figures:
    """Return a run's figures as `spikeloom simulate` reports them."""
    summary = spikeloom.simulate(run)
    return {
        "average_precision": summary["integer"]["average_precision"],
        "auc": summary["integer"]["auc"],
        "operations": summary["energy"]["synaptic_ops_per_query"],
        "graded": summary["energy"]["work_per_node"]["graded"],
        "range_violations": summary["integer"]["range_violations"],
        "cores": summary["fit"]["cores"],
    }


def over_seeds(title: str, trial: Callable[[Path, dict[str, Any]], Figures], arguments: argparse.Namespace) -> None:
    rows = []
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as scratch:
            run = (arguments.keep or Path(scratch)) / f"{title.replace(' ', '-')}-{seed}"
            rows.append(trial(run, arguments.options | {"seed": seed}))
    print(title, pd.DataFrame(rows).agg(["mean", "std", "min", "max"]).T.round(4).to_string(), sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("protocols", nargs="+", choices=["dyglib", "sampled", "tgb", "events", "ranking"])
    parser.add_argument("--sets", nargs="+", choices=_RANKED, default=list(_RANKED))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--part", choices=["validation", "test"], default="test", help="for the protocols' scores")
    parser.add_argument("--options", type=json.loads, default={}, help="those of spikeloom.train, as JSON")
    parser.add_argument("--in-batches", action="store_true", help="for dyglib: see a time's earlier batches too")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    arguments = parser.parse_args()
    if "events" in arguments.protocols:
        over_seeds("bitcoin-otc events", partial(events, arguments.folder), arguments)
    for name in arguments.sets if "ranking" in arguments.protocols else ():
        file, reading = _RANKED[name]
        over_seeds(f"{name} ranking", partial(ranking, arguments.folder / file, reading), arguments)
    for name in filter(LINK_SETS.__contains__, arguments.sets):
        benchmark = Benchmark(arguments.folder, name, arguments.part, arguments.in_batches)
        if "dyglib" in arguments.protocols:
            print(f"{name} EdgeBank {benchmark.edge_bank():.4f}", flush=True)
            over_seeds(f"{name} dyglib", partial(dyglib, benchmark), arguments)
        if "sampled" in arguments.protocols:
            for batch in 1, 20, 200:
                print(f"{name} EdgeBank in batches of {batch}: {benchmark.sampled_edge_bank(batch):.4f}", flush=True)
            over_seeds(f"{name} sampled", partial(sampled, benchmark), arguments)
        if "tgb" in arguments.protocols:
            print(f"{name} recency rule {benchmark.mrr(None):.4f}", flush=True)
            over_seeds(f"{name} tgb", partial(tgb, benchmark), arguments)


if __name__ == "__main__":
    main()
