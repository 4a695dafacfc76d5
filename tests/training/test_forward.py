"""The fused and portable paths against the plain one, and all against the integer network."""

import itertools

import numpy as np
import pytest
import torch

from spikeloom.base.settings import ModelSettings
from spikeloom.conversion.network import TreeGather
from spikeloom.conversion.quantizer import quantize
from spikeloom.sim.executor import execute
from spikeloom.sim.host import sample
from spikeloom.training import workspace
from spikeloom.training.device_sampler import DeviceSampler
from spikeloom.training.fused import FusedPath
from spikeloom.training.operands import operands_of
from spikeloom.training.plain import PlainPath
from spikeloom.training.portable import PortablePath
from spikeloom.training.spikenet import SpikeNet
from tests.networks import random_source

OPTIONS = [
    {},
    {"surrogate": "triangle", "tau": 2, "v_reset": 0.25, "pooling": "sum"},
    {"surrogate": "arctan", "neuron": "plif", "tau": 3, "combine": "concat", "alpha": 2},
    {"surrogate": "superspike", "neuron": "if", "aggregator": "sum", "pooling": "mean"},
    {"surrogate": "multi-gaussian", "alpha": 0.5, "strict_threshold": True, "combine": "shared", "sampler": "walk"},
    {"widths": (70, 9, 4), "fanouts": (2, 3, 2), "aggregator": "max"},
    {"widths": (9, 18, 4), "fanouts": (3, 1, 2)},
    {"widths": (5,), "fanouts": (4,), "threshold_decay": 1, "threshold_gain": 0},
]
SOURCE, NODES = random_source(), np.arange(60)
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PLAIN = PlainPath(SOURCE, torch.device("cpu"))


def build(options):
    torch.manual_seed(0)
    model = SpikeNet(ModelSettings(**{"widths": (20, 6), "fanouts": (3, 2)} | options), 7, 3, steps=6, seed=0)
    for layer in model.layers:
        layer.own.weight.data *= 2
        layer.own.bias.data += 0.4
    return model


def on_its_device(model, path):
    return model.to(path.features.device if isinstance(path, PlainPath) else "cpu")


def differentiate(model, path, quantized, nodes=NODES, dropout=0.0):
    operands = operands_of(on_its_device(model, path), quantized)
    loss, gradients = path.gradients(operands, model.tree, nodes, nodes % 3, dropout)
    return path.logits(operands, model.tree, nodes).cpu(), loss, [gradient.cpu() for gradient in gradients]


def assert_agrees_with_plain(model, path, quantized, tolerance=2e-4, **options):
    expected, expected_loss, oracle = differentiate(model, PLAIN, quantized, **options)
    logits, loss, gradients = differentiate(model, path, quantized, **options)
    torch.testing.assert_close(logits, expected)  # a single spike would move them far more
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    for found, wanted in zip(gradients, oracle, strict=True):
        torch.testing.assert_close(found, wanted, rtol=1e-3, atol=tolerance * float(wanted.abs().max()))
    return logits, gradients


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_outputs_and_gradients_match_the_plain_ones(options, quantized):
    for path in FusedPath(SOURCE), PortablePath(SOURCE, DEVICE):
        logits, gradients = assert_agrees_with_plain(build(options), path, quantized)
        assert len(logits.unique(dim=0)) > 30
        assert all(gradient.any() for gradient in gradients)


def test_the_portable_path_takes_a_maximum_after_the_weights():
    assert_agrees_with_plain(build({"aggregator": "max-after"}), PortablePath(SOURCE, DEVICE), False)


def test_the_portable_path_mixes_no_devices():
    """The meta device holds no data, but refuses a tensor from another as a GPU does."""
    model, path = build({"neuron": "plif", "tau": 2}), PortablePath(SOURCE, torch.device("meta"))
    operands = operands_of(model, quantized=True)
    for population in itertools.chain(*operands.layers):
        for name in "own", "neighbours", "bias":
            object.__setattr__(population, name, getattr(population, name).detach().to("meta").requires_grad_())
        object.__setattr__(population.dynamics, "leak", population.dynamics.leak.detach().to("meta").requires_grad_())
    path.spikes(operands, path.sample(model.tree, NODES), 0.5).sum().backward()
    assert operands.layers[0][1].own.grad.shape == (20, 7)


@pytest.mark.parametrize("walk", [False, True])
@pytest.mark.parametrize(
    "graph", [{}, {"window": 1}, {"window": 3, "events": 900}, {"directed": True}, {"snapshots": 1}], ids=str
)
def test_the_device_draws_the_same_trees(graph, walk):
    graph = random_source(**graph).graph
    for fanouts, share in ((5, 2), 0.5), ((3, 4, 1), 1), ((2,), 0):
        tree = TreeGather(6, fanouts, share, walk, 7 + (3 << 32), False)
        assert (DeviceSampler(graph, DEVICE).sample(tree, NODES).cpu().numpy() == sample(tree, graph, NODES)).all()


def test_bfloat16_changes_only_the_first_layers_weight_gradients_and_those_slightly():
    model = build({})
    rounded = assert_agrees_with_plain(model, FusedPath(SOURCE, bfloat16=True), True, tolerance=1e-2)[1]
    exact = differentiate(model, FusedPath(SOURCE), True)[2]
    assert [place for place, gradient in enumerate(exact) if not gradient.equal(rounded[place])] == [2, 3, 5, 6]


def test_nodes_that_never_arrive():
    assert_agrees_with_plain(build({}), FusedPath(SOURCE), True, nodes=np.array([58, 59]))


def test_dropout_scales_spikes_and_gradients_alike(monkeypatch):
    monkeypatch.setattr(workspace, "_dropout_pool", lambda rate, size: np.full(size + 1, 2 if rate else 1, np.float32))
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda spikes, rate: 2 * spikes)
    assert_agrees_with_plain(build({}), FusedPath(SOURCE), True, dropout=0.5)


def test_a_nodes_dropout_does_not_depend_on_its_batch():
    model, path = build({}), FusedPath(SOURCE)
    whole, *parts = (differentiate(model, path, True, nodes, 0.5)[1] for nodes in (NODES, NODES[::2], NODES[1::2]))
    assert whole == pytest.approx(sum(parts))
    assert whole != pytest.approx(differentiate(model, path, True)[1])


def test_the_dropout_pool_keeps_the_mean():
    pool = workspace._dropout_pool(0.7, 16)
    assert (pool.mean(), (pool == 0).mean()) == pytest.approx((1, 0.7), abs=1e-3)


@pytest.mark.parametrize(
    "options", [*OPTIONS, {"input_threshold": 1}, {"input_threshold": 0.5, "aggregator": "max"}], ids=str
)
def test_quantized_training_fires_the_integer_networks_spikes(options):
    model = build(options)
    network, operands = quantize(model.checkpoint()), operands_of(model, quantized=True)
    (batch,) = execute(network, SOURCE, NODES)
    inputs = SOURCE.read_by(model.tree)
    spikes = PlainPath(inputs, torch.device("cpu")).spikes(operands, PLAIN.sample(model.tree, NODES), 0).detach()
    assert 0.02 < spikes.mean() < 0.9
    assert (spikes.numpy().swapaxes(0, 1) == batch.signals[network.readout.source][:, :, 0]).all()
    logits = FusedPath(inputs).logits(operands, model.tree, NODES)
    np.testing.assert_allclose(logits, batch.logits * network.readout.scale, atol=1e-4)
