"""The fused kernels against the plain version, and both against the integer network."""

import numpy as np
import pytest
import torch

from spikeloom.base.settings import ModelSettings
from spikeloom.conversion.quantizer import quantize
from spikeloom.sim.executor import TREES, execute
from spikeloom.sim.host import sample
from spikeloom.training import fused
from spikeloom.training.fused import FusedForward
from spikeloom.training.operands import operands_of
from spikeloom.training.plain import PlainForward
from spikeloom.training.spikenet import SpikeNet
from tests.networks import random_source

OPTIONS = [
    {},
    {"surrogate": "triangle", "tau": 2, "v_reset": 0.25, "pooling": "sum"},
    {"surrogate": "arctan", "neuron": "plif", "tau": 3, "combine": "concat", "alpha": 2},
    {"surrogate": "superspike", "neuron": "if", "aggregator": "sum", "pooling": "mean"},
    {"surrogate": "multi-gaussian", "alpha": 0.5, "strict_threshold": True, "combine": "shared", "sampler": "walk"},
    {"widths": (70, 9, 4), "fanouts": (2, 3, 2), "aggregator": "max"},
    {"widths": (5,), "fanouts": (4,), "threshold_decay": 1, "threshold_gain": 0},
]
SOURCE, NODES = random_source(), np.arange(60)
PATHS = FusedForward(SOURCE, 1), PlainForward(SOURCE.features, torch.device("cpu"))


def build(options):
    torch.manual_seed(0)
    model = SpikeNet(ModelSettings(**{"widths": (20, 6), "fanouts": (3, 2)} | options), 7, 3, steps=6, seed=0)
    for layer in model.layers:
        layer.own.weight.data *= 2
        layer.own.bias.data += 0.4
    return model


def spikes_and_gradients(model, forward, quantized, nodes=NODES, dropout=0.0):
    operands = operands_of(model, quantized)
    spikes = forward(operands, sample(model.tree, SOURCE.graph, nodes), dropout)
    loss = torch.nn.functional.cross_entropy(operands.read_out(spikes), torch.from_numpy(nodes % 3))
    return spikes, torch.autograd.grad(loss, list(model.parameters()))


def assert_paths_agree(model, quantized, **options):
    (spikes, gradients), (expected, oracle) = (spikes_and_gradients(model, p, quantized, **options) for p in PATHS)
    assert torch.equal(spikes, expected)
    for found, wanted in zip(gradients, oracle, strict=True):
        torch.testing.assert_close(found, wanted, rtol=1e-3, atol=2e-4 * float(wanted.abs().max()))
    return spikes, gradients


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_fused_outputs_and_gradients_match_the_plain_ones(options, quantized):
    spikes, gradients = assert_paths_agree(build(options), quantized)
    assert 0.02 < spikes.mean() < 0.9
    assert all(gradient.any() for gradient in gradients)


def test_nodes_that_never_arrive():
    assert_paths_agree(build({}), True, nodes=np.array([58, 59]))


def test_dropout_scales_spikes_and_gradients_alike(monkeypatch):
    monkeypatch.setattr(fused, "_dropout_pool", lambda rate, size: np.full(size + 1, 2 if rate else 1, np.float32))
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda spikes, rate: 2 * spikes)
    assert_paths_agree(build({}), True, dropout=0.5)


def test_the_dropout_pool_keeps_the_mean():
    pool = fused._dropout_pool(0.7, 16)
    assert (pool.mean(), (pool == 0).mean()) == pytest.approx((1, 0.7), abs=1e-3)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_quantized_training_fires_the_integer_networks_spikes(options):
    model = build(options)
    network, operands = quantize(model.checkpoint()), operands_of(model, quantized=True)
    (batch,) = execute(network, SOURCE, NODES)
    for forward in PATHS:
        spikes = forward(operands, batch.signals[TREES]).detach()
        assert (spikes.numpy().swapaxes(0, 1) == batch.signals[network.readout.source][:, :, 0]).all()
        logits = operands.read_out(spikes).detach()
        np.testing.assert_allclose(logits, batch.logits * network.readout.scale, atol=1e-4)
