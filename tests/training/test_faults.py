"""Conversion holds a neuron, or names it: in a warning, or in a refusal whose advice works."""

import numpy as np
import pytest
import torch
from torch.nn import Sequential

import spikeloom
from spikeloom import CheckFailedError
from spikeloom.nn import Linear, Neurons, SampleLoader, quantize
from spikeloom.runs.folder import Run
from tests.single_neurons import counts, is_faithful, one_neuron, single_neuron

FIXED = {"threshold_decay": 1, "threshold_gain": 0}


def layer_of(weights, **options):
    weights = torch.tensor(weights)
    model = Sequential(Linear(*weights.shape[::-1], bias=False), Neurons(**options), Linear(len(weights), 2))
    model[0].weight.data = weights
    model[2].weight.data.zero_()[0, 0] = 1
    model[2].bias.data = torch.tensor([1.0, 0])
    return model


def warnings_of(summary):
    return "\n".join(warning for warning in summary["data"]["warnings"] if "one class" not in warning)


# 29 needs its reset trimmed, and 153 a scale at which its decayed trace leaves nothing behind.
@pytest.mark.parametrize("seed", [0, 1, 2, 3, *range(5, 30), 153, 398])
def test_a_converted_neuron_fires_about_as_often(tmp_path, seed):
    assert is_faithful(*counts(*single_neuron(seed), tmp_path))


@pytest.mark.parametrize(("seed", "advice"), [(84, "reset='subtract'"), (231, "tau_syn=1.0")])
def test_a_neuron_that_is_not_held_is_named_with_the_cause(tmp_path, seed, advice):
    real, integer = counts(*single_neuron(seed), tmp_path)
    (warning,) = Run(tmp_path).manifest.warnings
    for text in "layer 1 (model[1])", f"neuron 0 goes from {real} to {integer} spikes", advice:
        assert text in warning


def test_the_table_counts_what_the_two_networks_fire(tmp_path):
    torch.manual_seed(0)
    model = Sequential(Linear(6, 20), Neurons(tau=3, threshold=0.3, weight_bits=4, **FIXED), Linear(20, 3))
    samples = (torch.rand(20, 40, 6) < 0.5).float()
    fidelity = spikeloom.convert_stack(model, samples, tmp_path)["fidelity"]
    real = model[:2](samples).detach().numpy()
    integer = spikeloom.load(tmp_path).spikes(range(40))["layer1"][:, :, 0].astype(float)
    (population,) = Run(tmp_path).network.chain.neurons.populations
    (projection,) = population.projections
    weights = model[0].weight.detach().numpy()
    rounded = projection.weights * 2.0**projection.exponent * 3 * 0.3 / population.unit
    (row,) = fidelity["layers"]
    assert 0 < row.pop("range_used") < 1
    assert (fidelity["nodes"], fidelity["trained_quantized"]) == (40, False)
    assert row == {
        "layer": 1,
        "name": "model[1]",
        "neurons": 20,
        "float_spikes": real.sum(),
        "integer_spikes": integer.sum(),
        "count_error": pytest.approx(
            abs((real - integer).sum(0)).sum() / np.maximum(real.sum(0), integer.sum(0)).sum()
        ),
        "moved_share": pytest.approx(1 - (real * integer).sum() / np.minimum(real.sum(0), integer.sum(0)).sum()),
        "silenced": np.flatnonzero(real.any((0, 1)) > integer.any((0, 1))).tolist(),
        "woken": np.flatnonzero(real.any((0, 1)) < integer.any((0, 1))).tolist(),
        "weight_error": pytest.approx(np.linalg.norm(weights - rounded) / np.linalg.norm(weights), 1e-4),
        "zeroed_share": (rounded == 0).mean(),
        "scale": population.unit,
    }
    assert row["count_error"] * row["moved_share"] * row["zeroed_share"] > 0


@pytest.mark.parametrize(
    ("weights", "options", "cause", "remedy"),
    [
        ([[1.5], [5.0]], {"tau": torch.tensor([2.0, 200]), "tau_levels": 1}, "rounded to 1 values", {"tau_levels": 32}),
        ([[1.2] * 40, [0.05] * 40], {"weight_bits": 2}, "2 bits are too few", {"weight_bits": 8}),
    ],
)
def test_a_lost_neuron_is_refused_by_name_and_the_advice_converts(tmp_path, weights, options, cause, remedy):
    samples = torch.ones(400, 2, len(weights[0]))
    with pytest.raises(CheckFailedError, match=r"layer 1 \(model\[1\]\).*neuron 1 is silenced") as refusal:
        spikeloom.convert_stack(layer_of(weights, **FIXED, **options), samples, tmp_path / "run")
    ((name, value),) = remedy.items()
    assert cause in str(refusal.value)
    assert f"with {name}={value}," in str(refusal.value)
    assert not (tmp_path / "run").exists()
    summary = spikeloom.convert_stack(layer_of(weights, **FIXED, **options | remedy), samples, tmp_path / "run")
    assert warnings_of(summary) == ""


def test_weights_that_round_to_nothing_are_refused_and_a_quantized_model_is_not_alarmed_about(tmp_path):
    samples = (torch.arange(2_000) < torch.tensor([[2_000], [1_999]])).float().expand(300, -1, -1)
    model = layer_of([[1e-4] * 2_000, [1e-5] * 2_000], neuron="if", **FIXED)
    with pytest.raises(CheckFailedError, match=r"neuron 1 is silenced .* weights round to next to nothing.*quantize"):
        spikeloom.convert_stack(model, samples, tmp_path)
    summary = spikeloom.convert_stack(quantize(model, SampleLoader(samples)), samples, tmp_path)
    assert (summary["fidelity"]["trained_quantized"], warnings_of(summary)) == (True, "")
    assert summary["fidelity"]["layers"][0]["silenced"] == [1]


def test_a_neuron_on_the_edge_of_its_threshold_is_warned_of_but_not_refused(tmp_path):
    model = layer_of([[0.6, 0.6], [0.5, 0.49999]], weight_bits=4, **FIXED)
    assert "neuron 1 is woken from 0 to 50 spikes" in warnings_of(
        spikeloom.convert_stack(model, torch.ones(50, 1, 2), tmp_path)
    )


def test_a_rare_spike_gets_a_note_and_no_warning(tmp_path):
    samples = torch.eye(2)[None, :1].repeat(5, 100, 1)
    samples[2, 7, 1] = 1
    model = layer_of([[1.2, 0], [0.499999, 0.5], [0.5, 0.500001]], **FIXED)
    assert warnings_of(spikeloom.convert_stack(model, samples, tmp_path)) == ""
    assert "neuron 1 is woken from 0 to 1 spikes" in " ".join(Run(tmp_path).manifest.notes)


def test_a_threshold_too_small_for_its_input_is_refused_and_a_higher_one_converts(tmp_path):
    with pytest.raises(CheckFailedError, match=r"model\[1\].*raise the threshold"):
        counts(one_neuron(Neurons(tau=4, threshold=1e-6)), torch.ones(100, 1, 1), tmp_path)
    assert is_faithful(*counts(one_neuron(Neurons(tau=4, threshold=0.1)), torch.ones(100, 1, 1), tmp_path))


def test_a_value_that_no_scale_holds_is_refused_with_the_models_own_name():
    model = one_neuron(Neurons(), bias=1e7)
    with pytest.raises(CheckFailedError, match=r"^layer 1 \(model\[1\]\) does not fit .*bias .* in neuron 0"):
        quantize(model, SampleLoader(torch.ones(3, 1, 1)))
