"""From a spiking stage to its circuit, and what the circuit adds to the stage's own work."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spikeloom.base.errors import InputError
from spikeloom.conversion.stages.spiking import Population, SpikingStage
from spikeloom.conversion.wiring import clocked
from spikeloom.conversion.wiring.circuit import Circuit
from spikeloom.conversion.wiring.packing import pack
from spikeloom.conversion.wiring.unrolled import unroll

MOST_SYNAPSES = 20_000_000  # three chips' worth; Lava takes minutes and gigabytes to build more


class HelperWork(NamedTuple):
    """Neuron updates and synaptic operations for one sample, at most."""

    updates: float
    operations: float


def lower(stage: SpikingStage) -> Circuit:
    """The circuit that is deployed. `fallback` is as for `simulator_arithmetic.wire`; the chip's has no need of it."""
    return pack(wire(stage))


def wire(stage: SpikingStage, overlaps: bool = True) -> Circuit:
    """With a port for each input and a group for each population. Unless cycles overlap, each ends its samples."""
    if stage.chip_refusal:
        raise InputError(f"the network has no graph for the chip: {stage.chip_refusal}")
    if (synapses := count_synapses(stage)) > MOST_SYNAPSES:
        raise InputError(
            f"the chip's graph would have {synapses:,} synapses, above the limit {MOST_SYNAPSES:,}; "
            "use smaller --widths or --fanouts"
        )
    circuit = clocked.wire(stage, overlaps)
    return unroll(circuit) if overlaps and stage.is_unrolled else circuit


def count_synapses(stage: SpikingStage) -> int:
    """Those of the projections, in one copy."""
    return sum(
        stage.signals[projection.source].slots * int(np.count_nonzero(projection.weights))
        for population in stage.populations
        for projection in population.projections
    )


def helper_work(stage: SpikingStage, spikes: Mapping[str, float]) -> dict[str, HelperWork]:
    """By population, given each one's `spikes` in a sample. The clock's own work goes to the first."""
    if stage.chip_refusal:
        return {population.name: HelperWork(0, 0) for population in stage.populations}
    # Helpers do not depend on the weights, and without them even a network too large to build can be wired.
    circuit = wire(replace(stage, populations=tuple(map(_unweighted, stage.populations))))
    groups = {group.name: group for group in circuit.wiring.groups}
    owners = {name: group.owner or stage.populations[0].name for name, group in groups.items()}
    updates = {p.name: -stage.steps * p.slots * p.channels for p in stage.populations}
    for name, group in groups.items():
        updates[owners[name]] += circuit.cycle * group.size
    operations = dict.fromkeys(updates, 0.0)
    for link in circuit.wiring.links:
        uses: float = stage.steps + 1
        if link.source in groups:
            source = groups[link.source]  # a relay fires at most as often as its owner, and the clock once
            uses = spikes[source.owner] / source.size if source.owner else 1
        operations[owners[link.target]] += uses * link.weights.nnz
    return {name: HelperWork(updates[name], operations[name]) for name in updates}


def _unweighted(population: Population) -> Population:
    projections = tuple(replace(projection, weights=projection.weights * 0) for projection in population.projections)
    return replace(population, projections=projections)
