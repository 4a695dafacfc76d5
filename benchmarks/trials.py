"""SpikeNet runs for sweeps. Each finished one is a line of a log, so a sweep that was stopped goes on where it was."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import spikeloom
from spikeloom.base.settings import Settings
from spikeloom.graphs.propagation import Propagation
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.snapshots import whole_timeline
from spikeloom.graphs.splits import stratified_split
from spikeloom.runs.folder import Run
from spikeloom.steps.comparison import spikenet_row


def trial(log: Path, data: Path, **options: Any) -> dict[str, Any]:
    """Figures of the integer network on the test nodes."""
    key = {"data": data.resolve().name} | Settings.parse(options).model_dump(mode="json")
    log.touch()
    for done in map(json.loads, log.read_text().splitlines()):
        if done["key"] == key:
            return done
    with tempfile.TemporaryDirectory() as folder:
        spikeloom.train(data, folder, **options)
        summary, run = spikeloom.simulate(folder), Run(folder)
        layers, parameters = run.result("simulation")["firing"]["layers"], spikenet_row(run)["parameters"]
    result = summary["integer"] | {
        "key": key,
        "operations": summary["energy"]["synaptic_ops_per_node"],
        "graded": summary["energy"]["work_per_node"]["graded"],
        "int8_pj": summary["energy"]["estimated_pj_per_node"]["45nm_int8"],
        "parameters": parameters,
        "epoch_seconds": float(np.median([epoch["seconds"] for epoch in run.manifest["training"]["epochs"]])),
        "rate_by_step": [layer["rate_by_step"] for layer in layers],
    }
    with log.open("a") as file:
        file.write(json.dumps(result) + "\n")
    return result


def propagation_scores(tunes: bool, data: Path, ratio: float, seeds: range) -> list[float]:
    """On the splits of the trials with these seeds, as `spikeloom compare` runs it."""
    settings, scores = Settings(), []
    dataset = read_dataset(data, settings)
    propagation = Propagation(dataset, whole_timeline(dataset, settings).assign(dataset.time))
    for seed in seeds:
        split = stratified_split(dataset.labels, ratio, settings.validation_ratio, seed)
        is_right = propagation.predict(split, tunes).classes == dataset.labels
        scores.append(float(is_right[split.test].mean()))
    return scores
