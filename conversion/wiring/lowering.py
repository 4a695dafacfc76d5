"""Lowers a spiking stage to a circuit for the chip, and counts the work of its helper neurons."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from spikeloom.base.errors import InputError
from spikeloom.conversion.stages.spiking import Population, SpikingStage
from spikeloom.conversion.wiring import clocked, traced
from spikeloom.conversion.wiring.circuit import Circuit
from spikeloom.conversion.wiring.packing import pack
from spikeloom.conversion.wiring.unrolled import unroll

MAX_SYNAPSES = 20_000_000  # three chips' worth; Lava takes minutes and gigabytes to build more


class HelperWork(NamedTuple):
    """An upper bound on the updates and synaptic operations that helper neurons add to one sample."""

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


def helper_work(stage: SpikingStage, spikes: Mapping[str, float]) -> dict[str, HelperWork]:
    """Return each population's overhead, given its `spikes` in a sample. The clock's goes to the first.

    A stage with no graph for the chip has none.
    """
    if stage.chip_refusal:
        return {population.name: HelperWork(0, 0) for population in stage.populations}
    # Relays do not depend on the weights, and without those even a network too large to build can be wired.
    circuit = wire(replace(stage, populations=tuple(map(_unweighted, stage.populations))) if stage.is_stock else stage)
    groups = {group.name: group for group in circuit.wiring.groups}
    owners = {name: group.owner or stage.populations[0].name for name, group in groups.items()}
    updates = {p.name: -stage.steps * p.slots * p.channels for p in stage.populations}
    for name, group in groups.items():
        updates[owners[name]] += circuit.cycle * group.size
    operations = dict.fromkeys(updates, 0.0)
    for link in (link for link in circuit.wiring.links if not link.is_projection):
        uses: float = stage.steps + 1
        if link.source in groups:
            source = groups[link.source]  # a relay fires at most as often as its owner, and the clock once
            owner = stage.signals.get(source.owner)
            uses = source.sends or (spikes[owner.name] / (owner.slots * owner.channels) if owner else 1)
        operations[owners[link.target]] += uses * link.weights.nnz
    return {name: HelperWork(updates[name], operations[name]) for name in updates}


def _require_buildable(stage: SpikingStage) -> None:
    if stage.chip_refusal:
        raise InputError(f"the network has no graph for the chip: {stage.chip_refusal}")
    if (synapses := count_synapses(stage)) > MAX_SYNAPSES:
        raise InputError(
            f"the chip's graph would have {synapses:,} synapses, above the limit {MAX_SYNAPSES:,}; "
            "use smaller --widths or --fanouts"
        )


def _unweighted(population: Population) -> Population:
    projections = tuple(replace(projection, weights=projection.weights * 0) for projection in population.projections)
    return replace(population, projections=projections)
