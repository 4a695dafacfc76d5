from dataclasses import replace

import numpy as np
import pytest

from spikeloom import CheckFailedError
from spikeloom.conversion.calibration import calibrate
from spikeloom.conversion.checkpoint import Checkpoint, FloatLayer, FloatNeuron
from spikeloom.conversion.network import TreeGather
from spikeloom.conversion.quantizer import quantize
from spikeloom.sim.executor import classify
from tests.networks import random_source

NEURON = FloatNeuron(0.0, 1.0, 1.0, 0.7, 0.2, 0.0, None, False)
SOURCE = random_source(dimensions=1)


def checkpoint(weight):
    layer = FloatLayer((np.array([[weight]]), np.array([[weight]])), np.array([0.5]), NEURON, 1024)
    return Checkpoint(
        TreeGather(6, (4,), 0.5, False, 0, False), "mean", 32, True, (layer,), np.ones((1, 1, 2)), np.ones(2)
    )


def measure(network):
    return classify(network, SOURCE, np.arange(60))[1]


def test_the_mean_is_folded_into_its_own_exponent():
    ((_, population),) = quantize(checkpoint(1.5)).populations()
    assert [(p.weights.item(), p.exponent) for p in population.projections] == [(96, -1), (96, -3)]
    assert (population.bias.item(), population.neuron.decay, population.neuron.gain) == (512, 179, 205)


def test_the_unit_is_the_finest_that_keeps_the_margin():
    assert calibrate(checkpoint(1.0), measure).layers[0].unit == 1024
    chosen = calibrate(checkpoint(40.0), measure)
    ((stage, population),) = quantize(chosen).populations()
    assert stage.limit(population) / 4 < measure(quantize(chosen))[population.name].peak <= stage.limit(population) / 2


def test_a_bias_that_no_unit_holds():
    huge = checkpoint(1.0)
    with pytest.raises(CheckFailedError, match=r"layer1\.hop0: the bias reaches 1,000,000"):
        calibrate(replace(huge, layers=(replace(huge.layers[0], bias=np.array([1e6])),)), measure)
