"""A network with a layer that never fires works in every command, which name that layer."""

import nir
import numpy as np
import pytest
import torch

import spikeloom
from spikeloom import nn
from tests.streams.events import EARLIER, LINKS
from tests.tables import SMALL, command

NEVER_FIRES = {"threshold": 16, "threshold_decay": 1, "epochs": 1, "learning_rate": 1e-5}


def silent_layers(summary):
    return [int(warning.split()[1]) for warning in summary["data"]["warnings"] if " is silent: " in warning]


def check_every_command(run, expected, exports=True):
    summary = spikeloom.simulate(run)
    assert silent_layers(summary) == expected
    assert [layer for layer, rate in enumerate(summary["firing"]["by_layer"], 1) if not rate] == expected
    lines = [["verify", run, "--backend", "lava-stock", "--nodes", 4], ["deploy", run, "--dry-run", "--nodes", 2]]
    lines += [["convert", run, "--nir", run.with_suffix(".nir")]] if exports else []
    for line in *lines, ["report", run]:
        result = command(*line)
        assert result.status == 0, result.err
    assert result.out.startswith(f"Warning    layer {expected[0]} is silent")
    page = (run / "report.html").read_text()
    assert all(page.index(f"layer {layer} is silent") < page.index('class="cards"') for layer in expected)
    return summary


@pytest.mark.parametrize("silent", [[1], [2], [1, 2]], ids=str)
def test_a_stack(tmp_path, silent):
    torch.manual_seed(0)
    neurons = [nn.Neurons(threshold_decay=1) for _ in range(2)]
    model = torch.nn.Sequential(nn.Linear(4, 5), neurons[0], nn.Linear(5, 3), neurons[1], nn.Linear(3, 3))
    for layer in 1, 2:
        model[2 * layer - 2].bias.data.fill_(-4 if layer in silent else 2)
    spikeloom.convert_stack(model, torch.rand(4, 30, 4), tmp_path / "run", labels=torch.arange(30) % 3)
    summary = check_every_command(tmp_path / "run", silent)
    assert (summary["energy"]["work_per_node"]["host"] == 0) == (2 in silent)


@pytest.mark.parametrize("options", [{}, {"remove_dead": True, "input_threshold": 3, "spike_penalty": 1}], ids=str)
def test_spikenet(graph_folder, tmp_path, options):
    spikeloom.train(graph_folder, tmp_path / "run", **SMALL | NEVER_FIRES | options)
    check_every_command(tmp_path / "run", [1, 2])
    table = spikeloom.predict(tmp_path / "run", graph_folder)
    assert (len(table), table["class"].nunique(), silent_layers(table.attrs["summary"])) == (240, 1, [1, 2])


def test_streamnet(tmp_path):
    spikeloom.train(EARLIER, tmp_path / "run", **LINKS | NEVER_FIRES, remove_dead=True)
    check_every_command(tmp_path / "run", [1, 2])
    assert spikeloom.predict(tmp_path / "run", EARLIER)["score"].nunique() == 1


def test_an_imported_network(tmp_path):
    ones = np.ones(3)
    layers = nir.Affine(np.ones((3, 4)), -9 * ones), nir.IF(r=ones, v_threshold=ones)
    nir.write(tmp_path / "silent.nir", nir.NIRGraph.from_list(*layers))
    samples = np.random.default_rng(0).random((5, 20, 4))
    summary = spikeloom.import_nir(tmp_path / "silent.nir", samples, tmp_path / "run", dt=1, reset="zero")
    assert silent_layers(summary) == [1]
    check_every_command(tmp_path / "run", [1], exports=False)  # no neuron with memory does
