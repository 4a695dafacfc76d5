import numpy as np
import pytest

from spikeloom.base.units import energy_text, percent
from spikeloom.conversion.stages.trees import TREES
from spikeloom.reporting.activity import Activity
from spikeloom.reporting.energy import estimate_energy
from spikeloom.sim.executor import execute
from spikeloom.tasks.registry import TASKS
from tests.networks import random_source, tree_network


def test_counts_match_a_count_of_every_pair():
    source = random_source()
    network, nodes = tree_network(source), np.arange(60)
    activity = Activity(network)
    for part in np.split(nodes, [13]):
        activity.add(*execute(network, source, part))
    (batch,) = execute(network, source, nodes)
    pairs = {1: 0, 2: 0}
    for _, population in network.populations():
        for projection in population.projections:
            pairs[population.layer] += np.count_nonzero(
                batch.signals[projection.source][..., None, :] * projection.weights.astype(int)
            )
    children = source.features[np.arange(6)[:, None, None], batch.signals[TREES][:, :, 1:]]
    readout = batch.signals["layer2.hop0"][:, :, 0, :, None] * network.chain.readout.weights[:, None]
    pooling, first, second, last = (stage["work"] for stage in activity.operations())
    assert (first["graded"], first["binary"], second["graded"], second["binary"]) == (
        pairs[1] / 60,
        0,
        0,
        pairs[2] / 60,
    )
    assert (pooling["host"], last["host"]) == (np.count_nonzero(children) / 60, np.count_nonzero(readout) / 60)
    # 80 neurons with two relays each and a clock of 7, through a cycle of 6 steps and a gap.
    assert (first["updates"], first["helper_updates"]) == (80 * 6, (3 * 80 + 7) * 7 - 80 * 6)

    firing, hidden = activity.firing(), np.concatenate([batch.signals[f"layer1.hop{hop}"] for hop in (0, 1)], 2)
    assert firing["layers"][0]["rate_by_step"] == pytest.approx(hidden.mean((1, 2, 3)))
    assert firing["rate"] == pytest.approx((hidden.sum() + batch.signals["layer2.hop0"].sum()) / (6 * 60 * 86))


def test_spike_inputs_are_binary_work_and_their_encoding_is_the_hosts():
    source = random_source()
    network = tree_network(source, input_threshold=32)
    activity, (batch,) = Activity(network), execute(network, source, np.arange(60))
    activity.add(batch)
    work = {stage["stage"]: stage["work"] for stage in activity.operations()}
    assert list(work) == ["input encoding", "layer 1", "layer 2", "readout"]
    assert work["input encoding"] == {"host": 6 * 10 * 14}
    first = [projection for _, p in network.populations() if p.layer == 1 for projection in p.projections]
    pairs = sum(np.count_nonzero(batch.signals[p.source][..., None, :] * p.weights) for p in first)
    assert (work["layer 1"]["graded"], work["layer 1"]["binary"]) == pytest.approx((0, pairs / 60), rel=1e-12)


def test_energy_worked_out_by_hand():
    work = {"graded": 100, "binary": 10, "updates": 4, "spikes": 1, "helper_updates": 2, "helper_ops": 5}
    energy = estimate_energy([{"work": work}, {"work": {"host": 20}}])
    assert energy["synaptic_ops_per_node"] == 130
    assert energy["estimated_pj_per_node"] == pytest.approx(
        {
            "loihi1": 135 * 23.6 + 4 * 81 + 1.7 + 2 * 81,
            "45nm_int8": 104 * 0.23 + 34 * 0.03,
            "45nm_float32": 104 * 4.6 + 34 * 0.9,
        }
    )


def test_scores():
    scores = TASKS["nodes"].score(np.array([0, 0, 0, 1]), np.eye(3)[[0, 0, 1, 1]], ["a", "b", "absent"])
    assert (scores["micro_f1"], scores["macro_f1"]) == pytest.approx((0.75, (0.8 + 2 / 3) / 2))
    assert scores["by_class"]["a"] == {"nodes": 3, "f1": 0.8, "flagged": 2, "precision": 1, "recall": 2 / 3}


def test_figures_never_round_to_none_or_all():
    assert [percent(share) for share in (0, 1e-5, 0.5, 0.99999, 1)] == [
        "0.0%",
        "under 0.1%",
        "50.0%",
        "over 99.9%",
        "100.0%",
    ]
    assert [energy_text(pj) for pj in (0, 999_960, -4_210)] == ["0 pJ", "1 µJ", "-4.21 nJ"]
