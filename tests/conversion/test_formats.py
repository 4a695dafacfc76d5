import numpy as np

from spikeloom.conversion.formats import as_mantissa, quantize_weights


def test_weights_take_the_finest_exponent_that_is_allowed():
    weights = np.array([[63.5, -10.2, 0.2]])
    for scaled, min_exponent, expected in (weights, -7, -1), (8 * weights, 0, 2):
        mantissas, exponent = quantize_weights(scaled, min_exponent)
        assert (mantissas.tolist(), exponent) == ([[127, -20, 0]], expected)
    assert quantize_weights(np.array([[63.6]]), -7)[1] == 0
    assert quantize_weights(weights)[1] == 0
    assert [as_mantissa(n) for n in (255, 256, 820, 821)] == [(255, 0), (128, 1), (205, 2), (206, 2)]
