import numpy as np
import pytest
import scipy.sparse

from spikeloom.kernels.sparse_product import multiply


@pytest.mark.parametrize(("density", "width"), [(0, 3), (0.001, 1), (0.3, 35)])
def test_the_product_equals_scipys(density, width):
    matrix = scipy.sparse.random(1_500, 900, density, "csr", np.float32, 0)
    dense, out = np.random.default_rng(0).random((900, width), np.float32), np.ones((1_500, width), np.float32)
    multiply(matrix, dense, out)
    np.testing.assert_allclose(out, matrix @ dense, rtol=1e-6)
