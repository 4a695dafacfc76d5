"""StreamNet's kernels against its layers, and both against the integer network."""

import numpy as np
import pytest
import torch

import spikeloom
from spikeloom import nn
from spikeloom.graphs.events.log import Events
from spikeloom.sim.executor import classify, execute, run_batch
from spikeloom.sim.reference import Reference
from spikeloom.tasks.streams.negatives import RANDOM_TARGETS, draw_candidates
from spikeloom.training.tracing.converting import checkpoint_of
from tests.streams.events import EARLIER, LATER, ends

OPTIONS = [
    {},
    {"widths": (70, 9, 18), "tau": 2, "surrogate": "arctan"},
    {"widths": (5,), "neuron": "plif", "tau": 3},
    {"widths": (33, 17), "neuron": "if", "threshold_decay": 0, "threshold_gain": 1},
]


@pytest.fixture(scope="module")
def loader():
    return nn.EventLoader(
        spikeloom.read_graph(EARLIER, task="links", outcomes="rating", outcome_delay=0), batch_size=256
    )


def build(loader, options):
    torch.manual_seed(0)
    model = nn.StreamNet(loader.groups, 3, loader.steps, **{"widths": (20, 6)} | options)
    model.synapses[0].bumps.data *= 6
    return model


def logits_and_gradients(model, queries):
    model.zero_grad()
    logits = model(queries)
    (logits * torch.linspace(-1, 2, logits.numel()).view_as(logits)).sum().backward()
    return [logits.detach(), *(parameter.grad.clone() for parameter in model.parameters())]


@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize("options", OPTIONS)
def test_the_fused_kernel_does_what_the_layers_do(loader, options, is_quantized):
    model = build(loader, options)
    if is_quantized:
        nn.quantize(model, loader)
    queries = loader.inputs(loader.nodes[:101])
    fused = logits_and_gradients(model, queries)
    calls = []
    model.readout.register_forward_hook(lambda *_: calls.append(1))
    for found, expected in zip(fused, logits_and_gradients(model, queries), strict=True):
        assert expected.abs().max() > 0
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4 * float(expected.abs().max()))
    assert calls == [1]


@pytest.mark.parametrize("options", OPTIONS)
def test_the_quantized_model_and_both_engines_give_the_references_logits(loader, options):
    model = nn.quantize(build(loader, options), loader)
    network = checkpoint_of(model, loader).quantize()
    nodes = loader.nodes[:150]
    reference = run_batch(network, loader.source, {stage: Reference(stage) for stage in network.spiking_stages}, nodes)
    logits, extents = classify(network, loader.source, nodes)
    (general,) = execute(network, loader.source, nodes)
    assert len(np.unique(logits)) > 20
    np.testing.assert_array_equal(logits, reference.logits)
    np.testing.assert_array_equal(logits, general.logits)
    assert extents == general.extents
    np.testing.assert_allclose(model(loader.inputs(nodes)).detach(), logits * network.scale, atol=1e-4)


def test_a_bin_shares_with_its_neighbours_and_with_no_other_group():
    layer = nn.BinnedLinear([10, 10, 1, 5], 1)
    layer.bumps.data = torch.zeros(26, 1).index_fill(0, torch.tensor([12, 20]), 1)
    weights = layer.weight[0].detach().numpy()
    np.testing.assert_allclose(weights[10:20] / weights[12], np.exp(-np.abs(np.arange(10) - 2)), rtol=1e-5)
    assert [*weights[:10], *weights[20:]] == [0] * 10 + [1] + [0] * 5


def test_thinning_drops_its_share_of_the_spikes_and_adds_none(loader):
    queries = loader.inputs(loader.nodes)
    thinned = queries.thinned(0.25, np.random.default_rng(0))
    assert (thinned.features <= queries.features).all()
    assert thinned.features.sum() / queries.features.sum() == pytest.approx(0.75, abs=0.01)
    assert (np.diff((thinned.spikes >= 0).astype(int)) <= 0).all()  # the kernels stop at the first gap


def test_the_boosts_undo_the_way_in_which_hard_targets_are_drawn():
    """Weighted by 1 / boost, the drawn targets are uniform, though nearly all events go to a tenth of them."""
    random = np.random.default_rng(0)
    count = 30_000
    targets = np.where(random.random(count) < 0.98, random.integers(20, size=count), random.integers(200, size=count))
    events = Events.of(random.integers(5, size=count), targets, np.arange(count, dtype=float), np.zeros((count, 0)))
    drawn = draw_candidates(events, np.arange(count), random)
    is_usual = drawn.targets[:, 1:] < 20
    assert is_usual[:, RANDOM_TARGETS:].mean() > 0.9
    assert np.average(is_usual, weights=np.exp(-drawn.log_boosts[:, 1:])) == pytest.approx(0.1, abs=0.015)
    np.testing.assert_array_equal(drawn.is_true_too[:, 1:], drawn.targets[:, 1:] == targets[:, None])


def test_an_own_model_with_a_skip_connection_converts_and_streams(loader, tmp_path):
    class Skipping(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.BinnedLinear(loader.groups, 12)
            self.second = nn.Linear(12, 7)
            self.skip = nn.BinnedLinear(loader.groups, 7)
            self.neurons = torch.nn.ModuleList([nn.Neurons(), nn.Neurons()])
            self.readout = nn.CountReadout(7, 2)

        def forward(self, queries):
            hidden = self.neurons[0](self.first(queries.features))
            return self.readout(self.neurons[1](self.second(hidden) + self.skip(queries.features)))

    torch.manual_seed(0)
    model = nn.quantize(Skipping(), loader)
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(2):
        for queries, labels in loader:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(queries), labels).backward()
            optimiser.step()
    run = tmp_path / "run"
    spikeloom.convert_model(model, loader, run)
    assert spikeloom.verify(run, backend="native", nodes=64)["verify"]["native"]["changed_logits"] == 0
    summary = spikeloom.report(run)
    assert summary["integer"]["auc"] > 0.8
    assert list(summary["comparison"]["models"]) == ["own", "edgebank", "recency", "popularity", "co-occurrence"]
    scores = spikeloom.open_stream(run).process(*ends(LATER), outcomes=LATER.rating)
    np.testing.assert_array_equal(scores, spikeloom.predict(run, LATER).score)


def test_each_loader_refuses_the_other_kind_of_graph(loader, graph_folder):
    with pytest.raises(spikeloom.InputError, match="needs a stream"):
        nn.EventLoader(spikeloom.read_graph(graph_folder, feature_size=8))
    for other in nn.TreeLoader, nn.GraphLoader:
        with pytest.raises(spikeloom.InputError, match="EventLoader"):
            other(loader.graph)
