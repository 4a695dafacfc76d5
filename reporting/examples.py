"""A close look at a few nodes: the spread of potentials, and one node's spikes and threshold."""

from collections import defaultdict
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.network import Network
from spikeloom.conversion.trace_neuron import TraceNeuron
from spikeloom.graphs.source import NetworkInputs
from spikeloom.sim.executor import covering, execute
from spikeloom.sim.reference import Moment, trace

_NODES, _RASTER_NEURONS = 32, 48


def look_closely(network: Network, source: NetworkInputs, nodes: Array) -> dict[str, Any]:
    samples, places = covering(network, source, nodes[:_NODES])
    batch = next(execute(network, source, samples))
    places = places[places < len(batch.nodes)]
    moments: dict[str, list[Moment]] = defaultdict(list)
    for stage in network.spiking_stages:
        for moment in trace(stage, {s.name: batch.signals[s.name][:, places] for s in stage.inputs}):
            moments[moment.population.name].append(moment)
    spreads = {
        name: np.percentile(np.stack([moment.seen.bounded for moment in steps]), [1, 99]).tolist()
        for name, steps in moments.items()
    }
    first = next(iter(moments.values()))
    # The node whose first layer changes most shows the threshold best.
    spikes = np.stack([moment.seen.spikes[:, 0, :_RASTER_NEURONS] for moment in first])
    changes = (spikes[1:] != spikes[:-1]).sum(0)
    sample = int(changes.sum(1).argmax())
    neuron, population = int(changes[sample].argmax()), first[0].population
    raster = {
        "node": source.ids[batch.nodes[places[sample]]],
        "population": population.name,
        "spike_steps": [np.flatnonzero(train).tolist() for train in spikes[:, sample].T],
        "neuron": neuron,
        "has_traces": isinstance(population.neuron, TraceNeuron),
        "potential": [float(m.seen.potential[sample, 0, neuron]) / population.unit for m in first],
        "threshold": [float(m.seen.threshold[sample, 0, neuron]) / population.unit for m in first],
    }
    return {"nodes": len(places), "spreads": spreads, "raster": raster}
