"""New samples through a run on sequences: its engine, and `predict` on an array."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from spikeloom.base.errors import InputError
from spikeloom.base.progress import log, progress
from spikeloom.conversion.network import Network
from spikeloom.conversion.ranges import Extent
from spikeloom.graphs.sample_targets import read_classes, read_values
from spikeloom.graphs.samples import numbered_samples
from spikeloom.reporting.tables import write_table
from spikeloom.runs.folder import PathLike, Run, as_path
from spikeloom.runs.outputs import has_header, writing
from spikeloom.runs.summary import summarise
from spikeloom.sim.executor import add_extents
from spikeloom.sim.sequences import SequenceEngine, reads_sequences


def sequence_engine(run: Run, network: Network) -> SequenceEngine:
    if not reads_sequences(network):
        raise InputError(f"{run.path}: reads a graph or a stream, not sequences; `predict` takes its new data")
    return SequenceEngine(network, lambda: run.checkpoint, partial(log.warning, "Warning: %s"))


def range_warnings(network: Network, extents: Mapping[str, Extent], advice: str) -> list[str]:
    """Name each layer that has passed the chip's range on some samples."""
    return [
        f"{extent.violations:,} currents of layer{population.layer} are outside the chip's range: they reach "
        f"{extent.peak:,}, above the limit {stage.limit(population):,}, so a chip may fire other spikes; {advice}"
        for stage, population in network.populations()
        if (extent := extents[population.name]).violations
    ]


def warn_of_ranges(network: Network, extents: Mapping[str, Extent]) -> None:
    for warning in range_warnings(network, extents, "convert the model with such samples as `calibration`"):
        log.warning("Warning: %s", warning)


def predict_samples(
    run: Run, samples: Any, out: PathLike | None, labels: Any, probabilities: bool, overwrite: bool
) -> pd.DataFrame:
    """Answer each sample of an array or a .npy file, from rest."""
    engine, task, data = sequence_engine(run, run.network), run.task, run.data
    if probabilities and not task.reads_labels:
        raise InputError(f"{run.path}: gives real values, so it has no probabilities")
    values = engine.checked(samples)
    steps, count = values.shape[:2]
    right = None if labels is None else _right_answers(run, labels, steps, count)
    header, shares = task.header(data), [f"p_{name}" for name in data.classes]
    is_earlier = has_header(header), has_header(header + shares)
    run.require_writable(out, lambda path: any(test(path) for test in is_earlier), overwrite, (samples, labels))

    parts, clipped = [], 0
    extents: dict[str, Extent] = {}
    with progress("Predicting", count) as bar:
        for scored in engine.scored(values):
            parts.append(scored.logits)
            clipped += scored.clipped
            add_extents(extents, scored.extents)
            bar.advance(len(scored.logits))
    engine.warn_of(clipped)
    warn_of_ranges(run.network, extents)

    logits = np.concatenate(parts)
    numbered = numbered_samples(np.zeros((1, count, 1), np.int8), steps)  # a score reads only their ids
    violations = sum(extent.violations for extent in extents.values())
    counts: dict[str, Any] = {"nodes": count, "steps": steps, "clipped": clipped, "range_violations": violations}
    if right is not None:
        scores = task.scores(replace(data, table=numbered, labels=right), np.arange(count), logits) or {}  # type: ignore[call-arg]
        keys = *task.metrics, *task.other_scores, "nodes", "interval"
        counts["scores"] = {key: scores[key] for key in keys if key in scores}
    table = task.table(data, numbered.ids, task.predictions(logits, data.classes))
    if probabilities:
        table = table.join(pd.DataFrame(task.probabilities(logits), columns=shares))
    table.attrs["summary"] = {**summarise(run), "predict": counts}
    if out is not None:
        with writing(as_path(out), overwrite) as scratch:
            write_table(scratch, table, decimals=4 if task.reads_labels else None)
    return table


def _right_answers(run: Run, labels: Any, steps: int, count: int) -> Any:
    data = run.data
    if run.task.reads_labels:
        return read_classes(labels, data.classes, count).rows
    targets = read_values(labels, steps, count)
    each_step = data.description["targets"] == "each step"
    if (targets.names, targets.each_step) != (data.classes, each_step):
        shape = [*[steps] * each_step, count, len(data.classes)]
        raise InputError(f"labels must be {shape}, as the run gives values for {data.description['targets']}")
    return targets.rows
