"""`import_nir`."""

import math
import os
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.options import AnyCase, Section
from spikeloom.base.progress import log
from spikeloom.conversion.nir.files import read_nir
from spikeloom.conversion.nir.layers import NirLayers, read_layers
from spikeloom.conversion.nir.portable import DT
from spikeloom.graphs.settings import MAX_SNAPSHOTS
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, Run, as_path
from spikeloom.runs.summary import summarise
from spikeloom.runs.summary_keys import Summary
from spikeloom.sim.executor import classify
from spikeloom.steps.own_models import convert_model
from spikeloom.steps.simulation import simulate_run
from spikeloom.training.devices import seeded
from spikeloom.training.layers.settings import Reset
from spikeloom.training.loaders.samples import SampleLoader, as_numbers
from spikeloom.training.models.imported import ImportedNetwork

_GAIN_WORTH_A_WARNING = 0.01


class _Reading(Section):
    steps: int | None = Field(ge=1, le=MAX_SNAPSHOTS)
    dt: float | None = Field(gt=0)
    reset: Annotated[Reset, AnyCase]


def import_nir(
    file: PathLike,
    samples: Any,
    out: PathLike,
    *,
    labels: Any = None,
    steps: int | None = None,
    dt: float | None = None,
    reset: str = "zero",
    overwrite: bool = False,
) -> Summary:
    """Make `out` a converted run of a feed-forward NIR graph. Its logits are the graph's output, summed over the steps.

    The summary's key `import` says how far the integer network is from the file's own, run in float.

    Args:
        samples: An array or a .npy file, `[steps, samples, ...]`. They set the number formats, and are scored.
        labels: An array or a .npy file of each sample's class, counted from 0.
        steps: For samples `[samples, ...]`: each is given for so many steps.
        dt: A step's length, in the unit of the file's time constants. Default: the file's `dt`, or snnTorch's 0.0001.
        reset: `zero`, or `subtract`, which is snnTorch's default. NIR does not record it.

    Raises:
        InputError: A node cannot be imported. The message names it.
    """
    reading = _Reading.parse({"steps": steps, "dt": dt, "reset": reset})
    staging.require_free(as_path(out), overwrite=overwrite, inputs=[file, samples, labels])
    graph = read_nir(as_path(file))
    step = reading.dt or _Reading.parse(dict(reading) | {"dt": graph.metadata.get("dt")}).dt or DT
    layers = read_layers(graph, step)
    values = _sequences(_array(samples, "samples"), layers.channels, reading.steps)
    loader = SampleLoader(values, None if labels is None else _array(labels, "labels"))
    log.info("Reading it with --dt %g and --reset %s", step, reading.reset)
    with seeded(0):
        model = ImportedNetwork(layers, len(values), reading.reset)
    convert_model(model, loader, out, overwrite=overwrite)

    run = Run(out)
    simulate_run(run)
    run.save_result(
        "import", _distance(run, layers, values, reading.reset == "subtract") | {"dt": step, "reset": reading.reset}
    )
    return summarise(run)


def _array(given: Any, name: str) -> Array:
    if not isinstance(given, str | os.PathLike):
        return as_numbers(given, name)
    try:
        with as_path(given).open("rb") as file:
            return as_numbers(np.lib.format.read_array(file, allow_pickle=False), name)
    except OSError as error:
        raise InputError(f"{given}: cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{given}: is not a .npy file of numbers, as numpy.save writes ({error})") from error


def _sequences(values: Array, channels: int, steps: int | None) -> Array:
    """`[steps, samples, channels]`."""
    is_sequence = values.ndim > 2 and math.prod(values.shape[2:]) == channels
    is_still = values.ndim > 1 and math.prod(values.shape[1:]) == channels
    if is_still and steps:
        return np.broadcast_to(values.reshape(-1, channels), (steps, len(values), channels))
    if is_sequence and steps in (None, len(values)):
        return values.reshape(*values.shape[:2], channels)
    problem = f"the network takes {channels:,} values a step, as [steps, samples, ...]"
    if is_still:
        problem = "they have no steps; give --steps N to hold each for N steps"
    elif is_sequence:
        problem = f"they have their own steps, so they take no --steps {steps}"
    raise InputError(f"the samples are {list(values.shape)}, but {problem}")


def _distance(run: Run, layers: NirLayers, values: Array, subtracts: bool) -> dict[str, Any]:
    """`output_error` is the summed size of the logits' differences, as a share of the logits' own."""
    real = layers.logits(values, subtracts)
    integer = classify(run.network, run.graph.whole, run.graph.split.test)[0] * run.network.scale
    labels = run.graph.labels
    accuracy = None
    if len(labels):
        accuracy = float(np.mean(real.argmax(1) == labels))
        other = float(np.mean(layers.logits(values, not subtracts).argmax(1) == labels))
        if other > accuracy + _GAIN_WORTH_A_WARNING:
            advice = f"--reset {'zero' if subtracts else 'subtract'}"
            log.warning("Warning: with %s its accuracy in float is %.4f; was it trained so?", advice, other)
    sizes = max(np.abs(real).sum(), np.abs(integer).sum())
    return {
        "samples": len(real),
        "changed": int(np.count_nonzero(real.argmax(1) != integer.argmax(1))),
        "output_error": float(np.abs(real - integer).sum() / sizes) if sizes else 0.0,
        "accuracy": accuracy,
    }
