import numpy as np
import pytest

from spikeloom.conversion.neuron import Neuron
from spikeloom.conversion.stages.spiking import Input, Population, Projection, SpikingStage
from spikeloom.loihi_runtime.fit import assess_fit
from spikeloom.loihi_runtime.limits import chosen_limits
from tests.networks import as_network


def dense_fit(inputs, outputs, **limits):
    projection = Projection("x", np.ones((outputs, inputs), np.int8), 0)
    population = Population("p", 1, 1, Neuron(0, 1024, 179, 205), np.zeros(outputs, np.int32), (projection,), 1024)
    return assess_fit(as_network(SpikingStage(4, (Input("x", 1, inputs, 1),), (population,))), chosen_limits(limits))


@pytest.mark.parametrize(("inputs", "outputs", "words"), [(100, 50, 1_300), (50, 10, 150), (10, 1, 10)])
def test_words_match_the_dense_layers_in_pilotnets_published_log(inputs, outputs, words):
    assert dense_fit(inputs, outputs)["projections"][0]["words"] == words


def test_amounts_worked_out_by_hand():
    fit = dense_fit(100, 50, cores=10)
    # Each neuron and each threshold has one synapse from the other, from itself and from the clock.
    assert [(p["neurons"], p["synapses"], p["words"]) for p in fit["populations"]] == [
        (50, 5_150, 1_450),
        (50, 150, 113),
    ]
    # 8 trees share a core of neurons and 106 one of thresholds, so 9 + 1 cores hold 72.
    assert (fit["cores"], fit["trees_per_chip"], fit["input_values_per_step"]) == (2, 72, 100)


@pytest.mark.parametrize(
    ("limits", "problem"),
    [
        ({"neurons_per_core": 10, "cores": 9}, "needs 10 cores, above the limit 9"),
        ({"synapses": 5_000}, "needs 5,300 synapses, above the limit 5,000"),
        ({"words_per_core": 100}, "one neuron of p needs 103 words"),
    ],
)
def test_a_refusal_names_the_amount_the_limit_and_what_to_shrink(limits, problem):
    fit = dense_fit(100, 50, **limits)
    assert (fit["fits"], fit["trees_per_chip"]) == (False, 0)
    assert problem in fit["problem"]
    assert "--widths" in fit["problem"]


def test_a_network_too_large_to_wire_does_not_fit():
    assert "25,000,000 synapses" in dense_fit(5_000, 5_000)["problem"]
