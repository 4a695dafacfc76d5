from graphlib import TopologicalSorter

import networkx
import nir
import nirtorch
import numpy as np
import pytest
import torch
from snntorch.import_nir import import_from_nir

import spikeloom
from spikeloom import InputError
from spikeloom.conversion.nir.files import export_nir
from tests.networks import random_source, run_stage, tree_inputs, tree_network
from tests.tables import command

RULES = {
    nir.Linear: lambda node, x: x @ node.weight.T,
    nir.Scale: lambda node, x: x * node.scale,
    nir.Threshold: lambda node, x: (x > node.threshold).astype(float),
    nir.Output: lambda node, x: x,
}


def step_graph(graph, inputs):
    """By NIR's definitions alone. Returns each output as [steps, samples, neurons]."""
    sources = networkx.DiGraph(graph.edges).pred
    delays = {name: 0 * node.delay for name, node in graph.nodes.items() if isinstance(node, nir.Delay)}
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
def test_the_graph_that_is_read_back_fires_the_same_spikes(tmp_path, options):
    source = random_source(nodes=400, events=2_000, snapshots=12, dimensions=30)
    network = tree_network(source, **options)
    export_nir(network, tmp_path / "network.nir")
    inputs = tree_inputs(network, source, np.arange(400))
    graph, expected = nir.read(tmp_path / "network.nir"), run_stage("reference", network.spiking_stages[0], inputs)
    outputs = step_graph(graph, inputs)
    assert len(outputs) == len(expected.spikes)
    assert all(spikes.any() and not spikes.all() for spikes in expected.spikes.values())
    for name, spikes in expected.spikes.items():
        assert (outputs[f"{name}.out"] == spikes.reshape(12, 400, -1)).all()
    assert (graph.metadata["readout_weights"] == network.chain.readout.weights).all()


def test_a_leak_is_refused_with_the_reason(tmp_path):
    with pytest.raises(InputError, match=r"NIR cannot express layer1\.hop0 exactly.*tau = 1"):
        export_nir(tree_network(random_source(), tau=2), tmp_path / "network.nir")
    assert not list(tmp_path.iterdir())


class OneStepFromRest(torch.nn.Module):
    def __init__(self, node, dt):
        super().__init__()
        self.gain, self.threshold = torch.tensor(dt / node.tau * node.r), torch.tensor(node.v_threshold)

    def forward(self, x):
        return (self.gain * x > self.threshold).float()


def load_as_norse_does(graph):
    """With the executor that Norse 1.1 uses, and its default step."""

    def module_for(node):
        if not hasattr(node, "weight"):
            return OneStepFromRest(node, dt=1e-3) if isinstance(node, nir.LIF) else None
        linear = torch.nn.Linear(*node.weight.shape[::-1])
        linear.weight.data = torch.tensor(node.weight)
        linear.bias.data = torch.tensor(getattr(node, "bias", 0 * node.weight[:, 0]))
        return linear

    with pytest.warns(DeprecationWarning, match="nirtorch.load"):
        return nirtorch.load(graph, module_for)


def portable_spikes(load, path, network, inputs):
    """[steps, samples, channels], from another library's importer."""
    graph = nir.read(path)
    assert {type(node) for node in graph.nodes.values()} == {nir.Input, nir.Affine, nir.Linear, nir.LIF, nir.Output}
    signals = [inputs[name] for name in graph.metadata["inputs"].split(",")]
    by_step = np.concatenate([signal.reshape(*signal.shape[:2], -1) for signal in signals], 2)
    spikes, _ = load(graph)(torch.tensor(by_step).transpose(0, 1).flatten(1).float())
    return spikes.unflatten(1, (network.chain.neurons.steps, -1)).transpose(0, 1).detach().numpy()


@pytest.mark.parametrize(("label_input", "last_layer"), [("none", "layer2"), ("auto", "layer1")])
def test_snntorch_loads_a_run_of_the_preset_sparse_and_fires_its_spikes(
    graph_folder, tmp_path, label_input, last_layer
):
    spikeloom.train(graph_folder, tmp_path / "run", preset="sparse", epochs=2, label_input=label_input)
    result = command("convert", tmp_path / "run", "--nir", tmp_path / "stepped.nir")
    assert "they load --nir-form portable" in result.err
    command("convert", tmp_path / "run", "--nir", tmp_path / "sparse.nir", "--nir-form", "portable")
    trained = spikeloom.load(tmp_path / "run")
    ids = trained.graph.ids[:100]
    expected = trained.spikes(ids)[last_layer][:, :, 0]
    spikes, _ = import_from_nir(nir.read(tmp_path / "sparse.nir"))(torch.tensor(trained.nir_inputs(ids)))
    assert 0.02 < expected.mean() < 0.9
    assert (spikes.unflatten(1, (2, -1)).transpose(0, 1).detach().numpy() == expected).all()


@pytest.mark.parametrize("options", [{}, {"aggregator": "max", "threshold_decay": 0.9}, {"input_threshold": 32}])
def test_the_portable_form_of_a_longer_network_is_exact_in_both_executors(tmp_path, options):
    source = random_source(nodes=400, events=2_000, snapshots=5, dimensions=30)
    network = tree_network(source, **options)
    export_nir(network, tmp_path / "network.nir", "portable")
    inputs = tree_inputs(network, source, np.arange(400))
    expected = run_stage("reference", network.spiking_stages[0], inputs).spikes[network.chain.readout.source]
    assert expected.any()
    for load in import_from_nir, load_as_norse_does:
        assert np.array_equal(portable_spikes(load, tmp_path / "network.nir", network, inputs), expected[:, :, 0])


@pytest.mark.parametrize(
    ("snapshots", "options", "advice"), [(6, {"tau": 2}, "--tau 1"), (60, {"widths": (128, 6)}, "--preset sparse")]
)
def test_a_network_with_no_portable_form_is_told_which_options_give_one(tmp_path, snapshots, options, advice):
    with pytest.raises(InputError, match=advice):
        export_nir(tree_network(random_source(snapshots=snapshots), **options), tmp_path / "network.nir", "portable")
