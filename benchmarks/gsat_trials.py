"""Training and scoring one model on one graph, for the GSAT benchmarks. Finished trials are logged and not repeated."""

import argparse
import json
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gsat_baselines import BaselineTrainer

from spikeloom.base.settings import Settings
from spikeloom.conversion.network import Network
from spikeloom.conversion.quantizer import quantize
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.reporting.activity import Activity
from spikeloom.sim.executor import execute
from spikeloom.graphs.source import Source
from spikeloom.steps.preparation import prepare
from spikeloom.training.gsat_trainer import GsatTrainer
from spikeloom.training.loop import Task

warnings.filterwarnings("ignore", "Sparse")

SEEDS = range(5)
# Every model tries each of these, and keeps the one with the best mean validation score.
GRID = (
    {"dropout": 0.85, "weight_decay": 2e-3},
    {"dropout": 0.6, "weight_decay": 5e-3},
    {"dropout": 0.4, "weight_decay": 1e-4},
)
TUNING_SEEDS, MOST_EDGES_FOR_SEVERAL = 3, 100_000  # on a larger graph GAT takes minutes, so all get one seed
SPARSE_INPUT_BELOW = 0.05  # with more non-zero features than this, PyTorch's dense product is the faster one
SPLIT_WHERE_NONE = {"train_ratio": 0.2, "validation_ratio": 0.1}


@dataclass(frozen=True)
class Graph:
    """`added` is the number of random edges to add, as a share of the graph's own."""

    path: Path
    added: float = 0.0

    def task(self, settings: Settings) -> Task:
        dataset = read_dataset(self.path, settings)
        if self.added:
            count = round(self.added * np.count_nonzero(dataset.source < dataset.target))
            extra = np.random.default_rng(settings.seed).integers(len(dataset.ids), size=(2, count), dtype=np.int32)
            source, target = np.concatenate([[dataset.source, dataset.target], extra], 1)
            dataset = replace(dataset, source=source, target=target, time=np.zeros(len(source), np.int64))
        if dataset.split is None:
            settings = settings.model_copy(update=SPLIT_WHERE_NONE)
        prepared = prepare(dataset, settings)
        return Task(prepared.whole, dataset.labels, len(dataset.classes), prepared.split)


def parser(description: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("data", nargs="+", type=Path)
    made.add_argument("--log", type=Path, default=Path("runs/gsat-trials.jsonl"), help="delete it to start afresh")
    return made


def attention_of(network: Network, source: Source) -> dict[str, Any]:
    activity = Activity(network, source)
    activity.add(*execute(network, source, np.arange(len(source.graph.ids))))
    return activity.attention()


def trial(log: Path, graph: Graph, model: str, **options: Any) -> dict[str, Any]:
    """GSAT's scores are its integer network's."""
    key = {"graph": graph.path.name, "added": graph.added, "model": model, "options": options}
    log.parent.mkdir(parents=True, exist_ok=True)
    log.touch()
    for done in map(json.loads, log.read_text().splitlines()):
        if done["key"] == key:
            return done
    settings = Settings.parse({"model": "gsat"} | options)
    task = graph.task(settings)
    is_sparse = task.source.features.nnz < SPARSE_INPUT_BELOW * np.prod(task.source.features.shape)
    trainer = GsatTrainer(settings, task) if model == "gsat" else BaselineTrainer(model, settings, task, is_sparse)
    history = trainer.train()
    everyone, test = np.arange(len(task.labels)), task.split.test
    is_right = trainer.float_predictions(task.source, everyone) == task.labels
    result = {"key": key, "validation": history.epochs[history.best_epoch - 1]["validation_micro_f1"]}
    if model == "gsat":
        result |= {"float": is_right[test].mean()} | attention_of(quantize(trainer.checkpoint()), task.source)
        is_right = trainer.integer_predictions(everyone) == task.labels
    result["test"] = is_right[test].mean()
    with np.load(graph.path) as archive:
        if "target_idx" in archive:
            result["targets"] = is_right[archive["target_idx"]].mean()
    with log.open("a") as file:
        file.write(json.dumps(result) + "\n")
    return result


def tuned(log: Path, graph: Graph, model: str, **options: Any) -> dict[str, Any]:
    with np.load(graph.path) as archive:
        seeds = SEEDS[: TUNING_SEEDS if len(archive["adj_data"]) <= MOST_EDGES_FOR_SEVERAL else 1]

    def validation(candidate: dict[str, Any]) -> float:
        return sum(trial(log, graph, model, seed=seed, **candidate)["validation"] for seed in seeds)

    return max((options | point for point in GRID), key=validation)


def over_seeds(log: Path, graph: Graph, model: str, options: dict[str, Any]) -> list[dict[str, Any]]:
    return [trial(log, graph, model, seed=seed, **options) for seed in SEEDS]


def spread(shares: list[float]) -> str:
    return f"{100 * np.mean(shares):.1f} ± {100 * np.std(shares, ddof=1):.1f}"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
