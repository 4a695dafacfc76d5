"""`convert_stack`: a user's own network becomes a run. Its samples are the nodes of a graph with no edges."""

from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.calibration import calibrate
from spikeloom.graphs.features import FEATURE_PEAK
from spikeloom.graphs.settings import MAX_SNAPSHOTS
from spikeloom.graphs.splits import Split
from spikeloom.graphs.store import edgeless_graph
from spikeloom.reporting.scores import score
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, RunData, as_path, write_run
from spikeloom.runs.summary import Summary
from spikeloom.sim.executor import classify
from spikeloom.sim.host import Source
from spikeloom.steps.converting import convert
from spikeloom.training.stack import stack_checkpoint, stack_predictions


def convert_stack(model: Any, samples: Any, out: PathLike, *, labels: Any = None, overwrite: bool = False) -> Summary:
    """Make `out` a converted run, which `simulate`, `verify`, `deploy` and `report` then take.

    Args:
        model: A `torch.nn.Sequential` of `spikeloom.nn.Linear` and `spikeloom.nn.Neurons`.
        samples: `[steps, samples, channels]`. They set the number formats, and stand in for the test nodes.
        labels: Each sample's class, counted from 0.
    """
    staging.require_free(as_path(out), overwrite=overwrite)
    values = _checked_samples(samples)
    steps, count, channels = values.shape
    is_graded = not np.isin(values, (0, 1)).all()
    unit = FEATURE_PEAK / float(np.abs(values).max()) if is_graded else 1.0
    checkpoint = stack_checkpoint(model, values.shape, unit, is_graded)
    classes = tuple(map(str, range(len(checkpoint.readout_bias))))
    truth = np.zeros(0, np.int32) if labels is None else _checked_labels(labels, count, len(classes))

    graph, everyone = edgeless_graph(tuple(map(str, range(count))), steps, None, False), np.arange(count)
    source = Source(graph, np.rint(values * unit).astype(np.int8, order="C"))
    checkpoint = calibrate(checkpoint, lambda network: classify(network, source, everyone)[1])
    manifest = dict.fromkeys(("timeline", "training")) | {
        "settings": {},
        "classes": classes,
        "data": {"nodes": count, "events": 0, "snapshots": steps, "classes": len(classes), "labelled": len(truth)}
        | {"features": f"{channels} channels of {'values' if is_graded else 'spikes'}", "warnings": []}
        | {"notes": ["The number formats were calibrated on the samples that are scored."]},
        "float": score(truth, stack_predictions(model, values), classes) if len(truth) else None,
    }
    with staging.staging(as_path(out)) as folder:
        write_run(folder, manifest, RunData(source, truth, Split(everyone[:0], everyone[:0], everyone)), checkpoint)
    return convert(out)


def _as_numpy(values: Any, name: str) -> Array:
    try:
        return np.array(values.detach().cpu().double().numpy() if hasattr(values, "detach") else values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error


def _checked_samples(samples: Any) -> Array:
    values = _as_numpy(samples, "samples")
    if values.ndim != 3 or not values.size or len(values) > MAX_SNAPSHOTS:
        raise InputError(
            f"samples must be [steps, samples, channels] with up to {MAX_SNAPSHOTS:,} steps, not {list(values.shape)}"
        )
    if not np.isfinite(values).all():
        raise InputError("samples hold NaN or infinite values")
    return values


def _checked_labels(labels: Any, count: int, classes: int) -> Array:
    values = _as_numpy(labels, "labels")
    if values.shape != (count,) or not np.isin(values, np.arange(classes)).all():
        raise InputError(f"labels must be {count:,} whole numbers from 0 to {classes - 1}, one for each sample")
    return values.astype(np.int32)
