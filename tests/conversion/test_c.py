"""Seeded random networks fire the reference's spikes as C, under the sanitizers."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

from spikeloom.conversion.c.network import NetworkSource
from spikeloom.conversion.c.programs import samples_program, self_test_files
from spikeloom.conversion.c.source import Constants
from spikeloom.conversion.c.synapses import add_synapses
from spikeloom.conversion.removal import remove_dead_channels
from spikeloom.conversion.stages.readout import Readout
from spikeloom.conversion.stages.trees import TREES, TreeGather
from spikeloom.conversion.windows import Axis, convolution_matrix
from spikeloom.sim.executor import run_batch
from spikeloom.sim.reference import Reference
from tests.c_programs import build, execute, passes_self_test
from tests.networks import count_differences, random_source, run_stage, tree_network
from tests.traces import random_inputs, random_stage


def built(folder, source, signals, inputs):
    files = source.files() | self_test_files(source, signals, inputs)
    files |= samples_program(source, ["y"] * len(source.readout.bias), None)
    for name, text in files.items():
        if "/" not in name:
            (folder / name).write_text(text)
    return build(folder)


@pytest.mark.parametrize(
    ("options", "snapshots"),
    [
        ({}, 6),
        ({"aggregator": "max", "widths": (70, 5, 3), "fanouts": (2, 2, 1)}, 3),
        ({"tau": 5, "aggregator": "sum", "threshold_decay": 0.9, "threshold_gain": 0.4, "v_reset": 0.25}, 6),
        ({"neuron": "if", "threshold_decay": 1.0, "threshold_gain": 0.1}, 6),
        ({"input_threshold": 32}, 1),
        ({"input_threshold": 50, "aggregator": "max"}, 6),
    ],
    ids=str,
)
@pytest.mark.parametrize("is_pruned", [False, True])
def test_trees(tmp_path, options, snapshots, is_pruned):
    table = random_source(snapshots=snapshots)
    network = tree_network(table, **options)
    if is_pruned:
        random, (gather, stage, readout) = np.random.default_rng(0), network.chain

        def pruned(projection):
            is_kept = (random.random(projection.weights.shape) < 0.3) & (np.arange(projection.weights.shape[1]) != 1)
            return replace(projection, weights=projection.weights * is_kept)

        populations = tuple(replace(p, projections=tuple(map(pruned, p.projections))) for p in stage.populations)
        network = remove_dead_channels(
            replace(network, stages=(gather, replace(stage, populations=populations), readout))
        )
        assert network.chain.gather.removed
    gather, stage, readout = network.chain
    batch = run_batch(network, table, {stage: Reference(stage)}, np.arange(40))
    inputs = table.features[np.arange(snapshots)[:, None, None], batch.signals[TREES]]
    assert passes_self_test(built(tmp_path, NetworkSource(stage, gather, readout), batch.signals, inputs))


def sequence_source(seed):
    stage = random_stage(seed, steps=30)[0]
    (given,), last = stage.inputs, stage.populations[-1]

    def renamed(projection):
        return replace(projection, source="features.hop0") if projection.source == given.name else projection

    populations = tuple(replace(p, projections=tuple(map(renamed, p.projections))) for p in stage.populations)
    inputs = random_inputs(stage, 30, 20, seed)[given.name].clip(-127, 127)
    stage = replace(stage, inputs=(replace(given, name="features.hop0"),), populations=populations)
    weights = np.random.default_rng(seed).integers(-127, 128, (1, last.channels, 3)).astype(np.int8)
    readout = Readout(last.name, weights, np.zeros(3, np.int64), 1.0, "count")
    return NetworkSource(stage, TreeGather(30, (), 1.0, False, 0, unit=1.0), readout), inputs


@pytest.mark.parametrize("seed", range(8))
def test_recurrent_neurons_with_traces(tmp_path, seed):
    source, inputs = sequence_source(seed)
    spikes = Reference(source.stage).run({"features.hop0": inputs}).spikes
    assert passes_self_test(built(tmp_path, source, spikes, inputs))


def test_the_self_test_finds_one_wrong_spike(tmp_path):
    source, inputs = sequence_source(0)
    spikes = Reference(source.stage).run({"features.hop0": inputs}).spikes
    spikes[source.stage.populations[0].name][-1, -1, 0, -1] ^= 1
    status, out, _ = execute(built(tmp_path, source, spikes, inputs), "--self-test")
    assert (status, out.split()[0]) == (1, "1")


@pytest.mark.parametrize("seed", range(6))
def test_the_back_end_is_the_reference_even_out_of_range(seed):
    stage = random_stage(seed, steps=60)[0]
    inputs = {
        name: np.clip(values.astype(int) * 200, -32_767, 32_767) for name, values in random_inputs(stage, 60, 9).items()
    }
    assert count_differences(run_stage("reference", stage, inputs), run_stage("c", stage, inputs)) == 0


def test_zeros_take_no_room_and_a_convolution_shares_its_weights():
    random = np.random.default_rng(0)
    dense = random.integers(1, 100, (200, 300)).astype(np.int8)
    axes = (Axis(3, 1, (1, 1)),) * 2
    convolution = convolution_matrix(random.integers(1, 100, (8, 4, 3, 3)), (4, 32, 32), axes, 1).astype(np.int8)
    sizes = []
    for weights in dense, dense * (random.random(dense.shape) < 0.1), scipy.sparse.csr_matrix(convolution):
        constants = Constants()
        add_synapses(constants, "w", weights)
        sizes.append(constants.size)
    assert sizes[0] == dense.size
    assert sizes[1] < 0.23 * dense.size
    assert sizes[2] < 0.11 * convolution.nnz
