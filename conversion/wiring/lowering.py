"""Lowers a spiking stage to a circuit for the chip, and counts the work of its helper neurons."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.stages.spiking import Population, SpikingStage
from spikeloom.conversion.stock_neuron import DECAY_ONE
from spikeloom.conversion.trace_neuron import TraceNeuron
from spikeloom.conversion.wiring import clocked, traced
from spikeloom.conversion.wiring.circuit import Circuit
from spikeloom.conversion.wiring.packing import pack
from spikeloom.conversion.wiring.unrolled import unroll

MAX_SYNAPSES = 20_000_000  # three chips' worth; Lava takes minutes and gigabytes to build more


class HelperWork(NamedTuple):
    """The updates and synaptic operations that helper neurons add to one sample. They err high."""

    updates: float
    operations: float


def lower(stage: SpikingStage) -> Circuit:
    """Return the circuit that is deployed, packed into few Lava processes."""
    return pack(wire(stage))


def wire(stage: SpikingStage, overlaps: bool = True) -> Circuit:
    """Return a circuit with a port for each input and a group for each population.

    If it `overlaps` samples, a cycle's last spikes come out during the next one.
    """
    _require_buildable(stage)
    circuit = (clocked.wire if stage.is_stock else traced.wire)(stage, overlaps)
    return unroll(circuit) if overlaps and stage.is_unrolled else circuit


def wire_freely(stage: SpikingStage) -> Circuit:
    """Return a circuit that takes a step of input at every tick from the first, and is never reset."""
    _require_buildable(stage)
    return traced.wire_freely(stage)


def count_synapses(stage: SpikingStage) -> int:
    """Count the synapses of the stage's projections, in one copy."""
    return sum(
        stage.signals[projection.source].slots * int(projection.fan_out.sum())
        for population in stage.populations
        for projection in population.projections
    )


def shrinking_advice(stage: SpikingStage) -> str:
    """Say how to make a stage smaller. Only a model of the user's own has traces, and it has no flags."""
    if stage.has_traces:
        return "give its layers fewer neurons or inputs, or prune its weights"
    return "use smaller --widths or --fanouts, or fewer feature dimensions"


def helper_work(stage: SpikingStage, active: Mapping[str, Array]) -> dict[str, HelperWork]:
    """Return each population's overhead. The clock's goes to the first, and a stage with no graph has none.

    Args:
        active: For each signal, the share of the samples in which it is not zero, `[steps, slots, channels]`.
    """
    if stage.chip_refusal:
        return {population.name: HelperWork(0, 0) for population in stage.populations}
    # Helpers do not depend on the weights, and without those even a network too large to build can be wired.
    circuit = wire(replace(stage, populations=tuple(map(_unweighted, stage.populations))))
    groups = {group.name: group for group in circuit.wiring.groups}
    owners = {name: group.owner or stage.populations[0].name for name, group in groups.items()}
    updates = {p.name: -stage.steps * p.slots * p.channels for p in stage.populations}
    for name, group in groups.items():
        updates[owners[name]] += circuit.cycle * group.size
    operations = {population.name: _further_weighing(population, active) for population in stage.populations}
    for link in (link for link in circuit.wiring.links if not link.is_projection):
        uses: float = (stage.steps + 1) * link.weights.nnz
        if link.source in groups:
            source = groups[link.source]  # a relay fires at most as often as its owner, and the clock once
            each = source.sends or (active[source.owner].sum(0).mean() if source.owner else 1)
            uses = each * link.weights.nnz
            if source.dynamics.is_graded and source.owner:  # after its traces come constants, sent at every tick
                uses += (circuit.cycle - each) * link.weights[:, _count_traces(circuit, source.name) :].nnz
        operations[owners[link.target]] += float(uses)
    return {name: HelperWork(updates[name], operations[name]) for name in updates}


def _count_traces(circuit: Circuit, helper: str) -> int:
    """Count the neurons of a graded helper that feed themselves, which its constants do not."""
    loops = (link.weights for link in circuit.wiring.links if link.source == link.target == helper)
    return max(int(np.count_nonzero(weights.diagonal())) for weights in loops)


def _further_weighing(population: Population, active: Mapping[str, Array]) -> float:
    """Count the uses of a population's weights beyond its model's.

    A helper that holds a synaptic current has a copy of them, and a last step's spikes still pass the recurrent ones.
    """
    neuron, total = population.neuron, 0.0
    for projection in population.projections:
        sent = active[projection.source].sum(1)
        if projection.source == population.name:
            total += sent[-1] @ projection.fan_out
        if isinstance(neuron, TraceNeuron) and (helped := neuron.synapse_loss < DECAY_ONE).any():
            total += sent.sum(0) @ replace(projection, weights=projection.weights[helped]).fan_out
    return float(total)


def _require_buildable(stage: SpikingStage) -> None:
    if stage.chip_refusal:
        raise InputError(f"the network has no graph for the chip: {stage.chip_refusal}")
    if (synapses := count_synapses(stage)) > MAX_SYNAPSES:
        raise InputError(
            f"the chip's graph would have {synapses:,} synapses, above the limit {MAX_SYNAPSES:,}; "
            f"{shrinking_advice(stage)}"
        )


def _unweighted(population: Population) -> Population:
    def zeros(weights: Any) -> Any:
        return scipy.sparse.csr_matrix(weights.shape, dtype=np.int8) if scipy.sparse.issparse(weights) else weights * 0

    projections = tuple(replace(projection, weights=zeros(projection.weights)) for projection in population.projections)
    return replace(population, projections=projections)
