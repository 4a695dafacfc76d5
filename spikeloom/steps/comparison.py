"""`compare`."""

import tempfile
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.config import gather_options
from spikeloom.base.errors import InputError
from spikeloom.base.launch import is_one_of_several
from spikeloom.base.progress import log
from spikeloom.base.settings import Settings
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.propagation import Propagation
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.snapshots import whole_timeline
from spikeloom.reporting.energy import estimate_energy
from spikeloom.reporting.scores import score
from spikeloom.runs.folder import PathLike, Run, as_path
from spikeloom.runs.summary import Summary
from spikeloom.steps.converting import open_converted
from spikeloom.steps.preparation import Prepared, prepare
from spikeloom.steps.reporting import report
from spikeloom.steps.simulation import simulate_run
from spikeloom.steps.training import Request, resumed_settings, train_run

BASELINES = {
    "propagation": "Label propagation",
    "tuned-propagation": "Tuned label propagation",
    "mlp": "MLP",
    "graphsage": "GraphSAGE",
    "gru": "GRU",
}
_GSAT = "compare is for SpikeNet; benchmarks/gsat_accuracy.py compares GSAT"


def compare(
    data: Any,
    out: PathLike | None = None,
    *,
    models: str | Sequence[str] | None = None,
    config: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Summary:
    """Score SpikeNet and models without spikes on one split. The summary's key `comparison` has the table.

    Args:
        out: The run, whose report gains the table. If it holds a run on this data, that is used with its options.
        models: Some of propagation, tuned-propagation, mlp, graphsage and gru. Default: all.
        options: As for `train`.
    """
    if out is None:
        with tempfile.TemporaryDirectory() as folder:
            summary = compare(data, folder, models=models, config=config, **options)
        return {key: value for key, value in summary.items() if key not in ("run", "report")}
    chosen, (given, objects) = _chosen(models), gather_options(config, options)
    if is_one_of_several():
        raise InputError("compare takes one worker; run it without torchrun")
    if str(given.get("model")).strip().lower() == "gsat":
        raise InputError(_GSAT)
    train_run(data, as_path(out), Request(given, objects, not overwrite, overwrite), converts=True)
    run = open_converted(out)
    if run.network.reads_whole_graph:
        raise InputError(_GSAT)
    settings = resumed_settings(run.path, run.manifest, given)
    dataset = read_dataset(data, settings, **objects)
    prepared = prepare(dataset, settings)
    rows = {"spikenet": spikenet_row(run)}
    earlier = (run.result("comparison") or {}).get("models", {})
    for name, title in BASELINES.items():
        if name in chosen:
            log.info("Comparing with: %s", title)
            rows[name] = {"title": title} | _baseline_row(name, dataset, prepared, settings)
        elif name in earlier:
            rows[name] = earlier[name]
    ahead = [row["title"] for row in rows.values() if row["micro_f1"] > rows["spikenet"]["micro_f1"]]
    run.save_result("comparison", {"models": rows, "more_accurate": ahead})
    return report(out)


def _chosen(models: str | Sequence[str] | None) -> list[str]:
    listed = BASELINES if models is None else models.split(",") if isinstance(models, str) else models
    names = [str(name).strip().lower() for name in listed]
    if not names or not set(names) <= set(BASELINES):
        raise InputError(f"models = {models!r}: choose among {', '.join(BASELINES)}")
    return names


def spikenet_row(run: Run) -> dict[str, Any]:
    if (run.result("simulation") or {}).get("nodes") != len(run.data.split.test):
        simulate_run(run)
    simulation, checkpoint = run.result("simulation"), run.checkpoint
    assert simulation
    assert isinstance(checkpoint, Checkpoint)
    matrices = 1 if run.manifest["settings"]["combine"] == "shared" else 2
    arrays = [array for layer in checkpoint.layers for array in (*layer.weights[:matrices], layer.bias)]
    parameters = sum(int(np.count_nonzero(a)) for a in (*arrays, checkpoint.readout_weights, checkpoint.readout_bias))
    seconds = sum(epoch["seconds"] for epoch in run.manifest["training"]["epochs"])
    return {"title": "SpikeNet"} | _row(simulation["scores"], parameters, seconds, simulation["energy"])


def _baseline_row(name: str, dataset: Dataset, prepared: Prepared, settings: Settings) -> dict[str, Any]:
    from spikeloom.training.baselines import BaselineTrainer  # PyTorch takes seconds to load
    from spikeloom.training.loop import Task

    test, started = prepared.split.test, time.perf_counter()
    predicted: Array
    if name.endswith("propagation"):
        propagation = Propagation(dataset, whole_timeline(dataset, settings).assign(dataset.time))
        everyone, _, operations = propagation.predict(prepared.split, tunes=name != "propagation")
        predicted, parameters, work = everyone[test], 0, {"graded": operations}
        seconds = time.perf_counter() - started
    else:
        task = Task(prepared.seen, dataset.labels, len(dataset.classes), prepared.split, lessons=prepared.lessons)
        trainer = BaselineTrainer(name, settings, task)
        seconds = sum(epoch["seconds"] for epoch in trainer.train().epochs)
        predicted = trainer.float_predictions(prepared.whole, test)
        parameters = sum(parameter.numel() for parameter in trainer.model.parameters())
        work = {kind: count / len(test) for kind, count in trainer.model.work.items()}
    energy = estimate_energy([{"work": {"graded": 0, "binary": 0, "host": 0} | work}])
    return _row(score(dataset.labels[test], predicted, dataset.classes), parameters, seconds, energy)


def _row(scores: dict[str, Any], parameters: int, seconds: float, energy: dict[str, Any]) -> dict[str, Any]:
    return {
        "micro_f1": scores["micro_f1"],
        "macro_f1": scores["macro_f1"],
        "parameters": parameters,
        "training_seconds": seconds,
        "synaptic_ops_per_node": energy["synaptic_ops_per_node"],
        "estimated_int8_pj_per_node": energy["estimated_pj_per_node"]["45nm_int8"],
    }
