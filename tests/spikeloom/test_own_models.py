"""A user's own composition of the layers: quantized, converted and loaded again."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import Dropout, Module, ModuleList, ReLU, functional

import spikeloom
from spikeloom import InputError, nn
from spikeloom.nn import CountReadout, Linear, Neurons, StepReadout, TreeConv
from spikeloom.runs.folder import Run
from spikeloom.sim.executor import classify
from spikeloom.training.tracing.storing import restore_model
from tests.tables import command, graph_tables

EDGES, LABELS = graph_tables()


@pytest.fixture(scope="module")
def loader():
    graph = spikeloom.read_graph(EDGES, labels=LABELS, feature_size=8)
    return nn.TreeLoader(graph, fanouts=(2, 3), batch_size=240)


class Own(Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.compute = forward
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, trees):
        return self.compute(self, trees.features, trees.fanouts)


def skip_and_mixed_neurons():
    def forward(model, x, fanouts):
        first = model.fire[0](model.dense(x))
        second = model.fire[1](model.convs[0](model.drop(first), fanouts))
        currents = model.convs[1](second, fanouts=fanouts)
        currents += model.skip(first[:, :, : currents.shape[2]])
        return model.readout(model.fire[2](currents + model.from_input(x[:, :, :1])))

    return Own(
        forward,
        dense=Linear(8, 12),
        drop=Dropout(),
        convs=ModuleList([TreeConv(12, 5, combine="concat", aggregator="max"), TreeConv(10, 7)]),
        fire=ModuleList([Neurons(), Neurons(neuron="plif", tau=3, threshold=0.3), Neurons(neuron="if", v_reset=0.1)]),
        skip=Linear(12, 7),
        from_input=Linear(8, 7, bias=False),
        readout=StepReadout(7, 3, 5, recency=0.8),
    )


def residual_spikes_and_one_shared_neurons():
    def forward(model, x, fanouts):
        first = model.fire(model.first(model.encode(x), fanouts))
        second = model.fire(model.dense(first) + first)
        both = functional.dropout(first + second, 0.2, model.training)
        third = model.fire(model.second(both, fanouts))
        return model.readout(torch.cat([third[:, :, 0], both[:, :, 0]], dim=-1))

    return Own(
        forward,
        encode=nn.OnOffEncoder(0.7),
        first=TreeConv(16, 9),
        dense=Linear(9, 9),
        second=TreeConv(9, 4),
        fire=Neurons(tau=2, threshold=0.4),
        readout=CountReadout(13, 3, mean=True),
    )


def fewer_layers_than_hops_and_a_last_linear():
    def forward(model, x, fanouts):
        return model.last(model.fire(model.conv(x, fanouts))[:, :, 0]).sum(0)

    return Own(forward, conv=TreeConv(8, 10, aggregator="sum"), fire=Neurons(), last=Linear(10, 3))


class Halved(nn.Layer):
    """A layer from outside the package, whose weights count half."""

    def __init__(self, channels):
        super().__init__()
        self.channels = channels
        self.weight = torch.nn.Parameter(torch.randn(channels, channels))
        self.rounding = None

    def forward(self, x):
        linear = self.rounding.linear if self.rounding else functional.linear
        return linear(x, self.weight / 2)

    def wire(self, builder, x):
        return builder.weigh(self, x, self.weight.detach().numpy() / 2, np.zeros(self.channels))


def with_a_new_layer():
    def forward(model, x, fanouts):
        return model.readout(model.fire(model.halved(x)))

    return Own(forward, halved=Halved(8), fire=Neurons(), readout=CountReadout(8, 3))


def spikenet_with_a_replaced_layer():
    model = nn.SpikeNet(8, 3, 5, (10, 6))
    model.layer2.neurons = Neurons(tau=4, threshold=0.1)
    return model


def recorded_spikes(model, inputs):
    fired = []
    neurons = [module for module in model.modules() if isinstance(module, Neurons)]
    hooks = [module.register_forward_hook(lambda _module, _inputs, spikes: fired.append(spikes)) for module in neurons]
    logits = model(inputs)
    for hook in hooks:
        hook.remove()
    return logits.detach(), [spikes.detach().numpy() for spikes in fired]


@pytest.mark.parametrize(
    "build",
    [
        skip_and_mixed_neurons,
        residual_spikes_and_one_shared_neurons,
        fewer_layers_than_hops_and_a_last_linear,
        with_a_new_layer,
        spikenet_with_a_replaced_layer,
    ],
)
def test_the_quantized_model_is_the_network_that_runs(build, loader, tmp_path):
    torch.manual_seed(0)
    model = nn.quantize(build(), loader)
    optimiser = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(20):
        for trees, labels in loader:
            optimiser.zero_grad()
            functional.cross_entropy(model(trees), labels).backward()
            optimiser.step()
    assert all(parameter.grad.any() for parameter in model.parameters())
    spikeloom.convert_model(model, loader, tmp_path)
    assert model.training

    ((trees, _),) = loader.on("all")
    logits, fired = recorded_spikes(model.eval(), trees)
    run = spikeloom.load(tmp_path)
    for own, (name, spikes) in zip(fired, run.spikes(run.graph.ids).items(), strict=True):
        assert 0.01 < spikes.mean() < 0.99, name
        assert (own[:, :, : spikes.shape[2]] == spikes).all(), name
    network = Run(tmp_path).network
    np.testing.assert_allclose(logits, classify(network, run.graph.whole, trees.nodes)[0] * network.scale, atol=1e-4)

    ((stored_trees, _),) = run.loader("all")
    assert run.model.state_dict().keys() == model.state_dict().keys()
    torch.testing.assert_close(run.model(stored_trees), logits)
    checks = spikeloom.verify(tmp_path, backend="lava-stock", nodes=6)["verify"]
    assert [check["mismatches"] for check in checks.values()] == [0, 0]


def test_every_step_takes_the_run(loader, tmp_path, standin, graph_folder):
    run = tmp_path / "run"
    spikeloom.convert_model(skip_and_mixed_neurons(), loader, run)
    assert spikeloom.simulate(run, backend="lava")["integer"]["range_violations"] == 0
    assert spikeloom.deploy(run, nodes=4)["deploy"]["loihi"]["simulator"]["mismatches"] == 0
    assert "layer3.hop0" in (run / spikeloom.report(run)["report"]).read_text()
    later = EDGES.assign(source=EDGES["source"].replace("n7", "newcomer"))
    assert "newcomer" in set(spikeloom.predict(run, later, embeddings=tmp_path / "spikes.npy")["node"])
    assert np.load(tmp_path / "spikes.npy").shape == (5, 241, 1)
    for line in ["train", graph_folder, "--resume"], ["compare", graph_folder]:
        assert "holds a model of your own" in command(*line, "--out", run).err


def test_a_composition_of_attention_converts(tmp_path):
    class Attending(Module):
        def __init__(self):
            super().__init__()
            self.hidden = nn.SpikingAttention(8, 4, heads=3)
            self.last = nn.SpikingAttention(12, 3, heads=2, hidden=False, depth=1)

        def forward(self, graph):
            return self.last(self.hidden(graph.features, graph), graph)

    torch.manual_seed(0)
    model = Attending().eval()
    loader = nn.GraphLoader(spikeloom.read_graph(EDGES, labels=LABELS, feature_size=8, model="gsat"), "all")
    spikeloom.convert_model(model, loader, tmp_path)
    ((graph, _),) = loader
    network = Run(tmp_path).network
    integer = classify(network, loader.source, loader.nodes)[0] * network.scale
    assert np.abs(model(graph).detach().numpy() - integer).mean() < 0.03 * np.abs(integer).mean()
    assert spikeloom.load(tmp_path).model(graph).equal(model(graph))
    with pytest.raises(InputError, match="SpikingAttention trains in float"):
        nn.quantize(model, loader)


def test_a_loaded_run_gives_the_model_that_was_scored(run):
    trained = spikeloom.load(run)
    right = [trained.model(trees).argmax(1) == labels for trees, labels in trained.loader("test")]
    assert torch.cat(right).double().mean() == spikeloom.simulate(run)["integer"]["micro_f1"]
    assert {name: spikes.shape for name, spikes in trained.spikes(["n5", "n3"]).items()} == {
        "layer1": (5, 2, 4, 16),
        "layer2": (5, 2, 1, 8),
    }
    with pytest.raises(InputError, match="no node 'nobody'"):
        trained.spikes(["nobody"])


def test_weights_that_outgrow_their_formats_are_named(loader, tmp_path, caplog):
    model = nn.quantize(fewer_layers_than_hops_and_a_last_linear(), loader)
    model.conv.weight.data *= 50
    spikeloom.convert_model(model, loader, tmp_path)
    assert "outgrown the number formats" in caplog.text
    assert model.fire.unit == Run(tmp_path).checkpoint.units[0] < 1024
    assert type(nn.dequantize(model).last) is Linear


def layers():
    return {
        "conv": TreeConv(8, 8),
        "other": TreeConv(8, 8, aggregator="max"),
        "after": TreeConv(8, 8, aggregator="max-after"),
        "dense": Linear(8, 8),
        "fire": Neurons(),
        "leaky": Neurons(tau=3),
        "encode": nn.OnOffEncoder(),
        "wide": Linear(16, 8),
        "relu": ReLU(),
        "scale": torch.nn.Parameter(torch.ones(1)),
        "out": CountReadout(8, 3),
        "wrong": CountReadout(8, 4),
    }


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda m, x, f: m.out(m.relu(m.conv(x, f))), "model.relu is a ReLU, which cannot be converted"),
        (lambda m, x, f: m.out(m.fire(m.conv(x, f).tanh())), "model uses tanh"),
        (lambda m, x, f: m.out(m.fire(m.conv(x, f) + m.scale)), "model.scale is a tensor outside any layer"),
        (lambda m, x, f: m.out(m.fire(m.conv(x, f) + 1)), "add operation is out of place: it is given 1"),
        (lambda m, x, f: (y := m.conv(x, f), y.mul_(2), m.out(m.fire(y)))[2], "model uses mul_"),
        (lambda m, x, f: m.out(m.fire(x)), r"model.fire \(Neurons\) is out of place"),
        (lambda m, x, f: m.out(m.conv(x, f)), r"model.out \(CountReadout\) is out of place: it is given currents"),
        (lambda m, x, f: m.out(m.fire(m.after(x, f))), "model.after .* maximum after the weights"),
        (lambda m, x, f: m.out(m.fire(m.conv(x, f) + m.dense(x))), r"joins 3 slots to 9; .* \[:, :, :3\]"),
        (lambda m, x, f: m.out(m.fire(m.conv(x, f) + m.other(x, f))), "model.other .* by another aggregator"),
        (lambda m, x, f: m.out(m.fire(m.dense(x) + m.wide(m.encode(x)))), "model.wide .* in another encoding"),
        (lambda m, x, f: m.out(m.fire(m.conv(x, (2, 2)))), "other fanouts than the loader's"),
        (lambda m, x, f: m.out(m.fire(m.conv(x[:, :, :1], f))), "no neighbours left"),
        (lambda m, x, f: m.out(m.fire(m.dense(x[:, :, 1:]))), "may only keep a tree's first slots"),
        (lambda m, x, f: m.out(m.fire(m.dense(x), m.fire.initial_state())), "tensor outside any layer|given a state"),
        (lambda m, x, f: m.out(functional.dropout(m.fire(m.dense(x)))), "drops values outside training"),
        (lambda m, x, f: m.out(m.fire(m.dense(x))) if x.sum() > 0 else x, "cannot be traced"),
        (lambda m, x, f: (m.out(m.fire(m.dense(x))), x), "must return one tensor"),
        (lambda m, x, f: m.wrong(m.fire(m.dense(x))), "gives 4 logits, but the graph has 3 classes"),
    ],
)
def test_what_cannot_convert_is_refused_by_name(forward, message, loader, tmp_path):
    with pytest.raises(InputError, match=message):
        spikeloom.convert_model(Own(forward, **layers()), loader, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda m, x, f: m.out(m.fire(m.dense(m.fire(m.dense(x))))), "model.dense is used in two places"),
        (lambda m, x, f: m.out(m.leaky((y := m.fire(m.conv(x, f))) + m.dense(y))), "model.leaky takes spikes with no"),
    ],
)
def test_what_would_not_round_exactly_is_not_quantized_but_converts(forward, message, loader, tmp_path):
    model = Own(forward, **layers())
    with pytest.raises(InputError, match=message):
        nn.quantize(model, loader)
    assert "unit" not in repr(model)
    assert spikeloom.convert_model(model, loader, tmp_path)["fit"]["fits"]


def test_a_hook_is_refused(loader, tmp_path):
    model = with_a_new_layer()
    model.fire.register_forward_hook(lambda _module, _inputs, spikes: 1 - spikes)
    with pytest.raises(InputError, match=r"model\.fire has a forward hook"):
        spikeloom.convert_model(model, loader, tmp_path)


def test_a_stored_model_can_name_only_known_layers(loader, tmp_path):
    spikeloom.convert_model(with_a_new_layer(), loader, tmp_path)
    stored = Run(tmp_path).checkpoint.model
    structure = json.loads(json.dumps(stored.structure).replace(Halved.kind, "elsewhere.Halved"))
    with pytest.raises(InputError, match=r"class elsewhere\.Halved; import that class"):
        restore_model(replace(stored, structure=structure))
