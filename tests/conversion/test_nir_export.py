from graphlib import TopologicalSorter

import networkx
import nir
import numpy as np
import pytest

from spikeloom import InputError
from spikeloom.conversion.nir_export import export_nir
from tests.networks import random_source, run_stage, tree_inputs, tree_network

RULES = {
    nir.Linear: lambda node, x: x @ node.weight.T,
    nir.Scale: lambda node, x: x * node.scale,
    nir.Threshold: lambda node, x: (x > node.threshold).astype(float),
    nir.Output: lambda node, x: x,
}


def step_graph(graph, inputs):
    """By NIR's definitions alone. Returns each output as [steps, samples, neurons]."""
    sources = networkx.DiGraph(graph.edges).pred
    delays = {name: 0.0 for name, node in graph.nodes.items() if isinstance(node, nir.Delay)}
    assert all((graph.nodes[name].delay == graph.metadata["dt"]).all() for name in delays)
    order = list(TopologicalSorter({n: () if n in delays else sources[n] for n in graph.nodes}).static_order())
    history = []
    for step in range(graph.metadata["steps"]):
        values = {name: signal[step].reshape(signal.shape[1], -1) for name, signal in inputs.items()} | delays
        for name in order:
            if name not in values:
                values[name] = RULES[type(graph.nodes[name])](graph.nodes[name], sum(values[s] for s in sources[name]))
        delays = {name: sum(values[source] for source in sources[name]) for name in delays}
        history.append(values)
    return {name: np.stack([values[name] for values in history]) for name in graph.outputs}


@pytest.mark.parametrize(
    "options", [{}, {"aggregator": "max", "threshold_decay": 0.9, "v_reset": 0.3}, {"input_threshold": 32}]
)
@pytest.mark.parametrize("arithmetic", ["chip", "simulator"])
def test_the_graph_that_is_read_back_fires_the_same_spikes(tmp_path, options, arithmetic):
    source = random_source(nodes=400, events=2_000, snapshots=12, dimensions=30)
    network = tree_network(source, arithmetic=arithmetic, **options)
    export_nir(network, tmp_path / "network.nir")
    inputs = tree_inputs(network, source, np.arange(400))
    graph, expected = nir.read(tmp_path / "network.nir"), run_stage("reference", network.spiking_stages[0], inputs)
    outputs = step_graph(graph, inputs)
    assert len(outputs) == len(expected.spikes)
    for name, spikes in expected.spikes.items():
        assert (outputs[f"{name}.out"] == spikes.reshape(12, 400, -1)).all()
    assert (graph.metadata["readout_weights"] == network.chain.readout.weights).all()


def test_a_leak_is_refused_with_the_reason(tmp_path):
    with pytest.raises(InputError, match=r"NIR cannot express layer1\.hop0 exactly.*tau = 1"):
        export_nir(tree_network(random_source(), tau=2), tmp_path / "network.nir")
    assert not list(tmp_path.iterdir())
