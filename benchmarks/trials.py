"""SpikeNet runs for sweeps."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from trial_log import logged

import spikeloom
from spikeloom.commands.baselines import own_row
from spikeloom.graphs.edge_coding import EdgeCoding
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.snapshots import whole_timeline
from spikeloom.graphs.splits import stratified_split
from spikeloom.graphs.store import TemporalGraph
from spikeloom.runs.folder import Run
from spikeloom.tasks.nodes.spreading import Spreading
from spikeloom.tasks.registry import TASKS
from spikeloom.training.models import parse_settings


def trial(log: Path, data: Path, **options: Any) -> dict[str, Any]:
    """Figures of the integer network on the test nodes."""
    key = {"data": data.resolve().name} | parse_settings(options).model_dump(mode="json")
    return logged(log, key, lambda: _train_and_score(data, options))


def _train_and_score(data: Path, options: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        spikeloom.train(data, folder, **options)
        summary = spikeloom.simulate(folder)
        run = Run(folder)
        layers = run.result("simulation")["firing"]["layers"]
        parameters = own_row(run)["parameters"]
    return summary["integer"] | {
        "operations": summary["energy"]["synaptic_ops_per_node"],
        "feature_operations": summary["energy"]["feature_ops_per_node"],
        "graded": summary["energy"]["work_per_node"]["graded"],
        "int8_pj": summary["energy"]["estimated_pj_per_node"]["45nm_int8"],
        "parameters": parameters,
        "epoch_seconds": float(np.median([epoch["seconds"] for epoch in run.manifest.training["epochs"]])),
        "rate_by_step": [layer["rate_by_step"] for layer in layers],
    }


def propagation_scores(tunes: bool, data: Path, ratio: float, seeds: range) -> list[float]:
    """Score label propagation as `spikeloom compare` does, on the splits of these seeds."""
    settings = parse_settings({})
    dataset = read_dataset(data, settings)
    timeline = whole_timeline(dataset, settings)
    rows = TemporalGraph(dataset.ids, dataset.source, dataset.target, timeline.assign(dataset.time), len(timeline))
    history = EdgeHistory.of_rows(rows, EdgeCoding().encode(dataset))
    spreading = Spreading(TASKS["nodes"], history, dataset.labels, dataset.classes, np.ones(len(dataset.classes)))
    scores = []
    for seed in seeds:
        split = stratified_split(dataset.labels, ratio, settings.validation_ratio, seed)
        scores.append(float(np.mean(spreading.answer(split, tunes)[0].argmax(1) == dataset.labels[split.test])))
    return scores
