from dataclasses import replace

import numpy as np
import pytest

from spikeloom import InputError
from spikeloom.conversion.circuit import CLOCK
from spikeloom.conversion.lava.stock import build_stock
from spikeloom.conversion.lowering import lower
from spikeloom.conversion.neuron import Neuron
from tests.networks import count_differences, direct_stage, random_source, run_stage, tree_inputs, tree_network
from tests.sim.test_backends import currents_within_range

STOCK = {
    "lava.proc.lif.process.LIF",
    "lava.proc.lif.process.LIFReset",
    "lava.proc.graded.process.GradedVec",
    "lava.proc.graded.process.GradedReluVec",
    "lava.proc.sparse.process.Sparse",
}
DECLARED_BITS = {"du": 12, "dv": 12, "vth": 17, "bias_mant": 12, "bias_exp": 3, "num_message_bits": 5, "exp": 3}
# Both lie outside Lava's declared 12 bits, and neither is confirmed on a chip by us.
UNCONFIRMED = {("dv", 4096), ("du", -1)}
WEIGHT_RANGES = {"MIXED": (-256, 254), "EXCITATORY": (1, 255), "INHIBITORY": (-255, -1)}


def connected_processes(start):
    found, waiting = set(), [start]
    while waiting:
        if (process := waiting.pop()) not in found:
            found.add(process)
            waiting += [other.process for port in process.out_ports for other in port.out_connections]
            waiting += [other.process for port in process.in_ports for other in port.in_connections]
    return found


def test_only_stock_processes_within_their_declared_widths():
    outside, classes = set(), set()
    circuits = [
        lower(tree_network(random_source(), aggregator="max", **options).spiking_stages[0], fallback)
        for options, fallback in [
            ({}, False),
            ({"tau": 5}, False),
            ({"neuron": "if"}, False),
            ({"threshold_decay": 1}, True),
        ]
    ]
    for circuit in *circuits, lower(direct_stage([Neuron(256, 1000, 256, 0, subtracts=True)], steps=8)):
        graph = build_stock(circuit, copies=2)
        processes = connected_processes([*graph.outputs.values()][-1].process)
        assert processes == set(graph.processes.values())
        assert np.abs(circuit.clock).max() < 2**15
        for process in processes:
            classes.add(f"{type(process).__module__}.{type(process).__name__}")
            values = {name: getattr(process, name).init for name in DECLARED_BITS if hasattr(process, name)}
            outside |= {(name, value) for name, value in values.items() if not 0 <= value < 2 ** DECLARED_BITS[name]}
            if hasattr(process, "weights"):
                weights, mode = process.weights.init.data, process.proc_params["sign_mode"].name
                assert WEIGHT_RANGES[mode][0] <= weights.min() <= weights.max() <= WEIGHT_RANGES[mode][1]
                assert weights.all()
                assert mode != "MIXED" or not (weights % 2).any()
                assert -8 <= process.proc_params["weight_exp"] <= 7
            assert process.proc_params.get("reset_interval", 1).bit_count() == 1
    assert classes == STOCK
    assert outside == UNCONFIRMED


@pytest.mark.parametrize(
    "neuron",
    [Neuron(0, 1024, 256, 410), Neuron(250, 1024, 230, 410, rest=-300), Neuron(256, 512, 179, 103, floor=-4096)],
)
def test_every_current_has_16_bits_while_potentials_keep_their_limit(neuron):
    """Lava's simulator would not notice an overflow, so this steps the circuit and looks."""
    stage = direct_stage([neuron], steps=9, channels=400)
    circuit = lower(stage)
    fed = circuit.feed({"x": currents_within_range(stage, circuit.lanes, seed=0)}, copies=1)
    sent, peak = {}, 0
    for tick in range(circuit.cycle + 1):
        currents = {group.name: np.zeros(group.size, np.int64) for group in circuit.groups}
        for link in circuit.links if sent else ():
            currents[link.target] += np.floor(link.weights @ sent[link.source] * 2.0**link.exponent).astype(np.int64)
        peak = max(peak, *(np.abs(current).max() for current in currents.values()))
        rules = {"comparator": lambda x: (x > 0).astype(int), "value": lambda x: x, "rectifier": lambda x: x.clip(0)}
        sent = {group.name: rules[group.kind](currents[group.name]) for group in circuit.groups}
        sent |= {name: fed[name][tick % circuit.cycle] for name in ("x", CLOCK)}
    assert 2**14 < peak < 2**15
    assert not any(sent[group.name].any() for group in circuit.groups)


def test_a_pruned_weight_has_no_synapse():
    stage = direct_stage([Neuron(0, 1024, 179, 205)], steps=2, channels=8)
    assert [link.weights.nnz for link in lower(stage).links if link.is_projection] == [8]


@pytest.mark.parametrize(("decay", "most_differing"), [(0.7, 0.005), (1.0, 0)])
def test_the_fallback_is_close_and_clears_between_samples(decay, most_differing):
    source = random_source()
    network = tree_network(source, aggregator="max", threshold_decay=decay)
    (stage,), inputs = network.spiking_stages, tree_inputs(network, source, np.r_[0:40, 39:-1:-1])
    expected, found = run_stage("reference", stage, inputs), run_stage("lava-stock", stage, inputs, fallback=True)
    assert count_differences(expected, found) <= most_differing * sum(s.size for s in expected.spikes.values())
    assert all((spikes == spikes[:, ::-1]).all() for spikes in found.spikes.values())
    assert "rectifier" not in {group.kind for group in lower(stage, fallback=True).groups}


def test_the_fallback_refuses_a_leak():
    with pytest.raises(InputError, match="tau = 1"):
        lower(direct_stage([replace(Neuron(0, 1024, 179, 205), leak=128)], steps=2), fallback=True)
