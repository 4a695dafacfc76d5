"""NeuroBench's figures for a network's spiking layers and its readout."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.network import Chain, Network
from spikeloom.conversion.quantizer import FloatChain, FloatPopulation, FloatProjection
from spikeloom.conversion.serialization import encode
from spikeloom.graphs.source import NetworkInputs
from spikeloom.sim.executor import execute
from spikeloom.sim.reference import trace

_MAX_EXAMPLES = 256
_MAX_NEURON_STEPS = 4_000_000  # the reference, which shows potentials, takes about a second for them


def neurobench_figures(
    network: Network, checkpoint: Checkpoint, simulation: Mapping[str, Any], source: NetworkInputs, nodes: Array
) -> dict[str, Any] | None:
    """Return the figures for one example, or None if the host computes between the layers.

    Membrane updates are counted on the first `membrane_nodes` of the `nodes`, and the rest comes from the `simulation`.
    """
    if not (chain := network.chain):
        return None
    stage, readout = chain.neurons, chain.readout
    weights, synapses = readout.weights.size, int(np.count_nonzero(readout.weights))
    dense = readout.weights[0].size
    unrolled = _sparse_sizes(checkpoint)
    for population in stage.populations:
        full = [p for p in population.projections if not scipy.sparse.issparse(p.weights)]
        weights += unrolled.get(population.name, 0) + sum(p.weights.size for p in full)
        dense += unrolled.get(population.name, 0) + sum(stage.signals[p.source].slots * p.weights.size for p in full)
        synapses += sum(int(projection.fan_out.sum()) for projection in population.projections)
    rows = [row for row in simulation["energy"]["stages"] if row["place"] == "chip" or row["stage"] == "readout"]
    neuron_steps = stage.steps * sum(p.slots * p.channels for p in stage.populations)
    counted = nodes[: min(max(_MAX_NEURON_STEPS // neuron_steps, 1), _MAX_EXAMPLES)]
    states = [p.neuron.initial_state((p.slots, p.channels)) for p in stage.populations]
    return {
        "footprint_bytes": _bytes([*encode(network)[1].values(), *states]),
        "connection_sparsity": max(1 - synapses / weights, 0.0),
        "activation_sparsity": 1 - simulation["firing"]["rate"],
        "effective_macs": sum(row["work"].get("graded", 0) for row in rows),
        "effective_acs": sum(row["work"].get(kind, 0) for row in rows for kind in ("binary", "host")),
        "dense_operations": stage.steps * dense,
        "membrane_updates": _membrane_updates(network, chain, source, counted) / len(counted),
        "membrane_nodes": len(counted),
    }


def _sparse_sizes(checkpoint: Checkpoint) -> dict[str, int]:
    """Count each population's places for a convolution's or a pool's weights, those that were rounded to zero too."""
    chains = (part for part in checkpoint.parts if isinstance(part, FloatChain))
    return {
        population.name: sum(_places(projection) for projection in population.projections if not projection.is_plain)
        for chain in chains
        for population in chain.populations
        if isinstance(population, FloatPopulation)
    }


def _places(projection: FloatProjection) -> int:
    weights = projection.weights
    pattern = scipy.sparse.csr_matrix(weights if scipy.sparse.issparse(weights) else np.ones(weights.shape), copy=True)
    pattern.data[:] = 1
    pattern = pattern if projection.before is None else pattern @ projection.before
    return int((pattern if projection.after is None else projection.after @ pattern).nnz)


def _membrane_updates(network: Network, chain: Chain, source: NetworkInputs, nodes: Array) -> int:
    """Count the steps at which a potential differs from that of the step before. The first always does."""
    total = 0
    for batch in execute(network, source, nodes):
        last: dict[str, Array] = {}
        for population, seen in trace(chain.neurons, batch.signals):
            total += int(np.count_nonzero(seen.potential != last.get(population.name, np.nan)))
            last[population.name] = seen.potential
    return total


def _bytes(value: Any) -> int:
    if isinstance(value, tuple | list):
        return sum(map(_bytes, value))
    return value.nbytes if isinstance(value, np.ndarray) else 0
