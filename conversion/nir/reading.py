"""Choosing the time step and the reset with which a NIR graph is read, and refusing to guess them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.base.units import percent
from spikeloom.conversion.nir import exporters
from spikeloom.conversion.nir.layers import INSTANT, NirLayers, read_layers

Reset = Literal["zero", "subtract"]
RESETS: tuple[Reset, ...] = get_args(Reset)
_SAME_NETWORK = 0.01  # a library computes in float32, which moves a rare spike
_GAIN_WORTH_A_WARNING = 0.01


class Interpretation(NamedTuple):
    """One way to read a graph, with its float `logits` and its number of `spikes` on the samples."""

    layers: NirLayers
    dt: float
    reset: Reset
    logits: Array
    spikes: int

    @property
    def options(self) -> str:
        return f"--dt {self.dt:g} --reset {self.reset}"


def choose_reading(
    graph: Any, samples: Array, dt: float | None, reset: Reset | None, labels: Array, outputs: Array | None
) -> Interpretation:
    """Return the reading that the options, the file and the evidence settle.

    Args:
        samples: `[steps, samples, channels]`.
        dt: The user's, or else the one in the file's metadata.
        labels: One for each sample, or none.
        outputs: The exporting library's logits, `[samples, outputs]`.
    """
    dt = dt or exporters.shown_step(graph)
    layers = read_layers(graph, dt or INSTANT)
    if outputs is not None and outputs.shape[1] != len(layers.output.bias):
        raise InputError(
            f"each sample has {outputs.shape[1]:,} outputs, but the network gives {len(layers.output.bias):,}"
        )
    if dt is None:
        advice = None if outputs is None else _matching_options(graph, samples, outputs)
        raise InputError(f"the file does not show its time step, so give --dt. {advice or exporters.USUAL_STEPS_TEXT}")
    if outputs is not None:
        readings = [_run(layers, samples, dt, each) for each in ([reset] if reset else RESETS)]
        reading = min(readings, key=lambda reading: _mismatch(reading, outputs, len(samples)))
        if (mismatch := _mismatch(reading, outputs, len(samples))) > _SAME_NETWORK:
            advice = _matching_options(graph, samples, outputs, dt) or (
                "No usual --dt or --reset gives them. Check that they are for these samples and steps. Neurons that "
                "fire several times in a step, as in Sinabs, or that subtract in the step of their spike, as in "
                "Norse and in snnTorch with reset_delay=False, cannot be imported exactly"
            )
            raise InputError(
                f"the outputs are those of another network: read in float with {reading.options}, the file is "
                f"{percent(mismatch)} away from them. {advice}"
            )
        return reading
    zero, subtract = (_run(layers, samples, dt, each) for each in RESETS)
    reading, other = (subtract, zero) if reset == "subtract" else (zero, subtract)
    exporter = exporters.subtracting_exporter(graph, dt)
    if exporter == "Sinabs" and reset != "zero":
        log.warning(
            "Warning: by default a neuron in Sinabs may fire several times in a step, and ours fire once; "
            "--outputs shows whether that changes this network"
        )
    if reset is None and (zero.spikes != subtract.spikes or (zero.logits != subtract.logits).any()):
        if exporter:  # labels cannot decide: a network may score better with the reset that it was not trained with
            raise InputError(
                f"the file looks like one from {exporter}, and does not record how its neurons reset, which changes "
                f"their spikes on these samples. Give --reset subtract, which is {exporter}'s default, or --reset "
                "zero; or give the library's own outputs with --outputs, which then decide"
            )
        if exporters.is_like_snntorchs(graph, dt):
            log.warning("Warning: it is read with NIR's reset to zero; if snnTorch wrote it, give --reset or --outputs")
    if len(labels):
        own, others = (np.mean(each.logits.argmax(1) == labels) for each in (reading, other))
        if others > own + _GAIN_WORTH_A_WARNING:
            log.warning(
                "Warning: with --reset %s its accuracy in float is %.4f; was it trained so?", other.reset, others
            )
    return reading


def distance(first: Array, second: Array) -> float:
    """Return the L1 distance, as a share of the larger L1 norm."""
    size = max(np.abs(first).sum(), np.abs(second).sum())
    return float(np.abs(first - second).sum() / size) if size else 0.0


def _run(layers: NirLayers, samples: Array, dt: float, reset: Reset) -> Interpretation:
    logits, count = [], 0
    for batch in layers.batches(samples):
        spikes = layers.spikes(samples[:, batch], reset == "subtract")
        logits.append(layers.logits(spikes))
        count += sum(int(fired.sum()) for fired in spikes.values())
    return Interpretation(layers, dt, reset, np.concatenate(logits), count)


def _mismatch(reading: Interpretation, outputs: Array, steps: int) -> float:
    """Return the distance from `outputs`, without the output bias, which could hide a difference."""
    bias = reading.layers.step_shares(steps).sum() * reading.layers.output.bias
    if np.allclose(reading.logits, outputs, rtol=1e-5, atol=0):  # all that is left may be float32's rounding
        return 0.0
    return distance(reading.logits - bias, outputs - bias)


def _matching_options(graph: Any, samples: Array, outputs: Array, *steps: float) -> str | None:
    """Name the options, among these `steps` and the usual ones, that give the library's outputs."""

    def readings() -> Iterator[Interpretation]:
        for dt in dict.fromkeys([*steps, *exporters.USUAL_STEPS]):
            with suppress(InputError):  # the step is longer than a tau
                layers = read_layers(graph, dt)
                yield from (_run(layers, samples, dt, reset) for reset in RESETS)

    found = min(readings(), key=lambda reading: _mismatch(reading, outputs, len(samples)), default=None)
    if found is None or _mismatch(found, outputs, len(samples)) > _SAME_NETWORK:
        return None
    return f"The outputs match {found.options}"
