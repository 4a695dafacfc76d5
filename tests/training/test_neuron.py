import math

import pytest
import torch

from spikeloom.nn import Neurons
from spikeloom.training.layers.surrogates import fire


@pytest.mark.parametrize(
    ("options", "currents", "spikes"),
    [
        # Thresholds: 1, 0.9, 0.63, 0.641, 0.4487.
        ({}, [1.0, 0.89, 0.64, 0.64, 0.45], [1, 0, 1, 0, 1]),
        ({"strict_threshold": True}, [1.0, 0.71], [0, 1]),
        # V: 0.5, 0.75 (against 0.7), then from rest 0.5 (against 0.69), 0.25 (against 0.483).
        ({"tau": 2}, [1.0, 1.0, 1.0, 0.0], [0, 1, 0, 0]),
        # V = 0.5 + I.
        ({"v_reset": 0.5}, [0.5, 0.39], [1, 0]),
        # V: 0.3, 0.6, 0.9 (against 0.49), then 0.3 (against 0.543).
        ({"neuron": "if"}, [0.3] * 4, [0, 0, 1, 0]),
    ],
)
def test_values_from_the_papers_equations(options, currents, spikes):
    assert Neurons(**options)(torch.tensor(currents)[:, None]).ravel().tolist() == spikes


def normal(x, mean, deviation):
    return math.exp(-(((x - mean) / deviation) ** 2) / 2) / deviation / math.sqrt(2 * math.pi)


@pytest.mark.parametrize(
    ("surrogate", "slope"),
    [
        ("sigmoid", 2 * 0.62246 * 0.37754),
        ("triangle", 0.5),
        ("arctan", 1 / 1.125),
        ("superspike", 1 / 2.25),
        ("multi-gaussian", 1.15 * normal(0.25, 0, 2) - 0.15 * normal(0.25, 2, 12) - 0.15 * normal(0.25, -2, 12)),
    ],
)
def test_surrogate_slopes_at_a_quarter_with_alpha_2(surrogate, slope):
    margin = torch.tensor([0.25, -0.25], requires_grad=True)
    fire(margin, False, surrogate, 2.0).sum().backward()
    assert margin.grad.tolist() == pytest.approx([slope, slope], abs=1e-5)


@pytest.mark.parametrize("options", [{}, {"neuron": "plif", "tau": 3, "v_reset": 0.2}, {"neuron": "if"}], ids=str)
def test_a_sequence_in_pieces_fires_and_learns_as_the_whole(options):
    torch.manual_seed(0)
    neurons = Neurons(**options)
    currents = torch.randn(9, 5, 4, requires_grad=True)
    state = neurons.initial_state()
    pieces = []
    for piece in currents.split(4):
        spikes, state = neurons(piece, state)
        pieces.append(spikes)
    whole = neurons(currents)
    assert 0 < whole.mean() < 1
    assert torch.cat(pieces).equal(whole)
    torch.testing.assert_close(*(torch.autograd.grad(spikes.sum(), currents) for spikes in (torch.cat(pieces), whole)))


@pytest.mark.parametrize("options", [{}, {"tau": 2}, {"neuron": "if"}, {"surrogate": "triangle"}], ids=str)
def test_gradients_stay_bounded_over_many_steps_with_a_high_gain(options):
    torch.manual_seed(0)
    currents = (0.3 * torch.randn(1_024, 50)).requires_grad_()
    Neurons(threshold_gain=4, alpha=3, **options)(currents).sum().backward()
    assert 0 < currents.grad.abs().max() < 1e5  # unlimited feedback takes it beyond float32
