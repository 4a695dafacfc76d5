"""Neurons in PyTorch: the compiled scan against the plain steps, and both against the integer network."""

import numpy as np
import pytest
import torch

import spikeloom
from spikeloom import InputError
from spikeloom.nn import Linear, Neurons, Recurrent, SampleLoader, quantize
from spikeloom.training.layers import spike_product
from spikeloom.training.layers.neurons import NeuronFormat

RESETS = "zero", "subtract", "subtract-now"


def learned(low, high, channels=12):
    return torch.nn.Parameter(torch.empty(channels).uniform_(low, high))


def network(reset, recurrent=True, **changes):
    torch.manual_seed(0)
    options = {"tau": learned(2, 9), "tau_syn": learned(1.2, 3), "threshold": learned(0.6, 1.2), "reset": reset}
    options |= {"threshold_baseline": learned(0.3, 0.6), "threshold_decay": learned(0.8, 0.99)}
    neurons = Neurons(**options | {"threshold_gain": learned(0.05, 0.3), "v_reset": -0.1, "tau_levels": 3} | changes)
    model = torch.nn.Sequential(Linear(5, 12), Recurrent(neurons, 12) if recurrent else neurons, Linear(12, 3))
    with torch.no_grad():
        model[0].weight *= 6
        model[0].bias += 1
    return model, torch.rand(30, 16, 5)


def gradients(model, output):
    model.zero_grad()
    output.square().mean().backward()
    return {name: parameter.grad.clone() for name, parameter in model.named_parameters()}


@pytest.mark.parametrize("reset", RESETS)
@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("quantized", [False, True])
def test_the_scan_is_the_plain_steps(reset, recurrent, quantized, monkeypatch):
    monkeypatch.setattr("spikeloom.training.layers.scan._VALUES_FOR_A_THREAD", 2_000)  # six rows each
    model, x = network(reset, recurrent)
    if quantized:
        quantize(model, SampleLoader(x))
    spikes = model[:2](x)
    compiled = gradients(model, model[2](spikes))
    state, parts = model[1].initial_state(), []
    for piece in model[0](x).split(7):
        part, state = model[1](piece, state)
        parts.append(part)
    assert torch.equal(torch.cat(parts), spikes)
    assert 0.05 < spikes.mean() < 0.6
    for name, plain in gradients(model, model[2](torch.cat(parts))).items():
        assert plain.abs().max() > 0, name
        torch.testing.assert_close(compiled[name], plain, rtol=1e-3, atol=1e-4 * plain.abs().max().item(), msg=name)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tau": 2},
        {"tau": 3, "reset": "subtract", "surrogate": "arctan"},
        {"neuron": "plif", "tau": 2, "v_reset": -0.2, "strict_threshold": True, "surrogate": "multi-gaussian"},
        {"neuron": "if", "threshold_decay": 1, "threshold_gain": 0.1, "surrogate": "triangle"},
    ],
    ids=str,
)
@pytest.mark.parametrize("quantized", [False, True])
def test_the_scan_of_spikenets_neuron_is_the_plain_steps(options, quantized):
    torch.manual_seed(0)
    model = torch.nn.Sequential(Linear(5, 21), Neurons(**options), Linear(21, 3))
    model[0].weight.data *= 4
    x = torch.rand(9, 16, 5)
    if quantized:  # as in a tree; on sequences, most of these get traces
        model[1].format = NeuronFormat(1_024, 9, model[1].constants())
    assert bool(model[1].stock_neuron()) == quantized
    spikes = model[:2](x)
    compiled = gradients(model, model[2](spikes).sum(0))
    plain_spikes = model[1](model[0](x), model[1].initial_state())[0]
    assert torch.equal(plain_spikes, spikes)
    assert 0.05 < spikes.mean() < 0.6
    for name, plain in gradients(model, model[2](plain_spikes).sum(0)).items():
        torch.testing.assert_close(compiled[name], plain, rtol=1e-3, atol=1e-3 * plain.abs().max().item(), msg=name)


def test_spikes_may_be_changed_in_place_and_a_batch_may_be_empty():
    currents = torch.rand(5, 4, 3, requires_grad=True)
    torch.nn.Dropout(inplace=True)(Neurons()(currents)).sum().backward()
    assert currents.grad.any()
    assert Neurons()(currents[:, :0]).shape == (5, 0, 3)


@pytest.mark.parametrize(("inputs", "outputs"), [(200, 128), (131, 77)])
def test_the_product_on_spikes_is_the_plain_one(inputs, outputs):
    torch.manual_seed(0)
    x = ((torch.rand(33, 21, inputs) < 0.1) * torch.randint(1, 4, (33, 21, inputs)) * 1.25).requires_grad_()
    weights, gradient = (
        torch.randint(-127, 128, (outputs, inputs)).float().requires_grad_(),
        torch.randn(33, 21, outputs),
    )
    assert spike_product._is_sparse(x.flatten(0, 1), outputs)
    found, expected = spike_product.whole_product(x, weights), x @ weights.T
    assert torch.equal(found, expected.floor())
    both = (torch.autograd.grad(product, (x, weights), gradient) for product in (found, expected))
    torch.testing.assert_close(*both, rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("reset", RESETS)
def test_a_trained_model_fires_the_spikes_of_its_run_and_loads_whole(tmp_path, reset):
    model, x = network(reset)
    before = model[1].neurons.tau.detach().clone()
    optimiser = torch.optim.Adam(quantize(model, SampleLoader(x)).parameters(), 0.01)
    for _ in range(5):
        gradients(model, model(x) - 1)
        optimiser.step()
    assert (model[1].neurons.tau != before).any()
    spikes = model[:2](x)
    spikeloom.convert_stack(model, x, tmp_path / "run")
    run = spikeloom.load(tmp_path / "run")
    np.testing.assert_array_equal(run.spikes(range(16))["layer1"][:, :, 0], spikes.detach())
    assert torch.equal(run.model(x), model(x))
    assert dict(run.model.named_parameters()).keys() == dict(model.named_parameters()).keys()


def test_the_equations():
    neurons = Neurons(
        tau=2, tau_syn=2, threshold=0.5, threshold_baseline=0.5, threshold_decay=0.5, reset="subtract-now"
    )
    first, state = neurons(torch.tensor([[4.0]]), neurons.initial_state())
    assert (first.item(), state.v.item(), state.threshold.item()) == (1, 1, pytest.approx(0.7))
    second, state = neurons(torch.tensor([[0.0]]), state)
    assert (second.item(), state.v.item(), state.threshold.item()) == (1, 0.75, pytest.approx(0.8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tau": torch.tensor([2, 0.5])}, "tau"),
        ({"alpha": torch.ones(3)}, "alpha takes one value"),
        ({"tau": 2 * learned(1, 2)}, "computed from a parameter"),
        ({"threshold_baseline": 2}, "must not lie above"),
    ],
)
def test_wrong_constants_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Neurons(**options)
