"""The graph that `deploy` builds holds only what public sources show of a Loihi 2."""

import json

import pytest

import spikeloom
from tests.tables import SMALL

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
    found = spikeloom.deploy(tmp_path / "run", trees=trees)["deploy"]["loihi"]
    assert found["simulator"]["mismatches"] == 0
    assert found["simulator"]["spikes"] > 0
    jobs = [json.loads(line) for line in (tmp_path / "graphs").read_text().splitlines()]
    assert 3 <= len(jobs) <= found["plan"]["jobs_range"][1]
    assert max(job["adapters"][0] for job in jobs) == (3 if name in ("default", "sparse") else 2)
    for job in jobs:
        assert {"process", "du", "weights"} < job.keys() <= EVIDENCE.keys()
        for kind, values in job.items():
            allowed, source = EVIDENCE[kind]
            assert [value for value in values if value not in allowed] == [], f"{kind}; see {source}"
