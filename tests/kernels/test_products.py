import os
import subprocess
import sys

import numpy as np
import pytest
from numba import njit

from spikeloom.kernels.gradient_product import add_weight_gradient, new_scratch
from spikeloom.kernels.integer_product import CPU_FEATURES, multiply_integers, pack_weights, pad_weights
from spikeloom.kernels.records import Records, as_records
from tests.conftest import ROOT


@njit
def multiply(*arguments):
    multiply_integers(*arguments)


@njit
def add_gradient(*arguments):
    add_weight_gradient(*arguments)


@pytest.mark.parametrize("largest", [1, 7, 16, 31, 127])
@pytest.mark.parametrize(("peak", "is_signed"), [(127, True), (5, False), (635, True)])
@pytest.mark.parametrize("exponent", [0, 3])
def test_the_integer_product_is_exact_at_the_extremes(largest, peak, is_signed, exponent):
    random = np.random.default_rng(0)
    weights = random.integers(-largest, largest + 1, (83, 150), np.int8)
    weights[:2] = [[largest], [-largest]]
    x = random.integers(-peak * is_signed, peak + 1, (21, 152))
    x[:2] = [[peak], [-peak * is_signed]]
    packed = pack_weights(pad_weights(weights), peak, is_signed)
    out = np.zeros((21, 96), np.int32)
    multiply((x + packed.zero).astype(np.int8 if packed.takes_bytes else np.int16), 13, packed, exponent, out)
    assert (out[:13, :83] == x[:13, :150] @ weights.T << exponent).all()


@pytest.mark.parametrize(("rows", "peak"), [(1, 127), (37, 635), (600, 32_512)])
def test_the_weights_gradient_is_that_of_float_within_its_rounding(rows, peak):
    random = np.random.default_rng(0)
    x = random.integers(-peak, peak + 1, (rows + 1, 32)).astype(np.int16)
    of_out = (random.normal(size=(rows + 1, 48)) * np.logspace(-12, 3, 48)).astype(np.float32)
    x[:, 0], of_out[:, 1], of_out[:, 2] = peak, 1, 0
    expected = x[:rows].T.astype(float) @ of_out[:rows]
    found = np.zeros((32, 48), np.float32)
    add_gradient(x, peak, of_out, rows, new_scratch(rows, 32, 48), found)
    assert (np.abs(found - expected) <= (1e-2 if peak > 1_000 else 1e-4) * np.abs(expected).max(0)).all()


@pytest.mark.skipif("+avx512bw" not in CPU_FEATURES, reason="the tests above already ran without AVX-512")
def test_both_hold_with_only_avx2():
    limited = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    line = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest", __file__]
    result = subprocess.run(line, cwd=ROOT, env=limited, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_records_of_two_types_are_refused():
    with pytest.raises(TypeError, match="the records differ in type"):
        as_records([Records(1, np.zeros(1)), Records(1, np.zeros((1, 1)))])


def test_records_work_after_an_upgrade_renames_their_type(tmp_path):
    program = "import layers; from spikeloom.kernels.records import as_records; as_records([layers.ONE])"
    for name in "Before", "Afterwards":
        (tmp_path / "layers.py").write_text(
            f"import collections\n{name} = collections.namedtuple('{name}', 'size')\nONE = {name}(1)\n"
        )
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
        subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    assert len(list(tmp_path.rglob("*.nbi"))) == 2
