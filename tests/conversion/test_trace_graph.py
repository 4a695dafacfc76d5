"""The chip's graph for neurons with traces fires the reference's spikes, however its synapses round."""

from dataclasses import replace

import numpy as np
import pytest

from spikeloom.conversion.serialization import decode, encode
from spikeloom.conversion.wiring.lowering import lower, wire, wire_freely
from spikeloom.sim.native import native_runner
from spikeloom.sim.reference import Reference
from tests.networks import direct_stage, run_stage
from tests.sim.test_backends import STOCK_NEURONS
from tests.traces import random_inputs, random_stage


def rounded(link, values, as_chip):
    """A link's sums, with the simulator's floor or with each product rounded half away from zero."""
    if not as_chip:
        return np.floor(link.weights @ values * 2.0**link.exponent)
    products = link.weights.multiply(values[None] * 2.0**link.exponent).toarray()
    return (np.sign(products) * np.floor(np.abs(products) + 0.5)).sum(1)


def simulate(wiring, fed, as_chip):
    """Lava's equations, in plain NumPy. It checks the 16 bits of a LIF's input, which Lava does not."""
    ticks = len(next(iter(fed.values())))
    sent = {group.name: np.zeros((ticks, group.size)) for group in wiring.groups} | fed
    u, v = ({group.name: np.zeros(group.size) for group in wiring.groups} for _ in "uv")
    for tick in range(ticks):
        for group in wiring.groups:
            name, (process, du, dv, vth, first_tick) = group.name, group.dynamics
            links = [link for link in wiring.links if link.target == name and tick]
            total = sum((rounded(link, sent[link.source][tick - 1], as_chip) for link in links), np.zeros(group.size))
            assert np.abs(total).max() < (2**23 if group.dynamics.is_graded else 2**15)
            if group.dynamics.is_graded:
                sent[name][tick] = total.clip(0)
                continue
            keeps = process == "LIF" or tick % wiring.cycle != first_tick
            u[name] = keeps * np.trunc(u[name] * (4095 - du) / 4096) + 64 * total
            v[name] = (keeps * np.trunc(v[name] * (4096 - dv) / 4096) + u[name] + 64 * group.bias).clip(1 - 2**23)
            sent[name][tick] = fired = v[name] > 64 * vth
            v[name][fired] = 0
    return sent


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, spikes in expected.items():
        np.testing.assert_array_equal(found[name], spikes, name)


@pytest.mark.parametrize("seed", range(40))
def test_the_wiring_is_exact_under_both_roundings(seed):
    stage, inputs = random_stage(seed, steps=[1, 2, 7, 8][seed % 4], layers=1 + seed % 3)
    expected = Reference(stage).run(inputs)
    assert not any(extent.violations for extent in expected.extents.values())
    circuit = lower(stage) if seed % 5 else wire(stage, overlaps=False)
    fed = circuit.feed(inputs, 2, circuit.ticks(5, 2))
    for as_chip in False, True:
        assert_same(circuit.collect(simulate(circuit.wiring.side_by_side(2), fed, as_chip), 5), expected.spikes)


@pytest.mark.parametrize("seed", range(8))
def test_a_free_graph_takes_a_step_at_every_tick(seed):
    stage = random_stage(seed)[0] if seed else direct_stage([STOCK_NEURONS["taps"]], steps=9, channels=8)
    inputs = random_inputs(stage, 150, 1)
    expected = Reference(stage).resume(inputs, {}).spikes
    circuit = wire_freely(replace(stage, steps=150))
    assert {group.dynamics.process for group in circuit.wiring.groups} <= {"LIF", "GradedReluVec"}
    assert min(place.tick for place in circuit.inputs) == 0
    assert_same(circuit.collect(simulate(circuit.wiring, circuit.feed(inputs, 1, 160), True), 1), expected)


def test_the_random_stages_fire_and_rest():
    records = [Reference(stage).run(inputs) for stage, inputs in map(random_stage, range(40))]
    rates = [spikes.mean() for record in records for spikes in record.spikes.values()]
    assert np.mean([0.05 < rate < 0.8 for rate in rates]) > 0.7


@pytest.mark.parametrize("seed", range(60))
def test_the_native_engine_is_the_reference_even_out_of_range(seed):
    stage, inputs = random_stage(seed, steps=40, layers=3)
    stage = decode(*encode(stage))
    inputs = {"x": inputs["x"] * (300 if seed % 4 == 1 else 1)}
    found, expected = native_runner(stage).run(inputs), Reference(stage).run(inputs)
    assert_same(found.spikes, expected.spikes)
    assert found.extents == expected.extents


@pytest.mark.parametrize("runner", [native_runner, Reference])
def test_calls_that_go_on_from_a_state_are_one_call(runner):
    stage, _ = random_stage(4)
    inputs = random_inputs(stage, 300, 2)
    whole = Reference(stage).resume(inputs, {})
    states, parts = {}, []
    for piece in np.split(inputs["x"], [1, 2, 50, 177]):
        parts.append(runner(stage).resume({"x": piece}, states))
        states = parts[-1].states
    for field in "spikes", "margins":
        joined = {name: np.concatenate([getattr(part, field)[name] for part in parts]) for name in whole.spikes}
        assert_same(joined, getattr(whole, field))


@pytest.mark.parametrize(("backend", "seed"), [("lava", 4), ("lava-stock", 4), ("lava-stock", 7)])
def test_in_lava(backend, seed):
    stage, inputs = random_stage(seed)
    assert_same(run_stage(backend, stage, inputs).spikes, Reference(stage).run(inputs).spikes)
