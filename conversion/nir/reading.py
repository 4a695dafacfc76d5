"""Choosing the time step and the reset with which a NIR graph is read, and refusing to guess them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, get_args

import numpy as np

from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.base.units import percent
from spikeloom.conversion.float_trace_neuron import AnyReset
from spikeloom.conversion.nir import exporters
from spikeloom.conversion.nir.interpretation import Evidence, Interpretation
from spikeloom.conversion.nir.layers import INSTANT, NirLayers, read_layers

RESETS: tuple[AnyReset, ...] = get_args(AnyReset)
_SAME_NETWORK = 0.01  # a library computes in float32, which moves a rare spike
_GAIN_WORTH_A_WARNING = 0.01
_NO_READING = (
    "No usual --dt or --reset gives them. Check that they are for these samples and steps, each from rest. Some "
    "neurons cannot be imported exactly: those that fire several times in a step, as in Sinabs by default; those "
    "with no reset; and those that lose a step's input after a spike, as snnTorch's Synaptic, RLeaky and RSynaptic "
    "do with reset_mechanism='zero'. Without --outputs, the file imports with the --reset that you give"
)


def choose_reading(graph: Any, evidence: Evidence, dt: float | None, resets: Sequence[AnyReset]) -> Interpretation:
    """Return the reading that the options, the file and the evidence settle.

    Args:
        dt: The user's, or else the one in the file's metadata.
        resets: Likewise. It is one for all layers, one for each, or none.
    """
    _, labels, outputs = evidence
    dt = dt or exporters.shown_step(graph)
    jumps = exporters.has_norses_synapses(graph)
    layers = read_layers(graph, dt or INSTANT, jumps)
    if len(resets) not in (0, 1, len(layers.neurons)):
        raise InputError(f"give one --reset, or one for each of {', '.join(layers.neurons)}; not {len(resets)}")
    given = tuple(resets) * (len(layers.neurons) if len(resets) == 1 else 1)
    if outputs is not None and outputs.shape[-1] != layers.output.size:
        raise InputError(f"each sample has {outputs.shape[-1]:,} outputs, but the network gives {layers.output.size:,}")
    if dt is None:
        advice = _matching_options(graph, evidence)
        raise InputError(f"the file does not show its time step, so give --dt. {advice or exporters.USUAL_STEPS_TEXT}")
    if outputs is not None:
        return _checked(graph, _closest(_readings(graph, evidence, dt, given)))
    if jumps:
        log.warning("Warning: the file looks like Norse's, whose synapses take their input at once; --outputs checks")
    exporter = exporters.subtracting_exporter(graph, dt)
    if exporter == "Sinabs" and set(given) != {"zero"}:
        log.warning(
            "Warning: by default a neuron in Sinabs may fire several times in a step, and ours fire once; "
            "--outputs shows whether that changes this network"
        )
    alike = {own: Interpretation(layers, evidence, dt, own) for own in [*_uniform(layers), given] if own}
    reading = alike[given or _uniform(layers)[0]]
    is_open = not given and (exporter or exporters.is_like_snntorchs(graph, dt))
    if is_open and any(map(reading.differs_from, alike.values())):
        _question_reset(exporter)
    if len(labels):
        accuracies = {own: np.mean(own.result.logits.argmax(1) == labels) for own in alike.values()}
        best = max(accuracies, key=accuracies.__getitem__)
        if accuracies[best] > accuracies[reading] + _GAIN_WORTH_A_WARNING:
            log.warning(
                "Warning: with --reset %s its accuracy in float is %.4f; was it trained so?",
                best.reset,
                accuracies[best],
            )
    return reading


def _question_reset(exporter: str | None) -> None:
    if exporter:  # labels cannot decide: a network may score better with the reset that it was not trained with
        raise InputError(
            f"the file looks like one from {exporter}, and does not record how its neurons reset, which changes "
            f"their spikes on these samples. Give --reset subtract, which is {exporter}'s default, or --reset "
            "subtract-now or zero; or give the library's own outputs with --outputs, which then decide"
        )
    log.warning("Warning: it is read with NIR's reset to zero; if snnTorch wrote it, give --reset or --outputs")


def _checked(graph: Any, reading: Interpretation | None) -> Interpretation:
    assert reading
    if reading.mismatch > _SAME_NETWORK:
        advice = _matching_options(graph, reading.evidence, reading.dt) or _NO_READING
        raise InputError(
            f"the outputs are those of another network: read in float with {reading.options}, the file is "
            f"{percent(reading.mismatch)} away from them. {advice}"
        )
    return reading


def _uniform(layers: NirLayers) -> list[tuple[AnyReset, ...]]:
    """Return each reset for all layers. With no leak, the two subtractions are the same."""
    leaks = any((layer.dynamics.leak < 1).any() for layer in layers.neurons.values())
    return [(reset,) * len(layers.neurons) for reset in RESETS if leaks or reset != "subtract-now"]


def _readings(graph: Any, evidence: Evidence, dt: float, given: tuple[AnyReset, ...] = ()) -> Iterator[Interpretation]:
    """Yield the ways in which libraries run a graph, with the plainest first."""
    for jumps in dict.fromkeys([exporters.has_norses_synapses(graph), False]):
        layers = read_layers(graph, dt, jumps)
        # snnTorch 1.0's RSynaptic subtracts in the next step even with reset_delay=False.
        snntorchs: tuple[AnyReset, ...] = tuple(
            "subtract" if layer.loops and layer.dynamics.synapse.any() else "subtract-now"
            for layer in layers.neurons.values()
        )
        for resets in [given] if given else dict.fromkeys([*_uniform(layers), snntorchs]):
            for holds_back in dict.fromkeys([False, "subtract-now" in resets]):
                yield Interpretation(layers, evidence, dt, resets, holds_back)


def _closest(readings: Iterable[Interpretation]) -> Interpretation | None:
    def errors(reading: Interpretation) -> tuple[float, float]:
        return reading.mismatch, round(reading.result.step_error or 0, 5)  # equal sums may hide moved spikes

    best = None
    for reading in readings:
        best = min(best or reading, reading, key=errors)
        if not any(errors(best)):
            break
    return best


def _matching_options(graph: Any, evidence: Evidence, *steps: float) -> str | None:
    """Name the options, among these `steps` and the usual ones, that give the library's outputs."""

    def readings() -> Iterator[Interpretation]:
        for dt in dict.fromkeys([*steps, *exporters.USUAL_STEPS]):
            with suppress(InputError):  # the step is longer than a tau
                yield from _readings(graph, evidence, dt)

    found = None if evidence.outputs is None else _closest(readings())
    return f"The outputs match {found.options}" if found and found.mismatch <= _SAME_NETWORK else None
