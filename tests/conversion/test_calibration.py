import numpy as np
import pytest

from spikeloom import CheckFailedError
from spikeloom.conversion.calibration import FINEST_UNIT, calibrate
from spikeloom.sim.executor import classify
from tests.networks import random_source, tree_checkpoint

SOURCE = random_source(dimensions=1)


def checkpoint(weight, bias=0.5):
    layer = np.array([[weight]]), np.array([[weight]]), np.array([bias])
    return tree_checkpoint(SOURCE, [layer], (np.ones((1, 1, 2)), np.ones(2)), fanouts=(4,))


def measure(network):
    return classify(network, SOURCE, np.arange(60))[1]


def test_the_mean_is_folded_into_its_own_exponent():
    ((_, population),) = checkpoint(3.0).quantize().populations()
    assert [(p.weights.item(), p.exponent) for p in population.projections] == [(96, 2), (96, 0)]
    assert (population.unit, population.bias.item()) == (4_096, 2_048)


def test_the_unit_is_the_finest_that_keeps_the_margin():
    assert calibrate(checkpoint(0.1), measure).units == (4_096,)
    chosen = calibrate(checkpoint(40.0), measure)
    ((stage, population),) = chosen.quantize().populations()
    assert 1.5 <= stage.limit(population) / measure(chosen.quantize())[population.name].peak < 2


def test_a_bias_that_no_unit_holds():
    with pytest.raises(CheckFailedError, match=r"layer1\.hop0: the bias reaches 1,000,000"):
        calibrate(checkpoint(1.0, bias=1e6), measure)


def test_weights_on_values_are_whole_and_get_a_finer_unit():
    chosen = calibrate(checkpoint(1.0), measure)
    ((stage, population),) = chosen.quantize().populations()
    assert min(projection.exponent for projection in population.projections) >= 0
    assert chosen.units[0] > FINEST_UNIT
    assert 1.5 <= stage.limit(population) / measure(chosen.quantize())[population.name].peak < 2
