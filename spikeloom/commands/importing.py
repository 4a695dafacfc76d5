"""The command `import-nir`, which makes a run of another library's network."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.options import AnyCase, Listed, Section
from spikeloom.base.progress import log
from spikeloom.base.units import percent
from spikeloom.commands.own_models import Origin, write_converted
from spikeloom.commands.simulation import simulate_run
from spikeloom.conversion.float_trace_neuron import AnyReset
from spikeloom.conversion.nir.files import read_nir
from spikeloom.conversion.nir.interpretation import Evidence, Interpretation, distance
from spikeloom.conversion.nir.layers import INSTANT, read_layers
from spikeloom.conversion.nir.reading import choose_reading
from spikeloom.graphs.samples import as_numbers
from spikeloom.graphs.settings import MAX_SNAPSHOTS
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, Run, as_path
from spikeloom.runs.summary import summarise
from spikeloom.runs.summary_keys import Summary
from spikeloom.sim.executor import classify, layer_spikes
from spikeloom.training.devices import seeded
from spikeloom.training.loaders.samples import SampleLoader
from spikeloom.training.models.imported import ImportedNetwork, input_shape

_BLOCK_VALUES = 2**21
_ADVICE = (
    "The chip's weights have 8 bits, on one scale for each layer. Train the network in its own library with weights "
    "rounded or clipped to that, and export it again; or train spikeloom.load(RUN).model on after "
    "spikeloom.nn.quantize, and give it to spikeloom.convert_stack"
)


class _Options(Section):
    steps: int | None = Field(ge=1, le=MAX_SNAPSHOTS)
    dt: float | None = Field(gt=0)
    reset: Annotated[tuple[Annotated[AnyReset, AnyCase], ...] | None, Listed]


def import_nir(
    file: PathLike,
    samples: Any,
    out: PathLike,
    *,
    labels: Any = None,
    outputs: Any = None,
    steps: int | None = None,
    dt: float | None = None,
    reset: str | None = None,
    overwrite: bool = False,
) -> Summary:
    """Make `out` a converted run of a NIR graph. Its logits are the graph's output, summed over the steps.

    The summary's key `import` says how far the integer network is from the library's `outputs`, and from our own
    reading of the file in float. Only the first can show a wrong time step or reset.

    Args:
        samples: An array or a .npy file, `[steps, samples, ...]`. They set the number formats, and are scored.
        labels: An array or a .npy file of each sample's class, counted from 0.
        outputs: An array or a .npy file of what the exporting library gives for the samples:
            `[steps, samples, outputs]`, or its sum over the steps. The import fails if they show another network.
        steps: For samples `[samples, ...]`: each is given for so many steps.
        dt: A step's length, in the unit of the file's time constants. It is needed unless the file shows it.
        reset: `zero`, `subtract` or `subtract-now`, which NIR does not record; or one for each layer, with commas.
            By default `outputs` decide. Without them it is `zero`, but a file that may be from snnTorch or Sinabs
            is refused if the reset changes its spikes.

    Raises:
        InputError: A node cannot be imported, or the time step or the reset is unknown or wrong.
    """
    options = _Options.parse({"steps": steps, "dt": dt, "reset": reset})
    staging.require_free(as_path(out), overwrite=overwrite, inputs=[file, samples, labels, outputs])
    graph = read_nir(as_path(file))
    recorded = {name: graph.metadata.get(name) for name in ("dt", "reset") if getattr(options, name) is None}
    options = _Options.parse(dict(options) | recorded)
    layers = read_layers(graph, INSTANT)
    values = _sequences(_array(samples, "samples"), layers.channels, options.steps)
    shaped = values.reshape(*values.shape[:2], *input_shape(layers))
    loader = SampleLoader(shaped, None if labels is None else _array(labels, "labels"))
    library = None if outputs is None else _checked_outputs(_array(outputs, "outputs"), values)
    reading = choose_reading(graph, Evidence(values, loader.graph.labels, library), options.dt, options.reset or ())
    log.info("Reading it with %s, on %d samples of %d steps", reading.options, values.shape[1], len(values))
    with seeded(0):
        model = ImportedNetwork(reading.layers, len(values), reading.resets)
    names = ", ".join(f"{number} is {name}" for number, name in enumerate(layers.neurons, 1))
    origin = Origin(_ADVICE, (f"Of the file's nodes, layer {names}.",), tuple(_warnings(reading)))
    write_converted(model, loader, out, overwrite, origin)

    run = Run(out)
    simulate_run(run)
    run.save_result("import", _differences(run, reading))
    return summarise(run)


def _array(given: Any, name: str) -> Array:
    """Return the given array. A file is mapped, unless it holds only small counts, which a byte each can hold."""
    if not isinstance(given, str | os.PathLike):
        return as_numbers(given, name)
    try:
        return _as_counts(partial(np.lib.format.open_memmap, as_path(given), "r"), name)
    except OSError as error:
        raise InputError(f"{given}: cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{given}: is not a .npy file of numbers, as numpy.save writes ({error})") from error


def _as_counts(mapped: Callable[[], Array], name: str) -> Array:
    """Each block is mapped anew, since the pages that a map has read stay in the process's memory."""
    values = as_numbers(mapped(), name)
    if values.itemsize == 1 or values.size < _BLOCK_VALUES:
        return values
    counts, size = np.empty(values.shape, np.int8), max(_BLOCK_VALUES // values[0].size, 1)
    for start in range(0, len(values), size):
        block = mapped()[start : start + size]
        with np.errstate(invalid="ignore"):
            counts[start : start + size] = block
        if (counts[start : start + size] != block).any():
            return values
    return counts


def _sequences(values: Array, channels: int, steps: int | None) -> Array:
    """Return the inputs as `[steps, samples, channels]`.

    If the second axis is 1, the values fit both as a sequence and as still samples.
    """
    is_sequence = values.ndim > 2 and math.prod(values.shape[2:]) == channels
    is_still = values.ndim > 1 and math.prod(values.shape[1:]) == channels
    if is_still and is_sequence and steps == (len(values) if values.ndim == 3 else None):
        count = len(values)
        raise InputError(
            f"the samples are {list(values.shape)}, which may be {count:,} samples or one sample of {count:,} steps. "
            f"For {count:,} samples, save them as [{count}, {channels}] and give --steps N. "
            f"For one, save it as [{count}, 1, {channels}] and give no --steps"
        )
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


def _checked_outputs(outputs: Array, values: Array) -> Array:
    steps, count, _ = values.shape
    if outputs.shape[:-1] not in ((count,), (steps, count)):
        raise InputError(
            f"the outputs are {list(outputs.shape)}; for these samples give [{steps}, {count}, outputs], "
            f"or their sum over the steps, [{count}, outputs]"
        )
    if not np.isfinite(outputs).all():
        raise InputError("the outputs hold NaN or infinite values")
    return outputs if outputs.ndim == 3 else outputs.astype(np.float64)


def _differences(run: Run, reading: Interpretation) -> dict[str, Any]:
    """Compare the integer network with the file's float network, and with the library's outputs."""
    real, labels, library = reading.result.logits, run.data.labels, reading.evidence.logits
    network, source, samples = run.network, run.data.whole, run.data.split.test
    integer = classify(network, source, samples)[0] * network.scale

    def integer_spikes(batch: slice) -> dict[str, Array]:
        found = layer_spikes(network, source, samples[batch])
        return {name: found[layer][:, :, 0].view(bool) for layer, name in enumerate(reading.layers.neurons, 1)}

    spike_error, step_error = reading.compare(integer_spikes)
    return {
        "samples": len(real),
        "changed": _changed(real, integer),
        "output_error": distance(real, integer),
        "spike_error": spike_error,
        "library_changed": None if library is None else _changed(library, integer),
        "library_error": None if library is None else distance(library, integer),
        "library_step_error": step_error,
        "accuracy": float(np.mean(real.argmax(1) == labels)) if len(labels) else None,
        "dt": reading.dt,
        "reset": reading.reset,
    }


def _changed(first: Array, second: Array) -> int:
    return int(np.count_nonzero(first.argmax(1) != second.argmax(1)))


def _warnings(reading: Interpretation) -> list[str]:
    """Say what the library does that the chip's neurons cannot, and how much that alone changes."""
    if not reading.holds_back:
        return []
    change = distance(replace(reading, holds_back=False).result.logits, reading.result.logits)
    return [
        "with reset_delay=False, a snnTorch neuron that is still above its threshold after the subtraction needs twice "
        f"the threshold in the next step. The chip's neurons do not, which alone moves the outputs by {percent(change)}"
        ". A network that is trained with reset_delay=True has no such difference"
    ]
