"""Training and scoring one model on one graph, for the GSAT benchmarks. Finished trials are logged and not repeated."""

import argparse
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gsat_baselines import baseline_trainer
from trial_log import logged

from spikeloom.conversion.network import Network
from spikeloom.graphs.data import Data
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.source import Source
from spikeloom.reporting.activity import Activity
from spikeloom.sim.executor import execute
from spikeloom.training.models import parse_settings
from spikeloom.training.preparation import prepare
from spikeloom.training.settings import Settings
from spikeloom.training.trainer import Trainer

warnings.filterwarnings("ignore", "Sparse")

SEEDS = range(5)
# Every model tries each of these, and keeps the one with the best mean validation score.
GRID = (
    {"dropout": 0.85, "weight_decay": 2e-3},
    {"dropout": 0.6, "weight_decay": 5e-3},
    {"dropout": 0.4, "weight_decay": 1e-4},
)
TUNING_SEEDS, MAX_EDGES_FOR_SEVERAL = 3, 100_000  # on a larger graph GAT takes minutes, so all get one seed
SPARSE_INPUT_BELOW = 0.05  # with more non-zero features than this, PyTorch's dense product is the faster one
SPLIT_WHERE_NONE = {"train_ratio": 0.2, "validation_ratio": 0.1}


@dataclass(frozen=True)
class Graph:
    """A graph's file, and the random edges to add to it, as a share of its own."""

    path: Path
    added: float = 0.0

    def prepared(self, settings: Settings) -> Data:
        dataset = read_dataset(self.path, settings)
        if self.added:
            count = round(self.added * np.count_nonzero(dataset.source < dataset.target))
            extra = np.random.default_rng(settings.seed).integers(len(dataset.ids), size=(2, count), dtype=np.int32)
            source, target = np.concatenate([[dataset.source, dataset.target], extra], 1)
            dataset = replace(dataset, source=source, target=target, time=np.zeros(len(source), np.int64))
        if dataset.split is None:
            settings = settings.model_copy(update=SPLIT_WHERE_NONE)
        return prepare(dataset, settings)


def parser(description: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("data", nargs="+", type=Path)
    made.add_argument("--log", type=Path, default=Path("runs/gsat-trials.jsonl"), help="delete it to start afresh")
    return made


def attention_of(network: Network, source: Source) -> dict[str, Any]:
    activity = Activity(network)
    activity.add(*execute(network, source, np.arange(len(source.graph.ids))))
    return activity.attention()


def trial(log: Path, graph: Graph, model: str, **options: Any) -> dict[str, Any]:
    """GSAT's scores are its integer network's."""
    key = {"graph": graph.path.name, "added": graph.added, "model": model, "options": options}
    return logged(log, key, lambda: _train_and_score(graph, model, parse_settings({"model": "gsat"} | options)))


def _train_and_score(graph: Graph, model: str, settings: Settings) -> dict[str, Any]:
    data = graph.prepared(settings)
    source = data.whole
    labels = data.labels
    test = data.split.test
    is_sparse = source.features.nnz < SPARSE_INPUT_BELOW * np.prod(source.features.shape)
    trainer = Trainer(settings, data) if model == "gsat" else baseline_trainer(model, settings, data, is_sparse)
    history = trainer.train()
    is_right = trainer.float_logits("all").argmax(1) == labels
    result = {"validation": history.epochs[history.best_epoch - 1]["validation_micro_f1"]}
    if model == "gsat":
        result |= {"float": is_right[test].mean()} | attention_of(trainer.learner.checkpoint().quantize(), source)
        is_right = trainer.integer_logits("all").argmax(1) == labels
    result["test"] = is_right[test].mean()
    with np.load(graph.path) as archive:
        if "target_idx" in archive:
            result["targets"] = is_right[archive["target_idx"]].mean()
    return result


def tuned(log: Path, graph: Graph, model: str, **options: Any) -> dict[str, Any]:
    with np.load(graph.path) as archive:
        seeds = SEEDS[: TUNING_SEEDS if len(archive["adj_data"]) <= MAX_EDGES_FOR_SEVERAL else 1]

    def validation(candidate: dict[str, Any]) -> float:
        return sum(trial(log, graph, model, seed=seed, **candidate)["validation"] for seed in seeds)

    return max((options | point for point in GRID), key=validation)


def over_seeds(log: Path, graph: Graph, model: str, options: dict[str, Any]) -> list[dict[str, Any]]:
    return [trial(log, graph, model, seed=seed, **options) for seed in SEEDS]


def spread(shares: list[float]) -> str:
    return f"{100 * np.mean(shares):.1f} ± {100 * np.std(shares, ddof=1):.1f}"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
