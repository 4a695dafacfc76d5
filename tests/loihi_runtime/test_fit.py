import numpy as np
import pytest

from spikeloom.conversion.stages.spiking import Input, Population, Projection, SpikingStage
from spikeloom.conversion.stock_neuron import StockNeuron
from spikeloom.conversion.wiring.limits import chosen_limits
from spikeloom.loihi_runtime.fit import assess_fit
from tests.networks import as_network, random_source, tree_network
from tests.traces import random_stage


def dense_stage(inputs, outputs):
    projection = Projection("x", np.ones((outputs, inputs), np.int8), 0)
    population = Population(
        "p", 1, 1, StockNeuron(1, 2, (1024,), (200,)), np.zeros(outputs, np.int32), (projection,), 1024
    )
    return SpikingStage(4, (Input("x", 1, inputs, 1),), (population,))


def dense_fit(inputs, outputs, **limits):
    return assess_fit(as_network(dense_stage(inputs, outputs)), chosen_limits(limits))


@pytest.mark.parametrize(("inputs", "outputs", "words"), [(100, 50, 1_300), (50, 10, 150), (10, 1, 10)])
def test_at_four_a_word_words_match_the_dense_layers_in_pilotnets_published_log(inputs, outputs, words):
    assert dense_fit(inputs, outputs, synapses_per_word=4)["projections"][0]["words"] == words


def test_amounts_worked_out_by_hand():
    fit = dense_fit(100, 50, cores=10)
    # Each neuron has 100 inputs and one synapse from itself. It rests in the gap unaided, so there is no clock.
    assert [(p["neurons"], p["synapses"], p["words"]) for p in fit["populations"]] == [(50, 5_050, 100 * 17 + 50)]
    # With 150 axons and 100 words for its neurons, a tree takes 2,000 words in all, but its synapses bind first.
    # 9 trees share a core, so 90 would fit 10 cores. But one adapter reads only 18.
    assert (fit["cores"], fit["trees_per_chip"], fit["adapters"], fit["outputs"]) == (1, 18, 2, 900)


@pytest.mark.parametrize(
    ("limits", "trees"),
    [
        ({}, 9),
        ({"axons_per_core": 1_199}, 7),
        ({"total_words_per_core": 12_000}, 6),
        ({"neurons_per_core": 250}, 5),
        ({"words_per_core": 12_000, "synapses_per_word": "4"}, 8),
        ({"synapses_per_word": "2.5"}, 7),
    ],
)
def test_each_limit_of_a_core_binds(limits, trees):
    assert dense_fit(100, 50, cores=1, **limits)["trees_per_chip"] == trees


def test_two_steps_on_spikes_need_no_helper_and_one_tick():
    network = tree_network(random_source(snapshots=2), widths=(128, 64), fanouts=(5, 2), input_threshold=32)
    fit = assess_fit(network, chosen_limits())
    assert (fit["helper_neurons"], fit["ticks_per_cycle"], fit["adapters"], fit["outputs"]) == (0, 1, 3, 1_792)


def test_the_advice_on_outputs_works():
    assert "give the last layer at most 1,800 channels" in dense_fit(3, 1_801)["problem"]
    assert dense_fit(3, 1_800)["fits"]


@pytest.mark.parametrize(
    ("limits", "problem"),
    [
        ({"neurons_per_core": 10, "cores": 4}, "needs 5 cores, above the limit 4"),
        ({"synapses": 5_000}, "needs 5,050 synapses, above the limit 5,000"),
        ({"words_per_core": 100}, "one neuron of p needs 101 words"),
        ({"axons_per_core": 100}, "needs 101 input axons, above the limit axons_per_core = 100"),
        ({"total_words_per_core": 203}, "needs 204 words of memory"),
    ],
)
def test_a_refusal_names_the_amount_the_limit_and_what_to_shrink(limits, problem):
    fit = dense_fit(100, 50, **limits)
    assert (fit["fits"], fit["trees_per_chip"]) == (False, 0)
    assert problem in fit["problem"]
    assert "--widths" in fit["problem"]


def test_a_network_too_large_to_wire_does_not_fit():
    assert "25,000,000 synapses" in dense_fit(5_000, 5_000)["problem"]


def test_a_network_with_traces_gets_advice_that_it_can_follow():
    network = as_network(random_stage(4)[0])
    assert "lower tau_levels" in assess_fit(network, chosen_limits({"cores": 2}))["problem"]
    assert "fewer neurons or inputs" in assess_fit(network, chosen_limits({"synapses": 9}))["problem"]
