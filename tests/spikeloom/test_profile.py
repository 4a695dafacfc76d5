"""`profile` sets the float model beside the integer network, in the model's own units."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import Sequential

import spikeloom
from spikeloom import InputError
from spikeloom.nn import Linear, Neurons, Recurrent
from spikeloom.runs.folder import Run
from spikeloom.sim.potentials import real_margins
from tests.tables import command

THRESHOLDS = torch.linspace(0.3, 0.8, 6)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    torch.manual_seed(0)
    neurons = Neurons(tau=4, threshold=THRESHOLDS, threshold_baseline=0.25, v_reset=-0.1, reset="subtract")
    model = Sequential(Linear(3, 6), Recurrent(neurons, 6), Linear(6, 2))
    model[0].weight.data = model[0].weight.data.abs()
    samples = (torch.rand(30, 8, 3) < 0.6).float()
    folder = tmp_path_factory.mktemp("stack")
    spikeloom.convert_stack(model, samples, folder)
    return folder, model, samples


def test_new_samples_give_the_models_own_potentials_and_the_networks(stack):
    folder, model, _ = stack
    samples = (torch.rand(45, 4, 3, generator=torch.Generator().manual_seed(1)) < 0.6).float()
    arrays = spikeloom.profile(folder, samples=samples, ids=[3, 1], neurons=[5, 0, 2]).arrays
    state, seen = model[1].initial_state(), []
    with torch.no_grad():
        for current in model[0](samples).split(1):
            threshold = state.threshold.expand(4, 6)
            _, state = model[1](current, state)
            seen.append(torch.stack([state.v - 0.1, threshold, state.spikes]))
    inferred = spikeloom.load(folder).infer(samples)
    integer = inferred.potentials, inferred.thresholds, inferred.spikes
    for name, real, whole in zip(("potential", "threshold", "spike"), torch.stack(seen, 1), integer, strict=True):
        np.testing.assert_allclose(arrays[f"float_{name}"], real[:, [3, 1]][..., [5, 0, 2]], atol=1e-5)
        np.testing.assert_array_equal(arrays[f"integer_{name}"], whole["layer1"][:, [3, 1]][..., [5, 0, 2]])
    assert arrays["float_spike"].any()
    assert np.median(np.abs(arrays["float_potential"] - arrays["integer_potential"])) < 0.02


def test_the_command_prints_the_table_and_writes_the_traces_and_a_plot(stack, tmp_path):
    folder, model, samples = stack
    files = "--out", tmp_path / "traces.csv", "--table", tmp_path / "table.csv", "--plot", tmp_path / "plot.png"
    assert "model[1].neurons" in command("profile", folder, "--neurons", "4,1", "--ids", "2,5", *files).out
    traces = pd.read_csv(tmp_path / "traces.csv").query("example == 5 and neuron == 4")
    assert traces["float_spike"].tolist() == model[:2](samples)[:, 5, 4].tolist()
    assert pd.read_csv(tmp_path / "table.csv")["float_spikes"].tolist() == [model[:2](samples).sum()]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="pass --overwrite"):
        spikeloom.profile(folder, plot=tmp_path / "plot.png")


def test_the_default_example_is_the_one_whose_spikes_differ_most(stack, tmp_path):
    spikeloom.convert_stack(stack[1], stack[2].flip(1), tmp_path)
    every = spikeloom.profile(tmp_path, ids=range(8), neurons=range(6)).arrays
    differing = (every["float_spike"] != every["integer_spike"]).sum((0, 2))
    assert differing.argmax() > 0
    assert spikeloom.profile(tmp_path).examples == [str(differing.argmax())]


def test_removed_neurons_have_no_margins(stack):
    run = Run(stack[0])
    (real,), ((_, population),) = run.checkpoint.parts[0].populations, run.network.populations()
    margins = np.arange(6)[None] + 1
    whole = real_margins(population, real, margins)
    removed = [0, 3, 5]
    found = real_margins(SimpleNamespace(unit=population.unit, removed=removed), real, np.delete(margins, removed, 1))
    np.testing.assert_array_equal(found, np.where(np.isin(range(6), removed), np.nan, whole))


def test_spikenet_is_traced_at_the_root(run):
    trained = spikeloom.load(run)
    ids = [trained.graph.whole.ids[node] for node in trained.graph.split.test[:3]]
    found = spikeloom.profile(run, layer=2, ids=ids)
    arrays = found.arrays
    np.testing.assert_array_equal(arrays["integer_spike"], trained.spikes(ids)["layer2"][:, :, 0][..., found.neurons])
    np.testing.assert_array_equal(arrays["float_potential"] >= arrays["float_threshold"], arrays["float_spike"])
    assert (arrays["integer_potential"] - arrays["integer_threshold"])[arrays["integer_spike"] == 0].max() < 0
    assert found.table["name"].tolist() == ["model.layer1.neurons", "model.layer2.neurons"]
    assert "the integer network is the scored one" in command("profile", run).out
    with pytest.raises(InputError, match="not sequences"):
        spikeloom.profile(run, samples=np.zeros((5, 1, 3)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": 2}, "layer = 2: give one of 1"),
        ({"neurons": [6]}, "from 0 to 5"),
        ({"neurons": "1,x"}, "neurons has 'x'"),
        ({"neurons": []}, "at least one"),
        ({"ids": ["nobody"]}, "nobody"),
        ({"samples": np.zeros((5, 2, 4))}, r"\[steps, batch, 3\]"),
        ({"plot": "plot.bmp"}, r"\.png"),
    ],
)
def test_wrong_choices_are_refused(stack, options, message):
    with pytest.raises(InputError, match=message):
        spikeloom.profile(stack[0], **options)
