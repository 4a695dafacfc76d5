"""Neurons with traces in each place that a model can have them: exact when quantized, or else refused."""

import numpy as np
import pytest
import torch
from torch.nn import Dropout, ModuleList, Sequential

import spikeloom
from spikeloom import InputError, nn
from spikeloom.nn import Linear, Neurons, Recurrent, TreeConv
from spikeloom.runs.folder import Run
from tests.own_models import Own, assert_exact, train
from tests.streams.events import EARLIER, LATER, ends
from tests.tables import graph_tables


def fire(**settings):
    return Neurons(**{"tau": 3, "tau_syn": 1.5, "threshold": 0.1, "threshold_baseline": 0.1} | settings)


def sequences():
    return nn.SampleLoader(np.random.default_rng(0).normal(size=(8, 12, 6)), np.arange(12) % 3)


def check(model, loader, folder, backends=()):
    model = train(nn.quantize(model, loader), loader)
    spikeloom.convert_model(model, loader, folder)
    network = Run(folder).network
    assert network.chain.neurons.has_traces
    loader = loader.on("test")
    assert_exact(model, loader, network, backends)
    assert_exact(spikeloom.load(folder).model, loader, network)
    return network


def narrow(bits):
    layers = Linear(6, 9), Recurrent(fire(weight_bits=bits), 9), Linear(9, 7), fire(weight_bits=bits), Linear(7, 3)
    return Sequential(*layers)


def with_dropout():
    return Sequential(Dropout(), Linear(6, 9), fire(), Dropout(), Linear(9, 7), Dropout(), Recurrent(fire(), 7))


def with_skips():
    def forward(model, x):
        first = model.fire[0](model.dense[0](x))
        second = model.fire[1](model.dense[1](first) + model.dense[2](x))
        return model.readout(torch.cat([model.fire[2](model.dense[3](first + second)), first], -1))

    dense = ModuleList([Linear(6, 9), Linear(9, 9), Linear(6, 9), Linear(9, 4)])
    neurons = ModuleList([fire(), Recurrent(fire(), 9), fire(reset="subtract")])
    return Own(forward, dense=dense, fire=neurons, readout=nn.CountReadout(13, 3))


def with_bare_spikes(**settings):
    def forward(model, x):
        first = model.first(model.dense[0](x))
        return model.second(model.dense[1](first) + first + first)

    dense = ModuleList([Linear(6, 9), Linear(9, 9)])
    return Own(forward, dense=dense, first=fire(), second=Recurrent(fire(**settings), 9))


def with_shared_neurons():
    return Sequential(Linear(6, 9), shared := fire(), Linear(9, 5), shared, Linear(5, 3))


def with_neurons_shared_by_a_recurrent_layer():
    return Sequential(Linear(6, 9), shared := Neurons(threshold=0.3), Linear(9, 5), Recurrent(shared, 5))


@pytest.mark.parametrize(
    ("build", "backends"),
    [
        (with_dropout, []),
        (with_skips, ["lava"]),
        (lambda: with_bare_spikes(tau=2.7, threshold=0.37), ["lava"]),
        (lambda: with_bare_spikes(tau=1, tau_syn=1, threshold=1), []),
        (with_shared_neurons, []),
        (with_neurons_shared_by_a_recurrent_layer, []),
    ],
)
def test_on_sequences(build, backends, tmp_path):
    torch.manual_seed(0)
    check(build(), sequences(), tmp_path, backends)


@pytest.mark.parametrize("bits", [2, 4, 7])
def test_with_narrow_weights(bits, tmp_path):
    torch.manual_seed(0)
    network = check(narrow(bits), sequences(), tmp_path, ["lava"] * (bits == 4))
    assert {p.bits for _, population in network.populations() for p in population.projections} == {bits}


def test_bare_spikes_into_learned_constants_are_refused():
    with pytest.raises(InputError, match=r"model.second.neurons takes spikes with no weights.*fixed numbers"):
        nn.quantize(with_bare_spikes(tau=torch.nn.Parameter(torch.tensor(2.0))), sequences())


def test_on_trees(tmp_path):
    def forward(model, trees):
        first = model.fire[0](model.convs[0](trees.features, trees.fanouts))
        return model.readout(
            model.fire[1](model.convs[1](model.fire[2](model.norm(model.dense(first))), trees.fanouts))
        )

    torch.manual_seed(0)
    edges, labels = graph_tables()
    loader = nn.TreeLoader(spikeloom.read_graph(edges, labels=labels, feature_size=8), fanouts=(2, 3))
    model = Own(
        forward,
        convs=ModuleList([TreeConv(8, 6), TreeConv(5, 7, aggregator="max")]),
        dense=Linear(6, 5),
        norm=nn.BatchNorm(5, channels_last=True),
        fire=ModuleList([Recurrent(fire(), 6), Recurrent(fire(), 7), Neurons(threshold=0.2)]),
        readout=nn.CountReadout(7, 3),
    )
    check(model, loader, tmp_path, ["lava", "lava-stock"])


def test_on_streams(tmp_path):
    torch.manual_seed(0)
    loader = nn.EventLoader(
        spikeloom.read_graph(EARLIER, task="links", outcomes="rating", outcome_delay=0), batch_size=256
    )
    layers = Sequential(nn.BinnedLinear(loader.groups, 9), Recurrent(fire(threshold=0.1), 9), nn.CountReadout(9, 2))
    check(Own(lambda model, queries: model.layers(queries.features), layers=layers), loader, tmp_path, ["lava-stock"])
    scores = spikeloom.open_stream(tmp_path).process(*ends(LATER), outcomes=LATER.rating)
    np.testing.assert_array_equal(scores, spikeloom.predict(tmp_path, LATER).score)
