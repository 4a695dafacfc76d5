import numpy as np
import pytest
import torch

from spikeloom.conversion.stock_neuron import StockNeuron
from spikeloom.nn import Neurons


def fired(neuron, currents):
    currents = np.array(currents).reshape(len(currents), -1)
    state, spikes = neuron.initial_state(currents.shape[1:]), []
    for current in currents:
        seen, state = neuron.step(state, current)
        spikes.append(seen.spikes)
    return np.array(spikes, int).squeeze().tolist()


def test_the_schedule_and_the_taps_make_the_threshold():
    # It is 1,000, then 700 + 200, then 500 + 100, then 500 + 200.
    neuron = StockNeuron(1, 2, schedule=(998, 698, 498), taps=(200, 100))
    assert fired(neuron, [1000, 899, 600, 699]) == [1, 0, 1, 0]
    assert fired(neuron, [1000, 900, 799, 600]) == [1, 1, 0, 1]


def test_without_memory_it_still_keeps_one_unit_in_4096():
    assert [fired(StockNeuron(1, 2), [before, 2])[1] for before in (-4095, -4096)] == [1, 0]


def test_the_leak_rounds_toward_zero_and_a_spike_resets():
    # The potential is -7, -3.5, 99.25, and from rest 99.
    assert fired(StockNeuron(2048, 100), [-7, 0, 101, 99]) == [0, 0, 1, 0]


def test_a_kept_current_is_reset_by_subtraction():
    assert fired(StockNeuron(1, 10, taps=(10,), current_kept=4095), [25, 0, 0, 6, -3, 11, 1]) == [1, 1, 0, 1, 0, 0, 1]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"potential_kept": 0}, "voltage decay"),
        ({"current_kept": 4096}, "current decay"),
        ({"threshold": 3}, "threshold"),
        ({"taps": (-1,)}, "tap"),
        ({"schedule": ()}, "schedule"),
    ],
)
def test_constants_that_a_lif_cannot_hold(options, problem):
    with pytest.raises(ValueError, match=problem):
        StockNeuron(**{"potential_kept": 1, "threshold": 2} | options)


@pytest.mark.parametrize(
    ("options", "most_differing"),
    [
        ({}, 0.02),
        ({"threshold_decay": 1, "threshold_gain": 0.05, "v_reset": 0.3}, 0.01),
        ({"tau": 3, "threshold_decay": 1, "threshold_gain": 0}, 0.003),
        ({"neuron": "if", "threshold_decay": 1, "threshold_gain": 0}, 0.01),
        ({"tau": 2}, 0.06),  # its reset is not quite the real neuron's
    ],
    ids=str,
)
def test_it_fires_nearly_as_the_real_neuron(options, most_differing):
    real = Neurons(**options)
    currents = np.random.default_rng(0).normal(0.4, 1, (20, 2_000))
    expected = real(torch.tensor(currents)).numpy()
    found = fired(real.constants().as_stock(1024, 20), np.rint(currents * 1024 / real.settings.tau).astype(int))
    assert 0.03 < expected.mean() < 0.7
    assert np.mean(found != expected) < most_differing
