"""Removes the neurons and inputs that nothing reads. The logits stay exactly the same."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.network import Chain, Network
from spikeloom.conversion.stages.spiking import Population, SpikingStage
from spikeloom.conversion.trace_neuron import TraceNeuron


def remove_dead_channels(network: Network) -> Network:
    """Return a chain without the channels that cannot affect its logits. Every signal keeps at least one."""
    assert network.chain
    gather, stage, readout = network.chain
    kept = _channels_read(network.chain)
    inputs = tuple(replace(signal, channels=int(kept[signal.name].sum())) for signal in stage.inputs)
    populations = tuple(_narrowed(population, kept) for population in stage.populations)
    any_gather: Any = gather  # every kind of it is a dataclass
    return Network(
        (
            replace(any_gather, removed=_removed(kept[inputs[0].name])),
            SpikingStage(stage.steps, inputs, populations),
            replace(readout, weights=np.ascontiguousarray(readout.weights[:, kept[readout.source]])),
        )
    )


def with_zeros_for(values: Array, removed: tuple[int, ...]) -> Array:
    """Insert a zero into the last axis of `values` for each removed channel."""
    if not removed:
        return values
    return np.insert(values, np.array(removed) - np.arange(len(removed)), 0, -1)


def _channels_read(chain: Chain) -> dict[str, Array]:
    """Return a mask for each signal of the channels that lead to the logits. All inputs share one mask."""
    _, stage, readout = chain
    is_read = {name: np.zeros(signal.channels, bool) for name, signal in stage.signals.items()}
    is_read[readout.source] |= readout.weights.any((0, 2))
    for population in reversed(stage.populations):
        rows = is_read[population.name] = _at_least_one(is_read[population.name])
        if population.forward_projections != population.projections:  # its neurons read each other
            rows[:] = True
        for projection in population.projections:
            is_read[projection.source] |= replace(projection, weights=projection.weights[rows]).fan_out > 0
    features = _at_least_one(np.any([is_read[signal.name] for signal in stage.inputs], 0))
    return is_read | {signal.name: features for signal in stage.inputs}


def _at_least_one(is_read: Array) -> Array:
    return is_read if is_read.any() else np.arange(len(is_read)) == 0


def _narrowed(population: Population, kept: Mapping[str, Array]) -> Population:
    rows = kept[population.name]
    projections = tuple(replace(p, weights=p.weights[:, kept[p.source]][rows]) for p in population.projections)
    neuron = population.neuron.of_channels(rows) if isinstance(population.neuron, TraceNeuron) else population.neuron
    return replace(
        population, neuron=neuron, bias=population.bias[rows], projections=projections, removed=_removed(rows)
    )


def _removed(is_kept: Array) -> tuple[int, ...]:
    return tuple(np.flatnonzero(~is_kept).tolist())
