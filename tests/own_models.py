"""Builds, trains and checks small models of a user's own."""

from functools import partial

import numpy as np
import torch

from spikeloom.sim.executor import execute, layer_spikes
from spikeloom.training.tracing.converting import model_logits, wire
from tests.networks import count_differences, run_stage


class Own(torch.nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.compute = forward
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, inputs):
        return self.compute(self, inputs)


def train(model, loader, steps=3):
    optimiser = torch.optim.Adam(model.train().parameters(), 0.01)
    inputs, labels = next(iter(loader))[:2]
    for _ in range(steps):
        optimiser.zero_grad()
        logits = model(inputs)
        torch.nn.functional.cross_entropy(logits.sum(0) if logits.ndim == 3 else logits, labels.long()).backward()
        optimiser.step()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    return model


def assert_exact(model, loader, network, backends=(), differing=0.0):
    """Check that the network fires the model's spikes, but for a `differing` share, and the same on the `backends`."""
    nodes, source, fired = loader.nodes[:12], loader.source, []
    owners = [layer.owner for layer in wire(model, loader).layers]
    for owner in owners:
        owner.observer = partial(lambda seen, spikes, _: seen.append(spikes.numpy()), fired)
    logits = model_logits(model, loader, nodes)
    for owner in owners:
        owner.observer = None
    for own, (layer, spikes) in zip(fired, layer_spikes(network, source, nodes).items(), strict=True):
        own = own.reshape(*spikes.shape[:2], -1, spikes.shape[3])[:, :, : spikes.shape[2]]
        assert 0.01 < spikes.mean() < 0.99, layer
        assert (own != spikes).mean() <= differing, layer
    (batch,) = execute(network, source, nodes)
    if not differing:
        np.testing.assert_allclose(logits, batch.logits * network.scale, atol=1e-4)
    stage = network.chain.neurons
    inputs = {signal.name: batch.signals[signal.name][:, :2] for signal in stage.inputs}
    for backend in backends:
        assert not count_differences(run_stage(backend, stage, inputs), run_stage("reference", stage, inputs)), backend
