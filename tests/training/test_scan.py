"""Neurons with traces in PyTorch: the compiled scan against the plain steps, and both against the integer network."""

import numpy as np
import pytest
import torch

import spikeloom
from spikeloom import InputError
from spikeloom.nn import Linear, Neurons, Recurrent, SampleLoader, quantize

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
    monkeypatch.setattr("spikeloom.training.layers.scan._VALUES_FOR_A_THREAD", 2_000)  # five rows each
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
