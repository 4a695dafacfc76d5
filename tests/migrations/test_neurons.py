import numpy as np
import pytest

from spikeloom.migrations.neurons import SimulatorNeuron


def drive(neuron, currents):
    state, rows = neuron.initial_state((1,)), []
    for current in currents:
        (spikes, potential, *_), state = neuron.step(state, np.array([current], np.int32))
        rows.append((int(spikes[0]), int(potential[0]), int(state.threshold[0]) / 256))
    return rows


def test_a_tie_fires_and_the_threshold_adapts():
    # 1000 · 0.75 + 200 = 950, then 712.5, then floor(712.5) · 0.75 + 200 = 734.
    assert drive(SimulatorNeuron(0, 1000, 192, 200), [1000, 949, 713]) == [
        (1, 1000, 950),
        (0, 949, 712.5),
        (1, 713, 734),
    ]
    assert drive(SimulatorNeuron(0, 1000, 192, 200), [1000, 949, 712])[2] == (0, 712, 534)


def test_the_leak_floors_and_a_spike_resets():
    assert [row[:2] for row in drive(SimulatorNeuron(128, 100, 256, 0), [-7, 0, 102, 5])] == [
        (0, -7),
        (0, -4),
        (1, 100),
        (0, 5),
    ]


def test_the_floor_bounds_what_is_carried():
    assert [row[1] for row in drive(SimulatorNeuron(256, 100, 256, 0, floor=-50), [-80, 10, 10])] == [-80, -40, -30]


@pytest.mark.parametrize("options", [{"leak": 257}, {"gain": -1}, {"threshold": 0}])
def test_constants_out_of_range_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        SimulatorNeuron(**{"leak": 0, "threshold": 10, "decay": 179, "gain": 2} | options)


def test_reset_by_subtraction_keeps_the_surplus():
    constants = SimulatorNeuron(leak=256, threshold=10, decay=256, gain=0, subtracts=True)
    state, fired = constants.initial_state((1,)), []
    for current in 25, 0, 0, 5, -3, 12, 1:  # the potential is 25, 15, 5, 10, -3, 9, 10
        (spikes, *_), state = constants.step(state, np.array([current]))
        fired.append(int(spikes[0]))
    assert fired == [1, 1, 0, 1, 0, 0, 1]
