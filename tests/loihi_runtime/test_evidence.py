"""The graph that `deploy` builds holds only what public sources show of a Loihi 2, or `deploy` names the probe."""

import json

import pytest

import spikeloom
from tests.sequence_runs import convert_recurrent
from tests.tables import SMALL, command

LIF_MODEL = "Lava 0.10.0, proc/lif/models.py: the precisions of PyLifModelBitAcc"
SPARSE_MODEL = "Lava 0.10.0, proc/sparse/models.py and utils/weightutils.py"
CONSTANTS = "Lava 0.10.0, magma/compiler/subcompilers/constants.py"
LAVA_VA = "Lava's lava_va tutorial, with output saved from a Loihi 2"
PILOTNET = "lava-dl's PilotNet SNN benchmark notebook, with output saved from a Loihi 2"

# What may occur, and the public source that says so.
EVIDENCE = {
    "process": (
        {"LIF", "LIFReset", "Sparse", "GradedVec"},
        f"{PILOTNET} (LIF, LIFReset); {LAVA_VA} (GradedVec); lava-optimization's NcModelSparse",
    ),
    "du": (range(2**12), LIF_MODEL),
    "dv": (range(2**12), LIF_MODEL),
    "vth": (range(2**17), LIF_MODEL),
    "bias_mant": (range(-(2**12), 2**12), LIF_MODEL),
    "bias_exp": (range(2**3), LIF_MODEL),
    "reset_interval": ({2**power for power in range(12)}, PILOTNET),
    "weights": (range(-256, 255, 2), SPARSE_MODEL),
    "sign_mode": ({"MIXED"}, SPARSE_MODEL),
    "weight_exp": (range(-1, 8), f"{LAVA_VA}: a product is rounded, so below -1 an even weight would not be exact"),
    "num_message_bits": ({0, 24}, LAVA_VA),
    "adapters": (range(4), f"{CONSTANTS}: MAX_EMBEDDED_CORES_PER_CHIP"),
    "outputs of an adapter": (range(901), f"{CONSTANTS}: COUNTERS_PER_EMBEDDED_CORE"),
    "connections of an adapter": ({1}, LAVA_VA),
}

# What a network with traces has besides, by the probe that must settle it. The nearest public sources do not.
UNSETTLED = {
    # Lava 0.10.0 has a CPU model, with 24 bits. We found no output of it from a chip.
    "relu": ("process", {"GradedReluVec"}),
    # Lava's lava_va tutorial has output from a chip at -7, and its comments go to -8. That output and loihi2round
    # fit our rule, but the extension is closed, and no source promises it.
    "rounding": ("weight_exp", range(-8, -1)),
    "exponent": ("weight_exp", range(-13, -8)),
    # In that tutorial, each adapter has one connection.
    "fork": ("connections of an adapter", range(2, 20)),
}

NETWORKS = {
    "default": {"widths": (128, 64)},
    "sparse": {"preset": "sparse", "widths": (128, 64), "teacher": "none"},
    "leaky": {"tau": 2},
    "gsat": None,
}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_job_of_a_deployment(tmp_path, graph_folder, standin, monkeypatch, name):
    options = SMALL | NETWORKS[name] if NETWORKS[name] else {"model": "gsat"}
    spikeloom.train(graph_folder, tmp_path / "run", **options | {"epochs": 2})
    trees = spikeloom.convert(tmp_path / "run")["fit"]["trees_per_chip"]
    monkeypatch.setenv("STANDIN_GRAPHS", str(tmp_path / "graphs"))
    summary = spikeloom.deploy(tmp_path / "run", trees=trees)
    found = summary["deploy"]["loihi"]
    assert found["simulator"]["mismatches"] == 0
    assert not summary["fit"]["doubts"]
    assert found["simulator"]["spikes"] > 0
    jobs = [json.loads(line) for line in (tmp_path / "graphs").read_text().splitlines()]
    assert 3 <= len(jobs) <= found["plan"]["jobs_range"][1]
    assert max(job["adapters"][0] for job in jobs) == (3 if name in ("default", "sparse") else 2)
    for job in jobs:
        assert {"process", "du", "weights"} < job.keys() <= EVIDENCE.keys()
        for kind, values in job.items():
            allowed, source = EVIDENCE[kind]
            assert [value for value in values if value not in allowed] == [], f"{kind}; see {source}"


def test_a_network_with_traces_is_exact_and_names_what_no_source_shows(tmp_path, standin, monkeypatch):
    convert_recurrent(tmp_path / "run")
    monkeypatch.setenv("STANDIN_GRAPHS", str(tmp_path / "graphs"))
    result = command("deploy", tmp_path / "run", "--json")
    found = result.summary["deploy"]["loihi"]
    assert (found["simulator"]["mismatches"], found["layers"]["mismatches"]) == (0, 0)
    assert [layer["spikes"] > 0 for layer in found["layers"]["layers"].values()] == [True, True]
    assert found["measured_held"]["seconds_per_node"] > 0
    jobs = [json.loads(line) for line in (tmp_path / "graphs").read_text().splitlines()]
    unshown = {(kind, v) for job in jobs for kind, values in job.items() for v in values if v not in EVIDENCE[kind][0]}
    probes = [
        next((probe for probe, (own, values) in UNSETTLED.items() if own == kind and value in values), (kind, value))
        for kind, value in unshown
    ]
    assert set(probes) == set(UNSETTLED)
    assert result.summary["fit"]["doubts"].keys() == {*UNSETTLED, "sums"}  # a value's size is not in the graph
    assert all(f"{probe}: " in result.err for probe in UNSETTLED)
