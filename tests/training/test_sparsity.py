"""Fewer bits, penalties, removal, and reset by subtraction."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import spikeloom
from spikeloom import InputError, nn
from spikeloom.conversion.removal import remove_dead_channels
from spikeloom.conversion.wiring.limits import LIMITS
from spikeloom.conversion.wiring.lowering import lower
from spikeloom.loihi_runtime.fit import assess_fit
from spikeloom.runs.folder import Run
from spikeloom.sim.executor import classify
from tests.networks import random_graph
from tests.streams.events import EARLIER
from tests.tables import SMALL


def assert_model_is_the_network(path, tolerance=1e-4):
    run, trained = Run(path), spikeloom.load(path)
    loader = trained.loader("test")
    integer = classify(run.network, run.data.whole, loader.nodes)[0] * run.network.scale
    assert len(np.unique(integer, axis=0)) > 3  # a silent network would agree with anything
    np.testing.assert_allclose(trained.model(loader.inputs(loader.nodes)).detach(), integer, atol=tolerance)


@pytest.mark.parametrize(
    "options",
    [{"weight_bits": 4}, {"weight_bits": 2, "preset": "sparse"}, {"weight_bits": 7, "tau": 2, "aggregator": "max"}],
)
def test_narrow_weights_are_trained_held_and_counted_in_so_few_bits(graph_folder, tmp_path, options):
    bits = options["weight_bits"]
    spikeloom.train(graph_folder, tmp_path, **SMALL | options)
    summary = spikeloom.verify(tmp_path, backend="lava-stock", nodes=16)
    assert summary["verify"]["lava-stock"]["spikes"] > 100
    assert spikeloom.simulate(tmp_path)["integer"]["micro_f1"] > 0.8
    assert_model_is_the_network(tmp_path)

    network = Run(tmp_path).network
    gather, stage, readout = network.chain
    weights = [p.weights for population in stage.populations if not population.is_gate for p in population.projections]
    assert max(np.abs(matrix).max() for matrix in weights) <= 2 ** (bits - 1) - 1
    assert [link.bits for link in lower(stage).wiring.links if link.source == "input"] == [bits]
    wide = [replace(p, projections=tuple(replace(q, bits=8) for q in p.projections)) for p in stage.populations]
    in_8_bits = replace(network, stages=(gather, replace(stage, populations=tuple(wide)), readout))
    assert bits == 7 or assess_fit(network, LIMITS)["words"] < assess_fit(in_8_bits, LIMITS)["words"]


def test_gsat_takes_narrow_weights_and_pruning(graph_folder, tmp_path):
    spikeloom.train(graph_folder, tmp_path, model="gsat", epochs=40, weight_bits=3, prune=0.6, remove_edges=0.3)
    summary = spikeloom.verify(tmp_path, backend="lava-stock")
    assert summary["agreement"]["changed"] <= 2
    network = Run(tmp_path).network
    assert {p.projections[0].largest for _, p in network.populations()} <= {1, 2, 3}
    assert np.mean(network.stages[0].weights == 0) >= 0.6


@pytest.mark.parametrize("bits", [1, 9, 2.5])
def test_other_numbers_of_bits_are_refused(graph_folder, tmp_path, bits):
    with pytest.raises(InputError, match="weight_bits"):
        spikeloom.train(graph_folder, tmp_path, weight_bits=bits)


def test_each_penalty_lowers_what_it_counts(graph_folder, tmp_path):
    def figures(name, **options):
        spikeloom.train(graph_folder, tmp_path / name, **SMALL | {"input_threshold": 1, "epochs": 20} | options)
        return spikeloom.simulate(tmp_path / name)

    plain = figures("plain")
    quiet = figures("quiet", spike_penalty=1)
    idle = figures("idle", operation_penalty=1)
    assert quiet["firing"]["rate"] < 0.6 * plain["firing"]["rate"]
    assert idle["energy"]["work_per_node"]["binary"] < 0.6 * plain["energy"]["work_per_node"]["binary"]
    assert min(quiet["integer"]["micro_f1"], idle["integer"]["micro_f1"]) > 0.8


@pytest.mark.parametrize("path", ["loss", "logits", "modules"])
def test_a_spikes_cost_has_the_gradient_of_a_term_in_the_loss(path):
    torch.manual_seed(0)
    trees, labels = next(iter(nn.TreeLoader(random_graph(), fanouts=(3, 2), batch_size=20)))
    model = nn.SpikeNet(7, 3, 6, (12, 5), dropout=0)
    fired = []
    hooks = [layer.neurons.register_forward_hook(lambda *call: fired.append(call[2].sum())) for layer in model.layers]
    loss = model.cross_entropy(trees, labels)
    expected = torch.autograd.grad(loss + 0.01 * sum(fired) / len(labels), list(model.parameters()))
    for hook in hooks[: 1 if path == "modules" else 2]:
        hook.remove()
    for layer in model.layers:
        layer.neurons.spike_cost = 0.01
    loss = (
        torch.nn.functional.cross_entropy(model(trees), labels)
        if path == "logits"
        else model.cross_entropy(trees, labels)
    )
    for found, wanted in zip(torch.autograd.grad(loss, list(model.parameters())), expected, strict=True):
        torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"input_threshold": 1, "combine": "concat"}])
def test_removing_the_dead_leaves_a_smaller_network_with_the_same_logits(graph_folder, tmp_path, options):
    options = SMALL | {"prune": 0.9, "feature_size": 32, "spike_penalty": 1, "remove_dead": True} | options
    spikeloom.train(graph_folder, tmp_path, **options)
    summary = spikeloom.verify(tmp_path, backend="lava-stock", nodes=16)
    run = Run(tmp_path)
    whole = replace(run.checkpoint, removes_dead=False).quantize()
    assert run.network.chain.gather.removed
    assert summary["fit"]["neurons"] < assess_fit(whole, LIMITS)["neurons"]
    nodes = run.data.part("all")
    assert (classify(whole, run.data.whole, nodes)[0] == classify(run.network, run.data.whole, nodes)[0]).all()
    assert_model_is_the_network(tmp_path)
    trained = spikeloom.load(tmp_path)
    assert trained.spikes(["n0"])["layer1"].shape[3] == len(trained.model.layer1.conv.terms()[2])
    assert len(spikeloom.predict(tmp_path, graph_folder / "edges.csv")) == len(nodes)


def test_a_network_that_reads_nothing_keeps_one_channel_of_its_last_layer(run):
    network = Run(run).network
    gather, stage, readout = network.chain
    deaf = replace(network, stages=(gather, stage, replace(readout, weights=0 * readout.weights)))
    assert remove_dead_channels(deaf).chain.neurons.populations[-1].channels == 1


def test_a_stream_is_pruned_narrowed_and_exact(tmp_path):
    options = {"task": "links", "epochs": 2, "widths": (16, 8), "prune": 0.9, "weight_bits": 4, "remove_dead": True}
    spikeloom.train(EARLIER, tmp_path / "run", operation_penalty=0.1, **options)
    summary = spikeloom.verify(tmp_path / "run", backend="lava-stock", nodes=32)
    assert summary["verify"]["native"]["changed_logits"] == 0
    chain = Run(tmp_path / "run").network.chain
    assert len(chain.gather.removed) > 10
    assert np.count_nonzero(chain.neurons.populations[0].projections[0].weights) <= 0.1 * 16 * chain.gather.channels + 1
    assert_model_is_the_network(tmp_path / "run")


@pytest.mark.parametrize(
    "options", [{"tau": 3}, {"neuron": "if", "threshold_decay": 1, "threshold_gain": 0}, {"v_reset": 0.25}]
)
def test_reset_by_subtraction_trains_and_is_exact_on_the_chips_graph(graph_folder, tmp_path, options):
    spikeloom.train(graph_folder, tmp_path, reset="subtract", **SMALL | {"epochs": 3} | options)
    assert spikeloom.verify(tmp_path, backend="lava-stock", nodes=24)["verify"]["lava-stock"]["spikes"] > 100
    assert_model_is_the_network(tmp_path)


def test_a_subtraction_comes_after_the_leak():
    neurons = nn.Neurons(tau=2, threshold_decay=1, threshold_gain=0, reset="subtract")
    spikes, state = neurons(torch.tensor([[5.0], [1.0], [1.5]]), neurons.initial_state())
    assert spikes.ravel().tolist() == [1, 0, 1]  # 2.5, then 1.25 - 1 + 0.5, then 0.375 + 0.75
    assert state.v.item() == 1.125
