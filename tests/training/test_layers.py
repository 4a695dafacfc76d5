"""The layers as ordinary PyTorch modules."""

import copy
import io

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import spikeloom
from spikeloom import InputError, nn
from tests.networks import random_graph
from tests.tables import graph_tables


@pytest.mark.parametrize(
    ("aggregator", "from_children"),
    [("mean", [-2.5, -4.5, -6.5]), ("sum", [-5, -9, -13]), ("max", [-3, -5, -7]), ("max-after", [-2, -4, -6])],
)
def test_a_convolution_worked_out_by_hand(aggregator, from_children):
    conv = nn.TreeConv(1, 1, aggregator=aggregator)
    conv.load_state_dict(
        {"weight": torch.tensor([[10.0]]), "neighbour_weight": torch.tensor([[-1.0]]), "bias": torch.tensor([100.0])}
    )
    slots = torch.arange(1.0, 8).view(1, 1, 7, 1)  # 1 has the children 2 and 3, whose own are 4, 5 and 6, 7
    assert conv(slots, (2, 2)).ravel().tolist() == (np.array([110, 120, 130]) + from_children).tolist()
    with pytest.raises(InputError, match="each TreeConv uses up one hop"):
        conv(slots[:, :, :1], (2, 2))


def test_the_encoder_and_the_readouts_worked_out_by_hand():
    assert nn.OnOffEncoder(0.5)(torch.tensor([0.5, -0.4, -3])).tolist() == [2, 0, 0, 0, 0, 2]
    spikes = torch.tensor([1.0, 0, 1]).view(3, 1, 1)
    for readout, logit in (nn.StepReadout(1, 1, 3, recency=0.5), 2.25), (nn.CountReadout(1, 1, mean=True), 5 / 3):
        for parameter in readout.parameters():
            parameter.data.fill_(1)
        assert readout(spikes).item() == pytest.approx(logit)


def test_repr_shows_what_differs_from_the_defaults():
    assert repr(nn.Neurons(tau=2, surrogate="arctan")) == "Neurons(tau=2.0, surrogate='arctan')"
    assert repr(nn.TreeConv(3, 4, aggregator="max")) == "TreeConv(in_channels=3, out_channels=4, aggregator='max')"
    model = nn.quantize(nn.SpikeNet(7, 3, 6), nn.TreeLoader(random_graph()))
    assert "(neurons): Neurons(alpha=3.0, unit=1024)" in repr(model)


def test_a_loader_samples_training_nodes_anew_and_the_others_as_the_integer_network():
    loader = nn.TreeLoader(random_graph(), fanouts=(3, 2), batch_size=25)
    first, second = ([trees for trees, _ in loader] for _ in range(2))
    assert [len(trees) for trees in first] == [20, 20, 20]
    assert sorted(np.concatenate([trees.nodes for trees in first])) == list(range(60))
    assert first[0].gather.seed != second[0].gather.seed
    (trees, labels), (again, _) = (next(iter(loader.on("test"))) for _ in range(2))
    assert trees.features.shape == (6, 20, 10, 7)
    assert trees.features.equal(again.features)
    assert (trees.features[:, :, 0] * 32).tolist() == loader.graph.whole.features[:, trees.nodes].tolist()
    assert labels.tolist() == (trees.nodes % 3).tolist()


def test_what_does_not_concern_reading_is_refused(graph_folder):
    with pytest.raises(InputError, match="epochs does not concern reading"):
        spikeloom.read_graph(graph_folder, epochs=3)
    with pytest.raises(InputError, match='model="gsat"'):
        nn.GraphLoader(spikeloom.read_graph(graph_folder, feature_size=8))


@pytest.fixture(params=["spikenet", "gsat"])
def model_and_loader(request):
    edges, labels = graph_tables()
    graph = spikeloom.read_graph(edges, labels=labels, feature_size=8, model=request.param)
    torch.manual_seed(0)
    if request.param == "gsat":
        return nn.GSAT(8, 3, (4,), heads=2, dropout=0.1, remove_edges=0.2), nn.GraphLoader(graph)
    loader = nn.TreeLoader(graph, fanouts=(3, 2), batch_size=200)
    return nn.quantize(nn.SpikeNet(8, 3, loader.steps, (16, 8), neuron="plif", tau=2), loader), loader


def test_any_optimiser_trains_a_model_and_it_converts_and_loads(model_and_loader, tmp_path):
    model, loader = model_and_loader
    optimiser = torch.optim.RMSprop(model.parameters(), 0.01, momentum=0.5)
    for _ in range(40):
        for inputs, labels in loader:
            optimiser.zero_grad()
            cross_entropy(model(inputs), labels).backward()
            optimiser.step()
    ((inputs, labels),) = loader.on("test")
    logits = model.eval()(inputs)
    score = (logits.argmax(1) == labels).double().mean().item()
    assert score > 0.85
    spikeloom.convert_model(model, loader, tmp_path)
    one_node = 0.011 if type(model) is nn.GSAT else 0  # it trains in float
    assert spikeloom.simulate(tmp_path)["integer"]["micro_f1"] == pytest.approx(score, abs=one_node)
    loaded = spikeloom.load(tmp_path).model
    assert type(loaded) is type(model)
    assert loaded(inputs).equal(logits)


def test_a_model_is_copied_saved_and_moved(model_and_loader):
    model, loader = model_and_loader
    ((inputs, _),) = loader.on("test")
    logits = model.eval()(inputs)
    twin = copy.deepcopy(model)
    for parameter in twin.parameters():
        parameter.data /= 2
    assert not twin(inputs).equal(logits)
    saved = io.BytesIO()
    torch.save(model.state_dict(), saved)
    saved.seek(0)
    twin.load_state_dict(torch.load(saved))
    assert twin(inputs).equal(logits)

    doubled = twin.to(torch.float64)(inputs.to(torch.float64))
    assert doubled.dtype == torch.float64
    assert np.isclose(doubled.detach(), logits.detach(), atol=1e-4).mean() > 0.9
    doubled.sum().backward()
    assert all(parameter.grad.any() for parameter in twin.parameters())


@pytest.mark.parametrize("kind", ["spikenet", "gsat", "stack"])
def test_a_second_derivative_is_refused_by_the_kernels_and_given_in_float64(kind):
    torch.manual_seed(0)
    if kind == "gsat":
        edges, labels = graph_tables()
        graph = spikeloom.read_graph(edges, labels=labels, feature_size=8, model="gsat")
        model, x = nn.GSAT(8, 3, (4,), heads=2), next(iter(nn.GraphLoader(graph)))[0]
    elif kind == "spikenet":
        model, x = nn.SpikeNet(7, 3, 6, (12, 5)), next(iter(nn.TreeLoader(random_graph(), fanouts=(3, 2))))[0]
    else:
        model = torch.nn.Sequential(nn.Linear(5, 8), nn.Recurrent(nn.Neurons(tau=2), 8), nn.CountReadout(8, 3))
        x = 4 * torch.rand(6, 4, 5)

    def curvature(x):
        weights = next(model.parameters())
        (slope,) = torch.autograd.grad(model.eval()(x).square().sum(), weights, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), weights)[0]

    with pytest.raises(InputError, match="no second derivative"):
        curvature(x)
    model.double()
    assert curvature(x if kind == "gsat" else x.to(torch.float64)).norm() > 0
