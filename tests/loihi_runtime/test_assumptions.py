"""Each remedy gives a network that no longer relies on its probe's assumption."""

import pytest

from spikeloom import nn
from spikeloom.conversion.stock_neuron import DECAY_ONE, MIN_DECAY
from spikeloom.conversion.wiring.lowering import lower
from spikeloom.loihi_runtime.assumptions import PROBES, doubts
from spikeloom.loihi_runtime.probes import _random_input
from spikeloom.runs.folder import Run
from spikeloom.sim.reference import Reference
from tests.sequence_runs import EVERYTHING, INPUTS, SLOW, WIDTH, convert

FIXED = {"threshold_decay": 1.0, "threshold_gain": 0.0}
SIGNS = {
    "counter": lambda lif: lif.process == "LIF" and lif.dv == 0,
    "decays": lambda lif: lif.du < DECAY_ONE - 1 and lif.dv < DECAY_ONE - MIN_DECAY and not lif.is_graded,
    "vth": lambda lif: lif.vth >= 2**15,
    "floor": lambda lif: lif.process == "LIFReset" and lif.dv < DECAY_ONE // 8,
}
# The neurons that rely on an assumption, and what its remedy changes.
REMEDIES = [
    ("counter", {"tau": 3.0}, {"tau": 1.0}),
    ("decays", FIXED | {"tau": 4.0, "tau_syn": 3.0}, {"tau_syn": 1.0}),
    ("vth", FIXED | {"tau": 1000.0, "strict_threshold": True}, {"strict_threshold": False}),
    ("floor", FIXED | {"tau": 50.0}, {"reset": "subtract"}),
    ("fork", EVERYTHING, {"tau_levels": 1, "tau_syn": 1.0}),
    ("relu", EVERYTHING, FIXED),
    ("rounding", EVERYTHING | {"reset": "subtract"}, FIXED | {"tau_syn": 1.0}),
    ("sums", SLOW, FIXED),
    ("exponent", EVERYTHING | {"threshold_gain": 0.01}, {"threshold_decay": 127 / 128, "tau_syn": 128 / 55}),
]


def relied_on(stage):
    wiring = lower(stage).wiring
    return {*doubts([wiring]), *(name for name, sign in SIGNS.items() if any(sign(g.dynamics) for g in wiring.groups))}


@pytest.mark.parametrize(("name", "neurons", "remedy"), REMEDIES, ids=[row[0] for row in REMEDIES])
def test_the_remedy_works(tmp_path, name, neurons, remedy):
    found = []
    for number, options in enumerate([neurons, neurons | remedy]):
        convert(tmp_path / str(number), nn.Linear(INPUTS, WIDTH), nn.Neurons(**options))
        found.append(name in relied_on(*Run(tmp_path / str(number)).network.spiking_stages))
    assert found == [True, False]
    assert all(option in PROBES[name].remedy for option in remedy)


@pytest.mark.parametrize("name", [row[0] for row in REMEDIES])
def test_the_probe_relies_on_its_assumption_and_stays_in_range(name):
    stage = PROBES[name].stage()
    record = Reference(stage).run({"x": _random_input(stage, 8)})
    assert name in relied_on(stage)
    assert not record.extents["first"].violations
