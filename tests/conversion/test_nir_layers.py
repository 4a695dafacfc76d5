"""Synapses, loops, convolutions and nested graphs, from snnTorch's files and back into them."""

import re
from functools import partial

import nir
import nirtorch
import numpy as np
import pytest
import snntorch
import torch
from snntorch.export_nir import export_to_nir
from snntorch.import_nir import _nir_to_snntorch_module, import_from_nir
from torch.nn import Sequential, functional

import spikeloom
from spikeloom import InputError, nn
from spikeloom.conversion.nir.interpretation import distance
from tests.conversion.test_nir_export import step_graph

FIXED = {"threshold_gain": 0, "threshold_decay": 1}


def spikes(*shape):
    return (torch.rand(16, 24, *shape, generator=torch.Generator().manual_seed(0)) < 0.3).float()


def stronger(net, factor):
    for layer in net.modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv1d | torch.nn.Conv2d):
            layer.weight.data = layer.weight.data * factor + 0.02
    return net.requires_grad_(False)


def constants(*shape):
    return {"beta": 0.5 + 0.4 * torch.rand(shape), "threshold": 0.8 + 0.4 * torch.rand(shape), "init_hidden": True}


def convolutional():
    first, second = torch.nn.Conv2d(2, 3, 3, padding=1), torch.nn.Conv2d(3, 4, 3, padding=1)
    layers = first, torch.nn.AvgPool2d(2), snntorch.Leaky(**constants(3, 4, 4)), torch.nn.AvgPool2d(2), second
    last = (
        snntorch.Leaky(**constants(4, 2, 2)),
        torch.nn.Flatten(),
        torch.nn.Linear(16, 5),
        snntorch.Leaky(**constants(5)),
    )
    return stronger(Sequential(*layers, *last), 2)


def imported(tmp_path, net, samples):
    outputs = torch.stack([net(step) for step in samples])
    assert outputs.mean() > 0.03
    nir.write(tmp_path / "net.nir", export_to_nir(net, samples[0, :1], ignore_dims=[0]))
    return spikeloom.import_nir(tmp_path / "net.nir", samples, tmp_path / "run", outputs=outputs)


def test_snntorchs_convolutions_with_constants_for_each_neuron_give_its_outputs(tmp_path):
    torch.manual_seed(0)
    found = imported(tmp_path, convolutional(), spikes(2, 8, 8))["import"]
    assert found["reset"] == "subtract"
    assert found["output_error"] == pytest.approx(found["library_error"], abs=1e-3)
    assert found["library_error"] < 0.05


def test_a_subtraction_in_the_same_step_is_found_and_what_snntorch_adds_to_it_is_named(tmp_path):
    torch.manual_seed(0)
    last = snntorch.Synaptic(torch.full((5,), 0.6), reset_delay=False, **constants(5))
    summary = imported(tmp_path, stronger(Sequential(torch.nn.Linear(12, 5), last), 2), spikes(12))
    assert summary["import"]["reset"] == "subtract-now"
    (share,) = re.findall(r"alone moves the outputs by ([\d.]+)%", str(summary["data"]["warnings"]))
    assert summary["import"]["library_error"] == pytest.approx(float(share) / 100, abs=0.01)
    assert float(share) > 5


def test_a_nested_loop_and_a_last_synapse_follow_nirs_equations(tmp_path):
    random = np.random.default_rng(0)
    first, loop, last = (random.normal(0.1, 0.6, shape) for shape in [(8, 12), (8, 8), (3, 8)])
    taus, ones = random.uniform(2, 6, 8), np.ones(8)
    neurons = nir.CubaLIF(2 * ones, taus, 2 * ones, 0.3 * ones, ones, -0.2 * ones, 1.5 * ones)
    ports = {"input": nir.Input(np.array([8])), "output": nir.Output(np.array([8]))}
    edges = [("input", "n"), ("n", "back"), ("back", "n"), ("n", "output")]
    inner = nir.NIRGraph(ports | {"n": neurons, "back": nir.Affine(loop, 0.1 * ones)}, edges)
    integrator = nir.CubaLI(np.full(3, 2.0), np.full(3, 4.0), np.ones(3), np.full(3, 0.5))
    nodes = nir.Linear(first), nir.Scale(taus / 4), inner, nir.Linear(last), integrator
    nir.write(tmp_path / "net.nir", nir.NIRGraph.from_list(*nodes))
    i, v, fired, j, u, outputs = 0, 0.3, np.zeros(8), 0, 0.5, []
    for x in spikes(12).numpy():
        i = i + (1.5 * (x @ first.T * taus / 4 + fired @ loop.T + 0.1) - i) / 2
        v = v + (0.3 - v + 2 * i) / taus
        fired = v > 1
        v = np.where(fired, -0.2, v)
        j = j + (fired @ last.T - j) / 2
        outputs.append(u := u + (0.5 - u + j) / 4)
    summary = spikeloom.import_nir(tmp_path / "net.nir", spikes(12), tmp_path / "run", outputs=np.array(outputs), dt=1)
    assert summary["import"]["library_error"] < 0.03
    assert np.allclose(spikeloom.load(tmp_path / "run").model(spikes(12)).detach(), np.sum(outputs, 0), atol=1e-3)
    assert re.search(r"layer 1 is \w+\.n\.", str(spikeloom.load(tmp_path / "run").graph.notes))


def test_a_grouped_convolution_of_sequences_into_neurons_with_no_floor(tmp_path):
    kernel = torch.randn(4, 1, 3, generator=torch.Generator().manual_seed(0)) * 3
    conv = nir.Conv1d(10, kernel.numpy(), 1, "same", 2, 2, np.zeros(4))
    nodes = nir.Input(np.array([2, 10])), conv, nir.IF(*np.ones((2, 4, 10))), nir.I(np.full((4, 10), 2.0))
    nir.write(tmp_path / "net.nir", nir.NIRGraph.from_list(*nodes, type_check=False))
    v, counts, expected = 0, 0, 0
    for x in spikes(2, 10):
        v = v + functional.conv1d(x, kernel, None, 1, "same", 2, 2)
        counts, v = counts + (v > 1).flatten(1), v * (v <= 1)
        expected = expected + 2 * counts
    assert v.min() < -16
    found = spikeloom.import_nir(tmp_path / "net.nir", spikes(2, 10), tmp_path / "run", outputs=expected)["import"]
    assert found["library_error"] < 0.03


def images(**options):
    pooled = nn.Conv2d(2, 4, 3, padding=1), nn.AvgPool2d(2), nn.Neurons(tau=2.0, **FIXED, **options), nn.SumPool2d(2)
    return stronger(Sequential(*pooled, nn.Flatten(), nn.Linear(16, 5), nn.Neurons(neuron="if", **FIXED)), 5), spikes(
        2, 8, 8
    )


def recurrent():
    layers = nn.Linear(12, 10), nn.Recurrent(nn.Neurons(tau=3.0, **FIXED), 10), nn.Linear(10, 6)
    return stronger(Sequential(*layers, nn.Neurons(tau=2.0, tau_syn=2.0, **FIXED), nn.Linear(6, 3)), 12), spikes(12)


def exported(tmp_path, net, samples, form=None):
    spikeloom.convert_stack(net, samples, tmp_path / "run")
    spikeloom.convert(tmp_path / "run", nir=tmp_path / "net.nir", nir_form=form)
    return nir.read(tmp_path / "net.nir"), spikeloom.load(tmp_path / "run").spikes(range(samples.shape[1]))


@pytest.mark.parametrize("make", [lambda: images(reset="subtract"), recurrent])
def test_the_standard_form_imports_again_as_nearly_the_same_network(tmp_path, make):
    torch.manual_seed(0)
    net, samples = make()
    graph, first = exported(tmp_path, net, samples)
    assert all(fired.mean() > 0.02 for fired in first.values())
    outputs = first["layer2"][:, :, 0].astype(np.float32)
    if isinstance(net[-1], nn.Linear):
        outputs = net[-1](torch.tensor(outputs))
    found = spikeloom.import_nir(tmp_path / "net.nir", samples, tmp_path / "again", outputs=outputs)["import"]
    assert found["reset"] == graph.metadata["reset"]  # and the file is within 1% of the outputs, or it is refused
    assert found["library_error"] < 0.05


def stepped(module, samples):
    output, state = module(samples[0])
    outputs = [output]
    for step in samples[1:]:
        output, state = module(step, state)
        outputs.append(output)
    return torch.stack(outputs).detach().numpy()


def test_snntorch_loads_a_convolution_and_a_synapse_in_the_standard_form(tmp_path):
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 3, padding=1), nn.Neurons(tau=2.0, **FIXED), nn.AvgPool2d(2), nn.Flatten()
    net = stronger(Sequential(*layers, nn.Linear(64, 6), nn.Neurons(tau=2.0, tau_syn=2.0, **FIXED)), 8)
    graph, fired = exported(tmp_path, net, spikes(2, 8, 8))
    found = np.stack([stepped(import_from_nir(graph), sample) for sample in spikes(2, 8, 8).unbind(1)], 1)
    assert found.mean() > 0.03
    assert distance(found, fired["layer2"][:, :, 0]) < 0.02


def test_nirtorch_loads_a_loop_in_the_standard_form_as_snntorchs_layer(tmp_path):
    torch.manual_seed(0)
    net = stronger(Sequential(nn.Linear(12, 10), nn.Recurrent(nn.Neurons(tau=3.0, **FIXED), 10)), 6)
    graph, fired = exported(tmp_path, net, spikes(12))
    with pytest.warns(DeprecationWarning, match="nirtorch.load"):
        loaded = nirtorch.load(graph, partial(_nir_to_snntorch_module, init_hidden=True))
    found = stepped(loaded, spikes(12))
    assert found.mean() > 0.03
    assert distance(found, fired["layer1"][:, :, 0]) < 0.02


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([nn.Neurons(tau=2.0)], "no adaptive threshold.*layer 1.*threshold_gain=0"),
        ([nn.Neurons(tau=2.0, **FIXED), nn.MaxPool2d(2)], "no max pooling.*AvgPool2d"),
    ],
)
def test_what_nir_has_no_node_for_is_refused(tmp_path, layers, message):
    torch.manual_seed(0)
    with pytest.raises(InputError, match=message):
        exported(tmp_path, stronger(Sequential(nn.Conv2d(2, 2, 3), *layers, nn.Flatten()), 5), spikes(2, 6, 6))
    assert not (tmp_path / "net.nir").exists()


def test_neurons_with_traces_and_no_memory_keep_both_exact_forms(tmp_path):
    torch.manual_seed(0)
    slow = nn.Neurons(threshold_decay=0.9, threshold_gain=0.4)
    net = stronger(Sequential(nn.Linear(12, 10), nn.Recurrent(slow, 10), nn.Linear(10, 6), nn.Neurons()), 3)
    samples = spikes(12)[:5]
    graph, fired = exported(tmp_path, net, samples)
    outputs = step_graph(graph, {name: samples.numpy() for name in graph.inputs})
    for name, expected in fired.items():
        assert 0.05 < expected.mean() < 0.9
        assert np.array_equal(outputs[f"{name}.hop0.out"], expected[:, :, 0])
    spikeloom.convert(tmp_path / "run", nir=tmp_path / "portable.nir", nir_form="portable")
    inputs = torch.tensor(spikeloom.load(tmp_path / "run").nir_inputs(range(24)))
    found, _ = import_from_nir(nir.read(tmp_path / "portable.nir"))(inputs)
    assert np.array_equal(found.unflatten(1, (5, -1)).transpose(0, 1).detach(), fired["layer2"][:, :, 0])
