"""SANA-FE, from outside, fires the same spikes and checks our count of the work."""

import numpy as np
import pytest

import spikeloom
from spikeloom.conversion.stages.spiking import Input, Population, Projection, SpikingStage
from spikeloom.conversion.stock_neuron import StockNeuron
from spikeloom.sim.backends.sana_fe import SanaFe
from tests.networks import as_network
from tests.sequence_runs import SLOW, convert_recurrent
from tests.tables import SMALL, command


@pytest.mark.parametrize("options", [{"preset": "sparse", "teacher": "none"}, {"input_threshold": 1}], ids=str)
def test_its_spikes_are_ours_and_its_figures_reach_the_report(tmp_path, graph_folder, options):
    spikeloom.train(graph_folder, tmp_path, **SMALL | {"widths": (64, 32), "epochs": 2} | options)
    summary = spikeloom.simulate(tmp_path, backend="sana-fe")
    estimate = summary["estimate"]
    assert estimate["check"]["mismatches"] == 0 < estimate["check"]["spikes"]
    assert estimate["own_dynamic_joules_per_node"] == pytest.approx(estimate["dynamic_joules_per_node"], rel=0.2)
    assert estimate["dynamic_joules_per_node"] < estimate["total_joules_per_node"]
    assert estimate["total_joules_per_node"] < summary["host_fed"]["joules_per_node_range"][0]
    assert "estimated by sana-fe for Loihi 1" in command("report", tmp_path).out
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("By sana-fe for Loihi 1", "Latency", "Fed from the host"))


def test_values_are_refused_with_the_option_that_gives_spikes(run):
    result = command("simulate", run, "--backend", "sana-fe")
    assert (result.status, "--input-threshold" in result.err) == (2, True)


def test_a_network_that_needs_too_many_cores_is_refused(monkeypatch):
    projection = Projection("x", np.ones((600, 3_000), np.int8), 0)
    population = Population("p", 1, 1, StockNeuron(1, 2), np.zeros(600, np.int32), (projection,), 1)
    network = as_network(SpikingStage(4, (Input("x", 1, 3_000, 1, graded=False),), (population,)))
    assert SanaFe().refusal(network) is None
    # A core has the words for at most 15 of these neurons, and the inputs take three more cores.
    monkeypatch.setattr("spikeloom.sim.backends.sana_fe._CORES", 42)
    assert "cores, and SANA-FE's chip has 42" in SanaFe().refusal(network)


def test_a_recurrent_network_runs_unless_it_needs_graded_helpers(tmp_path):
    convert_recurrent(tmp_path / "plain", {"threshold_decay": 1.0, "threshold_gain": 0.0})
    check = spikeloom.simulate(tmp_path / "plain", backend="sana-fe")["estimate"]["check"]
    assert check["mismatches"] == 0 < check["spikes"]
    convert_recurrent(tmp_path / "slow", SLOW)
    with pytest.raises(spikeloom.InputError, match="graded helpers hold its slow adaptation"):
        spikeloom.simulate(tmp_path / "slow", backend="sana-fe")
