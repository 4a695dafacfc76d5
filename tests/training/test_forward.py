"""The fused kernel against the layers' own `forward`, and both against the integer network."""

import copy

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.graphs.source import Source
from spikeloom.nn import SpikeNet, TreeLoader, quantize
from spikeloom.sim.executor import execute
from spikeloom.training.fused import workspace
from spikeloom.training.loaders.device_sampler import DeviceSampler
from spikeloom.training.tracing.converting import checkpoint_of
from tests.networks import random_graph, random_source

OPTIONS = [
    {},
    {"surrogate": "triangle", "tau": 2, "v_reset": 0.25, "pooling": "sum"},
    {"surrogate": "arctan", "neuron": "plif", "tau": 3, "combine": "concat", "alpha": 2},
    {"surrogate": "superspike", "neuron": "if", "aggregator": "sum", "pooling": "mean"},
    {"surrogate": "multi-gaussian", "alpha": 0.5, "strict_threshold": True, "combine": "shared", "sampler": "walk"},
    {"widths": (70, 9, 4), "fanouts": (2, 3, 2), "aggregator": "max"},
    {"widths": (9, 18, 4), "fanouts": (3, 1, 2)},
    {"threshold_gain": 4},
    {"widths": (5,), "fanouts": (4,), "threshold_decay": 1, "threshold_gain": 0},
]
GRAPH = random_graph()
NODES = np.arange(60)
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def build(options, quantized=True, graph=GRAPH):
    options = {"widths": (20, 6), "fanouts": (3, 2), "sampler": "uniform", "dropout": 0.0} | options
    loader = TreeLoader(graph, fanouts=options.pop("fanouts"), sampler=options.pop("sampler"))
    torch.manual_seed(0)
    model = SpikeNet(7, 3, loader.steps, **options)
    for layer in model.layers:
        layer.conv.weight.data *= 2
        layer.conv.bias.data += 0.4
    return quantize(model, loader) if quantized else model, loader


def layer_by_layer(model):
    """A copy with a hook, which the kernel could not call."""
    twin = copy.deepcopy(model).to(DEVICE)
    twin.readout.register_forward_hook(lambda *_: None)
    return twin


def built_in_loss(model, trees, labels):
    return model.cross_entropy(trees, labels)


def own_loss(model, trees, labels):
    logits = model(trees)
    return cross_entropy(logits, labels, logits.new_tensor([1, 5, 0.5])) + logits.square().mean()


def differentiate(model, loader, loss_of, nodes=NODES):
    device = model.readout.bias.device
    trees = loader.inputs(nodes).to(device)
    loss = loss_of(model, trees, loader.labels(nodes).to(device))
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    return model(trees).detach().cpu(), loss.item(), [gradient.cpu() for gradient in gradients]


def assert_agrees_with_the_layers(model, loader, loss_of=built_in_loss, nodes=NODES):
    expected, expected_loss, oracle = differentiate(layer_by_layer(model), loader, loss_of, nodes)
    logits, loss, gradients = differentiate(model, loader, loss_of, nodes)
    torch.testing.assert_close(logits, expected)  # a single spike would move them far more
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    for found, wanted in zip(gradients, oracle, strict=True):
        torch.testing.assert_close(found, wanted, rtol=1e-3, atol=2e-4 * float(wanted.abs().max()))
    return logits, gradients


@pytest.fixture
def kernel_calls(monkeypatch):
    calls = []
    run = workspace.Workspace.run
    monkeypatch.setattr(workspace.Workspace, "run", lambda *arguments: calls.append(1) or run(*arguments))
    return calls


@pytest.mark.parametrize("loss_of", [built_in_loss, own_loss])
@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("options", [*OPTIONS, {"input_threshold": 1}], ids=str)
def test_outputs_and_gradients_match_those_of_the_layers(options, quantized, loss_of, kernel_calls):
    model, loader = build(options, quantized)
    kernel_calls.clear()
    logits, gradients = assert_agrees_with_the_layers(model, loader, loss_of)
    assert kernel_calls  # or the layers were compared with themselves
    assert len(logits.unique(dim=0)) > 30
    assert all(gradient.any() for gradient in gradients)


def test_the_kernel_runs_unless_a_layer_has_a_hook_or_was_replaced(kernel_calls):
    model, loader = build({}, quantized=False)
    layer_by_layer(model)(loader.inputs(NODES).to(DEVICE))
    changed = copy.deepcopy(model)
    changed.layer2.neurons = torch.nn.ReLU()
    assert changed(loader.inputs(NODES)).shape == (60, 3)
    assert not kernel_calls
    model(loader.inputs(NODES))
    assert kernel_calls


def test_sizes_that_the_kernel_would_not_check_are_errors():
    model, loader = build({})
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        SpikeNet(99, 3, 6)(loader.inputs(NODES))
    with pytest.raises(IndexError, match="out of bounds"):
        model.cross_entropy(loader.inputs(NODES), torch.full((60,), 3))


def test_the_layers_mix_no_devices():
    """The meta device holds no data, but refuses a tensor from another as a GPU does."""
    model, loader = build({"tau": 2, "combine": "concat", "dropout": 0.5}, quantized=False)
    model.to("meta")(loader.inputs(NODES).to("meta")).sum().backward()
    assert model.layer1.conv.weight.grad.shape == (20, 7)


@pytest.mark.parametrize("walk", [False, True])
@pytest.mark.parametrize(
    "graph", [{}, {"window": 1}, {"window": 3, "events": 900}, {"directed": True}, {"snapshots": 1}], ids=str
)
def test_the_device_draws_the_same_trees(graph, walk):
    source = random_source(**graph)
    for fanouts, share in ((5, 2), 0.5), ((3, 4, 1), 1), ((2,), 0):
        gather = TreeGather(6, fanouts, share, walk, 7 + (3 << 32))
        drawn = DeviceSampler(source, DEVICE).sample(gather, NODES)
        assert (drawn.cpu().numpy() == gather.sample(source.graph, NODES)).all()


def test_nodes_that_never_arrive():
    assert_agrees_with_the_layers(*build({}), nodes=np.array([58, 59]))


def doubling_pool(rate, size):
    return np.float32([2 if rate else 1] * (size + 1) + [1] * size)


@pytest.mark.parametrize("loss_of", [built_in_loss, own_loss])
def test_dropout_scales_spikes_and_gradients_alike(monkeypatch, loss_of):
    monkeypatch.setattr(workspace, "dropout_pool", doubling_pool)
    model, loader = build({"dropout": 0.5})
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda spikes, rate, is_training: 2 * spikes)
    assert_agrees_with_the_layers(model, loader, loss_of)


def test_with_an_input_threshold_dropout_begins_at_the_first_input_spike_in_both(monkeypatch):
    features = np.where(GRAPH.whole.features == 0, np.int8(5), GRAPH.whole.features)  # too small to fire
    source = Source(GRAPH.whole.graph, features)
    assert not source.arrival.any()
    assert source.encoded(32).arrival.mean() > 2
    model, loader = build({"dropout": 0.5, "input_threshold": 1}, graph=random_graph(source))
    monkeypatch.setattr(workspace, "dropout_pool", doubling_pool)
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda spikes, rate, is_training: 2 * spikes)
    assert_agrees_with_the_layers(model, loader)


@pytest.mark.parametrize("twin", [copy.deepcopy, layer_by_layer])
def test_dropout_begins_when_a_node_arrives(twin):
    model, loader = build({"dropout": 0.5})
    model = twin(model)
    trees = loader.inputs(NODES).to(model.readout.bias.device)
    is_changed = (model(trees) != model.eval()(trees)).any(1)
    has_arrived = trees.has_arrived.any(0)
    assert is_changed[has_arrived].float().mean() > 0.8
    assert is_changed[~has_arrived].tolist() == [False] * int((~has_arrived).sum()) != []


def test_the_backward_pass_repeats_the_forward_passs_dropout():
    model, loader = build({"dropout": 0.5, "pooling": "sum"}, quantized=False)
    model.readout.bias.data.zero_()
    logits = model(loader.inputs(NODES))
    assert not logits.equal(model(loader.inputs(NODES)))
    (grad_weight,) = torch.autograd.grad(logits.sum(), model.readout.weight)
    torch.testing.assert_close((grad_weight * model.readout.weight).sum(), logits.sum())  # the logits are linear in it


def test_a_nodes_dropout_does_not_depend_on_its_batch():
    model, loader = build({"dropout": 0.5})
    whole, *halves = (
        differentiate(model, loader, built_in_loss, nodes)[1] for nodes in (NODES, NODES[::2], NODES[1::2])
    )
    assert whole == pytest.approx(np.mean(halves))
    assert whole != pytest.approx(differentiate(model.eval(), loader, built_in_loss)[1])


def test_the_dropout_pool_keeps_the_mean():
    pool = workspace.dropout_pool(0.7, 16)[:-16]
    assert (pool.mean(), (pool == 0).mean()) == pytest.approx((1, 0.7), abs=1e-3)


@pytest.mark.parametrize(
    "options", [*OPTIONS, {"input_threshold": 1}, {"input_threshold": 0.5, "aggregator": "max"}], ids=str
)
def test_quantized_training_fires_the_integer_networks_spikes(options):
    model, loader = build(options)
    network = checkpoint_of(model, loader).quantize()
    (batch,) = execute(network, GRAPH.whole, NODES)
    np.testing.assert_allclose(model(loader.inputs(NODES)).detach(), batch.logits * network.scale, atol=1e-4)
    fired = []
    model.layers[-1].register_forward_hook(lambda _module, _inputs, spikes: fired.append(spikes.detach().numpy()))
    model(loader.inputs(NODES))
    assert 0.02 < fired[0].mean() < 0.9
    assert (fired[0] == batch.signals[network.chain.readout.source]).all()
